# A Deployment would start a second pod beside the first, which ReadWriteOnce allows on one node.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-share
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: share
spec:
  replicas: 1
  serviceName: nfsprep-share
  # With the other policy, a pod that is not Ready is never replaced by an update that would mend it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: nfsprep-share
  template:
    metadata:
      labels:
        app: nfsprep-share
        app.kubernetes.io/name: nfsprep
        app.kubernetes.io/component: share
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: nfs
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          args: [serve, /, --export-root=/share, --nfs-versions=4]
          env:
            # The clients, such as 192.168.1.0/24. While this is empty, the server does not start.
            - {name: NFSPREP_ALLOW, value: ""}
            # More export options, such as ro.
            - {name: NFSPREP_OPTIONS, value: ""}
            # A client gives a silent server up after about two leases, and must still find the next in its grace period.
            - {name: NFSPREP_LEASE, value: 10s}
            - {name: NFSPREP_GRACE, value: 45s}
          ports:
            - {name: nfs, containerPort: 2049}
          volumeMounts:
            - {name: share, mountPath: /share}
            - {name: state, mountPath: /var/lib/nfs}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          startupProbe:
            exec:
              command: [/nfsprep, health, --live]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 60
          livenessProbe:
            exec:
              command: [/nfsprep, health, --live]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec:
              command: [/nfsprep, health, --any]
            periodSeconds: 10
            timeoutSeconds: 30
            failureThreshold: 2
        # Keeps the kernel serving while the container above restarts.
        - name: hold
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          args: [hold]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests: {cpu: 10m, memory: 16Mi}
      volumes:
        - name: share
          persistentVolumeClaim: {claimName: share}
  # Who may reclaim locks after a restart. It is not on the shared volume, where clients could change it.
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
