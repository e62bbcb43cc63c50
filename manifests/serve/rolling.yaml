# An update starts the new pod beside the old one, which goes only once the new one has taken over.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
