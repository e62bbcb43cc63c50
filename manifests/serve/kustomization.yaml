apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Has nfsprep run the server of the DaemonSet `nfs`: that of ../server, or your own.
patches:
  - target: {kind: DaemonSet, name: nfs}
    path: image.yaml
  - target: {kind: DaemonSet, name: nfs, labelSelector: app.kubernetes.io/name=nfsprep}
    path: our-daemonset.yaml
  - target: {kind: DaemonSet, name: nfs, labelSelector: app.kubernetes.io/name!=nfsprep}
    path: your-daemonset.yaml
  - target: {kind: DaemonSet, name: nfs}
    path: rolling.yaml
