apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-nfs-client
spec:
  template:
    spec:
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        # A runtime's own profile forbids every mount, and looking at the host's processes.
        appArmorProfile: {type: Unconfined}
      containers:
        - name: ensure-nfs
          securityContext:
            privileged: null
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, DAC_READ_SEARCH, SYS_MODULE]
