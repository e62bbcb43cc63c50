apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Reports NFSClientReady, and lifts the taint nfsprep/not-ready once the node can mount.
resources:
  - ../access/client
patches:
  - target: {kind: DaemonSet, name: node-nfs-client}
    patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: node-nfs-client
      spec:
        template:
          spec:
            serviceAccountName: nfsprep-client
            automountServiceAccountToken: true
            containers:
              - name: ensure-nfs
                env:
                  - name: NFSPREP_NODE_NAME
                    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
                  - {name: NFSPREP_STARTUP_TAINT, value: nfsprep/not-ready}
# The account goes into whichever namespace the DaemonSet is in.
replacements:
  - source: {kind: DaemonSet, name: node-nfs-client, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ServiceAccount, name: nfsprep-client}
        fieldPaths: [metadata.namespace]
      - select: {kind: ClusterRoleBinding, name: nfsprep-client}
        fieldPaths: [subjects.0.namespace]
