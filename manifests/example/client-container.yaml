# For `kubectl patch --patch-file`: swaps the shell of the client's container for nfsprep. All else stays.
spec:
  template:
    spec:
      hostPID: true
      hostNetwork: true
      containers:
        - name: ensure-nfs
          image: nfsprep:0.2.0
          command: [/nfsprep]
          args: [watch, client, unmount-at-shutdown]
          # A bind of the host's / holds on to its mounts, and nfsprep enters the host through PID 1.
          volumeMounts:
            - {mountPath: /host, $patch: delete}
          readinessProbe:
            exec:
              command: [/nfsprep, check, client]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 1
