apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Reports NFSServerReady. Only the sidecar gets the token: the server container faces the network.
resources:
  - ../access/server
patches:
  - target: {kind: DaemonSet, name: nfs}
    patch: |
      apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: nfs
      spec:
        template:
          spec:
            serviceAccountName: nfsprep-server
            volumes:
              - name: api-access
                projected:
                  sources:
                    - serviceAccountToken: {path: token}
                    - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
                    - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
            containers:
              # Named only to keep it the first container.
              - name: nfs
              - name: nfsprep
                env:
                  - name: NFSPREP_NODE_NAME
                    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
                volumeMounts:
                  - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
# The account goes into whichever namespace the DaemonSet is in.
replacements:
  - source: {kind: DaemonSet, name: nfs, fieldPath: metadata.namespace}
    targets:
      - select: {kind: ServiceAccount, name: nfsprep-server}
        fieldPaths: [metadata.namespace]
      - select: {kind: ClusterRoleBinding, name: nfsprep-server}
        fieldPaths: [subjects.0.namespace]
