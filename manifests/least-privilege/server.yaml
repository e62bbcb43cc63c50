apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  template:
    spec:
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        # A runtime's own profile forbids every mount, and looking at the host's processes.
        appArmorProfile: {type: Unconfined}
      initContainers:
        - name: tune-inotify
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE]
        - name: disable-host-rpcbind
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, DAC_READ_SEARCH, KILL]
        - name: load-nfsd
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, DAC_OVERRIDE, CHOWN, SYS_MODULE, NET_BIND_SERVICE]
      containers:
        - name: nfs
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, SETPCAP, SETUID, SETGID, NET_BIND_SERVICE, NET_RAW, NET_ADMIN, KILL, DAC_OVERRIDE]
        - name: nfsprep
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, DAC_OVERRIDE, CHOWN, KILL, SYS_MODULE, NET_BIND_SERVICE]
