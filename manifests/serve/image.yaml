# Swaps the server's image. Its variables, ports and volumes stay, and `serve` reads them as that image did.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  template:
    spec:
      containers:
        - name: nfs
          image: nfsprep-server:0.1.0
          command: [/nfsprep]
          args: [serve]
          # The image has no shell for a hook to run, and `serve` makes its own folders.
          lifecycle: null
          startupProbe:
            exec:
              command: [/nfsprep, health, --live]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 60
          # Fails only where a restart would help, so not for a slow volume.
          livenessProbe:
            exec:
              command: [/nfsprep, health, --live]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec:
              command: [/nfsprep, health]
            periodSeconds: 10
            timeoutSeconds: 30
            failureThreshold: 2
