# For `kubectl patch --patch-file`: swaps the three shell init containers for nfsprep. Their volumes stay.
spec:
  updateStrategy:
    type: OnDelete
  template:
    spec:
      hostPID: true
      hostNetwork: true
      initContainers:
        - name: tune-inotify
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [tune-inotify, --on-failure=warn]
        - name: disable-host-rpcbind
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [disable-host-rpcbind]
        - name: load-nfsd
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [load-nfsd, --nfsd-mount=transient, --stop-orphans, --lockd-port=4045]
