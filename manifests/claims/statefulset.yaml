# A Deployment would start a second pod beside the first, which ReadWriteOnce allows on one node.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-claims
  labels:
    app.kubernetes.io/name: nfsprep
    app.kubernetes.io/component: claims
spec:
  replicas: 1
  serviceName: nfsprep-claims
  # With the other policy, a pod that is not Ready is never replaced by an update that would mend it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app: nfsprep-claims
  template:
    metadata:
      labels:
        app: nfsprep-claims
        app.kubernetes.io/name: nfsprep
        app.kubernetes.io/component: claims
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      serviceAccountName: nfsprep-claims
      automountServiceAccountToken: false
      # Pods that depend on it must not push it off its node.
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: nfs
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          args: [serve, --volumes=/volumes]
          env:
            # A client must also know a volume's name. You can narrow this to the addresses from which nodes reach a Service.
            - {name: NFSPREP_ALLOW, value: "*"}
            - {name: NFSPREP_OPTIONS, value: no_root_squash}
            # A client gives a silent server up after about two leases, and must still find the next in its grace period.
            - {name: NFSPREP_LEASE, value: 10s}
            - {name: NFSPREP_GRACE, value: 45s}
          ports:
            - {name: nfs, containerPort: 2049}
          volumeMounts:
            - {name: disk, mountPath: /volumes, subPath: volumes}
            - {name: disk, mountPath: /var/lib/nfs, subPath: state}
          # Only a privileged container may use loop devices.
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
        - name: provision
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          # The kubelet sets this variable to the Service's address. Nodes cannot look a Service's name up.
          args: [provision, /volumes, --private, --server=$(NFSPREP_CLAIMS_SERVICE_HOST), "--listen=:12052"]
          env:
            # Every pod can reach that port, so it shows no tenant's claims until you set this to "false".
            - {name: NFSPREP_NO_CLAIM_METRICS, value: "true"}
          ports:
            - {name: metrics, containerPort: 12052}
          volumeMounts:
            - {name: disk, mountPath: /volumes, subPath: volumes}
            - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 30
      volumes:
        - name: disk
          persistentVolumeClaim: {claimName: nfsprep-claims}
        - name: api-access
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
