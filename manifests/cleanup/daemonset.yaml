# Reverts every node and removes nfsprep's conditions. Remove the other DaemonSets first, or they apply again.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfsprep-cleanup
  namespace: kube-system
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: cleanup
spec:
  selector:
    matchLabels:
      app: nfsprep-cleanup
  template:
    metadata:
      labels:
        app: nfsprep-cleanup
        app.kubernetes.io/name: nfsprep
        app.kubernetes.io/component: cleanup
    spec:
      hostPID: true
      hostNetwork: true
      serviceAccountName: nfsprep-cleanup
      automountServiceAccountToken: true
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      # The kubelet runs this again until it succeeds, so the pod is Ready only once the node is reverted.
      initContainers:
        - name: revert
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [revert]
          env:
            - name: NFSPREP_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
      # A DaemonSet's pod may not end, and the image has no `sleep`.
      containers:
        - name: done
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [revert, --dry-run, --stay]
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
