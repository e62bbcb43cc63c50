apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The clean-up's account: nfsprep's conditions, and nothing else.
resources:
  - ../base
nameSuffix: -cleanup
patches:
  - target: {kind: ValidatingAdmissionPolicy}
    patch: |
      - op: add
        path: /spec/matchConditions/-
        value:
          name: account
          expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*nfsprep-cleanup')
      - {op: replace, path: /spec/variables/1/expression, value: "['NFSClientReady', 'NFSMountsHealthy', 'NFSServerReady']"}
  - target: {kind: ValidatingAdmissionPolicyBinding}
    patch: |
      - {op: replace, path: /spec/policyName, value: nfsprep-cleanup}
