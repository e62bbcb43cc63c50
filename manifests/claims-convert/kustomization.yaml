apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# ../claims, after a step that turns the folders of release 0.1.0 into private volumes. First stop the pods that use them.
resources:
  - ../claims
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: nfsprep-claims
        namespace: kube-system
      spec:
        template:
          spec:
            initContainers:
              - name: convert
                image: nfsprep-server:0.2.0
                command: [/nfsprep]
                args: [volumes, /volumes, --convert]
                volumeMounts:
                  - {name: disk, mountPath: /volumes, subPath: volumes}
                securityContext:
                  privileged: true
                  readOnlyRootFilesystem: true
                resources:
                  requests: {cpu: 50m, memory: 64Mi}
