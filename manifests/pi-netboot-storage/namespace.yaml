apiVersion: v1
kind: Namespace
metadata:
  name: ainur-netboot
  labels:
    # The server pod is privileged, and shares the node's PID and network namespaces.
    pod-security.kubernetes.io/enforce: privileged
