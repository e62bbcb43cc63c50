image:
  repository: nfsprep
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: ""
imagePullSecrets: []
# A few capabilities for each container, in place of privileged. Needs Kubernetes 1.30.
leastPrivilege: false

# Keeps a working mount.nfs on every node.
client:
  enabled: true
  # Also keep iSCSI and all else that Longhorn needs of a node.
  longhorn: false
  # More variables for nfsprep, such as NFSPREP_INTERVAL or https_proxy, as a container's `env` list.
  env: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  updateStrategy:
    type: RollingUpdate
    # Ignored with OnDelete.
    rollingUpdate:
      maxUnavailable: 10%
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {cpu: 200m, memory: 128Mi}

# ReadWriteMany claims of the StorageClass nfsprep, from one server on one disk.
claims:
  enabled: false
  # An upgrade without `enabled` removes a running server only with this, since Helm forgets the flags of earlier commands.
  remove: false
  # The ReadWriteOnce claim that has every volume. It outlives the release.
  disk:
    # A disk that is larger already stays as it is.
    size: 20Gi
    # Empty means the cluster's default.
    storageClassName: ""
    # A claim of your own in the release's namespace, in place of the two above.
    existingClaim: ""
  # The Service's address, which each volume holds for good. Empty lets Kubernetes choose. It outlives the release too.
  clusterIP: ""
  # Turns the folders of release 0.1.0 into private volumes, before the server starts. Otherwise it does nothing.
  convert: false
  # The addresses that may mount a volume whose name they know, such as those from which your nodes reach a Service.
  # Empty means any. To widen a list that is in force, give ["*"].
  allow: []
  # Export options. Empty means no_root_squash. With root_squash, a pod that is root can neither own nor chown files.
  options: ""
  # The grace period must outlast two leases, in which a client gives up on the old pod.
  lease: 10s
  grace: 45s
  # Of the StorageClass. Kubernetes lets only mountOptions change, so delete the class before you change another.
  # The parameters are sizes, uid, gid, mode and keepDeleted.
  parameters: {}
  reclaimPolicy: Delete
  volumeBindingMode: Immediate
  mountOptions: [vers=4.2, hard]
  # Empty means image.repository with "-server" added, at image.tag.
  image: ""
  # More variables for `serve`, such as NFSPREP_THREADS.
  env: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: system-cluster-critical
  # Of the server's container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# Shares one volume with one network, over NFSv4.
share:
  enabled: false
  # The PersistentVolumeClaim to share, in the release's namespace. The chart neither makes nor deletes it.
  claim: ""
  # Who may mount, such as [192.168.1.0/24].
  allow: []
  # More export options, such as ro. By default clients may write, and their root is nobody.
  options: ""
  service:
    # Or NodePort.
    type: LoadBalancer
    # Most load balancers take a fixed address from an annotation.
    annotations: {}
  # The class of the server's own claim of 1 GiB, which records who may reclaim locks. Empty means the cluster's default.
  stateStorageClassName: ""
  # Empty means image.repository with "-server" added, at image.tag.
  image: ""
  # More variables for `serve`, such as NFSPREP_THREADS.
  env: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  # Of the server's container.
  resources:
    requests: {cpu: 50m, memory: 64Mi}

# The netboot deployment: an NFSv3 server on every selected node, on the node's own network. Its defaults are those of one
# cluster, and open to every host. For anything else, use `claims` or `share`.
server:
  enabled: false
  # nfsprep runs the server. Turn this on, or the third-party `image` below runs it.
  serve:
    enabled: false
    # Empty means image.repository with "-server" added, at image.tag.
    image: ""
    # More variables for `serve`, such as NFSPREP_THREADS or NFS_EXPORT_1.
    env: []
  # NFSv4 beside NFSv3.
  nfsV4: false
  # A line of /etc/exports, which you must give. For boards that boot from it:
  # /mnt/nfsshare 192.168.1.0/24(rw,fsid=0,sync,no_subtree_check,no_auth_nlm,insecure,no_root_squash)
  export: ""
  logLevel: DEBUG
  # ReadWriteMany claims in the release's namespace. The chart neither makes nor deletes them.
  exportClaim: pi-netboot-os
  stateClaim: pi-netboot-nfs-state
  # More variables for the init containers and the sidecar.
  env: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: ""
  # With serve, a rolling update has maxSurge 1 and maxUnavailable 0.
  updateStrategy:
    type: RollingUpdate
  # Of each init container, and of the sidecar.
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  # Of the server container.
  serverResources: {}
  # The third-party image, which runs unless serve.enabled is set.
  image: andrewkidd/nfs-server:v2.2.7

# Node conditions, Events, and a start-up taint. Without it, no pod has API access.
gate:
  enabled: false
  # The client removes this taint once the node can mount. Empty lifts none.
  startupTaint: nfsprep/not-ready
  # Holds each pod to its own node. Needs Kubernetes 1.30.
  admissionPolicy: true
  # For nodes that cannot reach the Service address yet.
  apiServer:
    host: ""
    port: 6443

# /metrics, /healthz and /readyz, without authentication, on a port of each node. Those of the server for claims
# show every claim's name and size to any pod that can reach it.
metrics:
  enabled: false
  address: 0.0.0.0
  clientPort: 12049
  serverPort: 12050
  # Of `serve` itself, with server.serve.enabled: its exports, clients and threads.
  servePort: 12051
  # These two need the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 60s
    labels: {}
  alerts:
    enabled: false
    labels: {}
