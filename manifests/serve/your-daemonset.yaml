# For a DaemonSet with the three shell init containers: `serve` prepares the node in their place.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  # The first switch is a cold restart, so an operator picks the moment for each node. rolling.yaml comes after it.
  updateStrategy:
    type: OnDelete
    rollingUpdate: null
  template:
    spec:
      hostPID: true
      hostNetwork: true
      initContainers:
        - {name: tune-inotify, $patch: delete}
        - {name: disable-host-rpcbind, $patch: delete}
        - {name: load-nfsd, $patch: delete}
      containers:
        - name: nfs
          env:
            - {name: NFSPREP_PREPARE, value: "true"}
        # Keeps the kernel's server running while the container above restarts.
        - name: nfsprep
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          args: [watch, load-nfsd, --nfsd-mount=hold, --nfs-versions=keep]
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
