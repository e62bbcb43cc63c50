apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Has the client's DaemonSet keep all that Longhorn needs of a node. With the gate, the taint stays until all is ready.
patches:
  - target: {kind: DaemonSet, name: node-nfs-client}
    patch: |
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: longhorn}
      - {op: replace, path: /spec/template/spec/containers/0/readinessProbe/exec/command/2, value: longhorn}
