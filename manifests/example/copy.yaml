# Copies all files of one claim into another, with their owners, modes, times, links and holes. docs/claims-data.md fills in the
# two capital words.
apiVersion: v1
kind: Pod
metadata:
  name: copy
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: copy
      image: debian:stable-slim
      command: [cp, --archive, --sparse=always, /from/., /to/]
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: from, mountPath: /from, readOnly: true}
        - {name: to, mountPath: /to}
  volumes:
    - name: from
      persistentVolumeClaim: {claimName: FROM}
    - name: to
      persistentVolumeClaim: {claimName: TO}
