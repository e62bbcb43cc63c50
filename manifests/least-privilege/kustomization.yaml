apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Gives each container its few capabilities in place of `privileged`. It needs Kubernetes 1.30, and the server must have
# the component ../serve before it.
patches:
  - target: {kind: DaemonSet, name: node-nfs-client}
    path: client.yaml
  - target: {kind: DaemonSet, name: nfs, labelSelector: app.kubernetes.io/name=nfsprep}
    path: server.yaml
  - target: {kind: StatefulSet, name: "nfsprep-(claims|share)"}
    path: hold.yaml
  # The server for claims stays privileged, since no other container may use loop devices.
  - target: {kind: StatefulSet, name: nfsprep-share}
    path: share.yaml
