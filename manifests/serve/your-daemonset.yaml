# For a DaemonSet with the three shell init containers: `serve` prepares the node in their place.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  # Clients hang while their server is down, so an operator picks the moment for each node.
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
