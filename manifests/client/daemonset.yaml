# Keeps a working mount.nfs on every node, and has each unmount its pods' NFS volumes at a shutdown.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: node-nfs-client
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: client
spec:
  selector:
    matchLabels:
      app: node-nfs-client
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app: node-nfs-client
        app.kubernetes.io/name: nfsprep
        app.kubernetes.io/component: client
    spec:
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      # A Service named nfsprep-* would otherwise put NFSPREP_* variables into the container.
      enableServiceLinks: false
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: ensure-nfs
          image: nfsprep:0.2.0
          # Both fields are set, so that neither survives from a shell container that this one replaces.
          command: [/nfsprep]
          args: [watch, client, unmount-at-shutdown]
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              command: [/nfsprep, check, client]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 1
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 200m, memory: 128Mi}
