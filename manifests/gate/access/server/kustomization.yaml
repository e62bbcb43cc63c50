apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The server's account: its condition, and Events. It lifts no taint.
resources:
  - ../base
nameSuffix: -server
patches:
  - target: {kind: ClusterRole}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [events], verbs: [create]}}
  - target: {kind: ValidatingAdmissionPolicy}
    patch: |
      - op: add
        path: /spec/matchConditions/-
        value:
          name: account
          expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*nfsprep-server')
      - {op: replace, path: /spec/variables/1/expression, value: "['NFSServerReady']"}
  - target: {kind: ValidatingAdmissionPolicyBinding}
    patch: |
      - {op: replace, path: /spec/policyName, value: nfsprep-server}
