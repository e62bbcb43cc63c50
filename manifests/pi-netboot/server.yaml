- op: replace
  path: /metadata/namespace
  value: ainur-netboot
# A selector cannot change, so this is the one that the running DaemonSet has.
- op: replace
  path: /spec/selector/matchLabels
  value: {app: netboot, component: nfs}
- op: replace
  path: /spec/template/metadata/labels/app
  value: netboot
- op: add
  path: /spec/template/metadata/labels/component
  value: nfs
- op: add
  path: /spec/template/spec/tolerations
  value:
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
# Netbooted Pis hang while their server is down, so an operator picks the moment for each node.
- op: replace
  path: /spec/updateStrategy
  value: {type: OnDelete}
