apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-claims
spec:
  template:
    spec:
      containers:
        # It has only a name, to keep its place in the order.
        - name: nfs
        - name: hold
          securityContext:
            privileged: null
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN]
