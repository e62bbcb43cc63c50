apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-share
spec:
  template:
    spec:
      containers:
        - name: nfs
          securityContext:
            privileged: null
            seccompProfile: {type: RuntimeDefault}
            # A runtime's own profile forbids every mount.
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, SETPCAP, SETUID, SETGID, NET_BIND_SERVICE, NET_RAW, NET_ADMIN, KILL, DAC_OVERRIDE]
