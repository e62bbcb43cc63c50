apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The client's account: its conditions, Events, and the start-up taint.
resources:
  - ../base
nameSuffix: -client
patches:
  - target: {kind: ClusterRole}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [events], verbs: [create]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [nodes], verbs: [patch]}}
  - target: {kind: ValidatingAdmissionPolicy}
    patch: |
      - op: add
        path: /spec/matchConditions/-
        value:
          name: account
          expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*nfsprep-client')
      - {op: replace, path: /spec/variables/0/expression, value: "'nfsprep/not-ready'"}
      - {op: replace, path: /spec/variables/1/expression, value: "['NFSClientReady', 'NFSMountsHealthy']"}
  - target: {kind: ValidatingAdmissionPolicyBinding}
    patch: |
      - {op: replace, path: /spec/policyName, value: nfsprep-client}
