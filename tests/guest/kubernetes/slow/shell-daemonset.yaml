# The DaemonSet that users migrate from, with the lab's shell version in its init containers.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nfs, namespace: ainur-netboot}
spec:
  selector:
    matchLabels: {app: netboot, component: nfs}
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1}}
  template:
    metadata:
      labels: {app: netboot, component: nfs}
    spec:
      hostPID: true
      hostNetwork: true
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, effect: NoSchedule}
      initContainers:
        - name: tune-inotify
          image: lab/shell:1
          command: [sh, -c]
          args: [shell-version tune-inotify]
          securityContext: {privileged: true}
        - name: disable-host-rpcbind
          image: lab/shell:1
          command: [sh, -c, shell-version disable-host-rpcbind]
          securityContext: {privileged: true}
        - name: load-nfsd
          image: lab/shell:1
          command: [sh, -c, shell-version load-nfsd]
          securityContext: {privileged: true}
          volumeMounts: [{name: nfs-state, mountPath: /var/lib/nfs}]
      containers:
        - name: nfs
          image: andrewkidd/nfs-server:v2.2.7
          securityContext: {privileged: true}
          lifecycle:
            postStart: {exec: {command: [/bin/sh, -c, mkdir -p /var/lib/nfs/rpc_pipefs]}}
          env:
            - {name: NFS_VERSION, value: "3"}
            - {name: NFS_LOG_LEVEL, value: DEBUG}
            - {name: MOUNTD_PORT, value: "32767"}
            - {name: STATD_PORT, value: "32765"}
            - {name: LOCKD_TCPPORT, value: "4045"}
            - {name: LOCKD_UDPPORT, value: "4045"}
            - name: NFS_EXPORT_0
              value: /mnt/nfsshare *(rw,fsid=0,async,no_subtree_check,no_auth_nlm,insecure,no_root_squash)
          ports:
            - {name: rpcbind-tcp, containerPort: 111, protocol: TCP}
            - {name: rpcbind-udp, containerPort: 111, protocol: UDP}
            - {name: nfs-tcp, containerPort: 2049, protocol: TCP}
            - {name: nfs-udp, containerPort: 2049, protocol: UDP}
            - {name: lockd-tcp, containerPort: 4045, protocol: TCP}
            - {name: lockd-udp, containerPort: 4045, protocol: UDP}
            - {name: statd-tcp, containerPort: 32765, protocol: TCP}
            - {name: statd-udp, containerPort: 32765, protocol: UDP}
            - {name: mountd-tcp, containerPort: 32767, protocol: TCP}
            - {name: mountd-udp, containerPort: 32767, protocol: UDP}
          volumeMounts:
            - {name: os, mountPath: /mnt/nfsshare}
            - {name: nfs-state, mountPath: /var/lib/nfs}
      volumes:
        - {name: os, persistentVolumeClaim: {claimName: pi-netboot-os}}
        - {name: nfs-state, persistentVolumeClaim: {claimName: pi-netboot-nfs-state}}
