# Writes a file to the claim of claim.yaml, and ends.
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000}
  containers:
    - name: hello
      image: busybox:1
      command: [sh, -c, date >/data/hello]
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: uploads}
