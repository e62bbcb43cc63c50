{{- if and .Values.gate.enabled .Values.gate.admissionPolicy }}
{{- range $role, $conditions := dict "client" "'NFSClientReady', 'NFSMountsHealthy'" "server" "'NFSServerReady'" }}
{{- if (get $.Values $role).enabled }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nfsprep-{{ $role }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  matchConditions:
    - name: account
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:.*nfsprep-{{ $role }}')
  variables:
    - name: taint
      expression: "'{{ if eq $role "client" }}{{ $.Values.gate.startupTaint }}{{ end }}'"
    - name: conditions
      expression: "[{{ $conditions }}]"
    # The API server takes this from the pod that the token is bound to.
    - name: node
      expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([''])[0]
    - name: isEvent
      expression: request.resource.resource == 'events'
    - name: before
      expression: dyn(oldObject)
    - name: after
      expression: dyn(object)
  validations:
    - message: nfsprep may act only on the node that its pod runs on
      reason: Forbidden
      expression: >-
        variables.node != '' && (variables.isEvent
        ? request.namespace == 'default' && variables.after.involvedObject.?kind.orValue('') == 'Node'
        && variables.after.involvedObject.?name.orValue('') == variables.node
        : request.name == variables.node)
    - message: nfsprep may not change a node's metadata
      reason: Forbidden
      expression: >-
        variables.isEvent || ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(field,
        variables.after.metadata[?field] == variables.before.metadata[?field])
    - message: nfsprep may change nothing of a node but its taints and conditions
      reason: Forbidden
      expression: >-
        variables.isEvent || [variables.before, variables.after].all(node,
        node.spec.all(field, field == 'taints' || variables.after.spec[?field] == variables.before.spec[?field])
        && node.status.all(field, field == 'conditions' || variables.after.status[?field] == variables.before.status[?field]))
    - message: nfsprep may only remove its own taint
      reason: Forbidden
      expression: >-
        variables.isEvent || variables.after.spec.?taints == variables.before.spec.?taints
        || variables.after.spec.?taints.orValue([])
        == variables.before.spec.?taints.orValue([]).filter(taint, taint.key != variables.taint)
    - message: nfsprep may change only its own conditions
      reason: Forbidden
      expression: >-
        variables.isEvent
        || variables.after.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.conditions))
        == variables.before.status.?conditions.orValue([]).filter(condition, !(condition.type in variables.conditions))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nfsprep-{{ $role }}
spec:
  policyName: nfsprep-{{ $role }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
