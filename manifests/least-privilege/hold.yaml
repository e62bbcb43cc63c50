apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: nfsprep-claims
spec:
  template:
    spec:
      containers:
        - name: hold
          securityContext:
            privileged: null
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            capabilities:
              drop: [ALL]
              add: [SYS_ADMIN]
