# The netboot deployment's NFSv3 server, on every node, with nfsprep before it and beside it. It runs a third-party image
# unless the component ../serve is added. For a new server, start from ../README.md.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: server
spec:
  selector:
    matchLabels:
      app: nfs
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        app: nfs
        app.kubernetes.io/name: nfsprep
        app.kubernetes.io/component: server
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      # A Service named nfs would otherwise set NFS_PORT, which the server image reads.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Each sets both command and args, so that neither survives from a shell container that it replaces.
      initContainers:
        - name: tune-inotify
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [tune-inotify, --on-failure=warn]
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
        - name: disable-host-rpcbind
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [disable-host-rpcbind]
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
        - name: load-nfsd
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [load-nfsd]
          # Keep these equal to the sidecar's.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NFSPREP_NFSD_MOUNT, value: transient}
            - {name: NFSPREP_STOP_ORPHANS, value: "true"}
            - {name: NFSPREP_LOCKD_PORT, value: "4045"}
          # statd's reboot counter and its list of peers belong to one node.
          volumeMounts:
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
          securityContext:
            privileged: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
      containers:
        - name: nfs
          image: andrewkidd/nfs-server:v2.2.7
          # The export gives root to its clients, so it has no default: the server ends until it gets NFS_EXPORT_0, from an
          # overlay or from this ConfigMap, which docs/netboot.md makes.
          envFrom:
            - configMapRef: {name: nfs-exports, optional: true}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NFS_VERSION, value: "3"}
            - {name: NFS_LOG_LEVEL, value: DEBUG}
            - {name: MOUNTD_PORT, value: "32767"}
            - {name: STATD_PORT, value: "32765"}
            - {name: LOCKD_TCPPORT, value: "4045"}
            - {name: LOCKD_UDPPORT, value: "4045"}
            # The image's upstream reads these two instead, and leaves lockd to NFSPREP_LOCKD_PORT.
            - {name: NFS_PORT_MOUNTD, value: "32767"}
            - {name: NFS_PORT_STATD_IN, value: "32765"}
          ports:
            - {containerPort: 111, protocol: TCP}
            - {containerPort: 111, protocol: UDP}
            - {containerPort: 2049, protocol: TCP}
            - {containerPort: 2049, protocol: UDP}
            - {containerPort: 4045, protocol: TCP}
            - {containerPort: 4045, protocol: UDP}
            - {containerPort: 32765, protocol: TCP}
            - {containerPort: 32765, protocol: UDP}
            - {containerPort: 32767, protocol: TCP}
            - {containerPort: 32767, protocol: UDP}
          volumeMounts:
            - {name: export, mountPath: /mnt/nfsshare}
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
          securityContext:
            privileged: true
          # Orphaned threads still answer on port 2049, so ask rpcbind whether NFS (program 100003) is registered.
          # A restart is decided by the registration alone: a call to nfsd also hangs when only the volume is slow.
          startupProbe:
            exec:
              command: [sh, -c, rpcinfo -p 127.0.0.1 | grep -qw 100003]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 12
          livenessProbe:
            exec:
              command: [sh, -c, rpcinfo -p 127.0.0.1 | grep -qw 100003]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec:
              command: [rpcinfo, -t, 127.0.0.1, "100003", "3"]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
        # Init containers do not run again when only the server restarts, so this one stays.
        - name: nfsprep
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [watch, server]
          # Settings are variables, so that the probe has them too.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NFSPREP_NFSD_MOUNT, value: transient}
            - {name: NFSPREP_STOP_ORPHANS, value: "true"}
            - {name: NFSPREP_LOCKD_PORT, value: "4045"}
          volumeMounts:
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              # Without tune-inotify, whose failure only warns.
              command: [/nfsprep, check, disable-host-rpcbind, load-nfsd]
            periodSeconds: 30
            # Confirming orphans takes 10 seconds.
            timeoutSeconds: 30
            failureThreshold: 1
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
      volumes:
        - name: export
          persistentVolumeClaim: {claimName: pi-netboot-os}
        - name: state
          persistentVolumeClaim: {claimName: pi-netboot-nfs-state}
