# Swaps the server's image. Its variables and volumes stay, and `serve` reads them as that image did.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  template:
    spec:
      containers:
        - name: nfs
          image: nfsprep-server:0.2.0
          command: [/nfsprep]
          args: [serve, --take-over]
          # On the host's network these only keep a successor's pod off the node.
          ports: null
          securityContext:
            readOnlyRootFilesystem: true
          # The image has no shell for a hook to run, and `serve` makes its own folders.
          lifecycle: null
          # No probe may use a port, which the other pod of an update would answer.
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
              command: [/nfsprep, health, --any]
            periodSeconds: 10
            timeoutSeconds: 30
            failureThreshold: 2
