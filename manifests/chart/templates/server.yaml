{{- if .Values.server.enabled }}
{{- $role := list . "server" }}
{{- $serve := .Values.server.serve }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nfs
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "nfsprep.labels" "server" | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: nfs
  updateStrategy:
    {{- $strategy := .Values.server.updateStrategy }}
    {{- if $serve.enabled }}
    {{- $strategy = mergeOverwrite (dict "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 0)) $strategy }}
    {{- end }}
    {{- include "nfsprep.updateStrategy" $strategy | nindent 4 }}
  template:
    metadata:
      labels:
        app: nfs
        {{- include "nfsprep.labels" "server" | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: nfs
    spec:
      {{- include "nfsprep.pod" $role | nindent 6 }}
      automountServiceAccountToken: false
      initContainers:
        - name: tune-inotify
          {{- include "nfsprep.container" (list . "tune-inotify" "server") | nindent 10 }}
          args: [tune-inotify, --on-failure=warn]
          {{- with .Values.server.env }}
          env: {{ toJson . }}
          {{- end }}
        - name: disable-host-rpcbind
          {{- include "nfsprep.container" (list . "disable-host-rpcbind" "server") | nindent 10 }}
          args: [disable-host-rpcbind]
          {{- with .Values.server.env }}
          env: {{ toJson . }}
          {{- end }}
        - name: load-nfsd
          {{- include "nfsprep.container" (list . "load-nfsd" "server") | nindent 10 }}
          args: [load-nfsd{{ if $serve.enabled }}, --on-failure=warn{{ end }}]
          env:
            {{- include "nfsprep.nfsdEnv" (list . "init" "server") | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
      containers:
        - name: nfs
          {{- if $serve.enabled }}
          {{- $image := .Values.image }}
          image: {{ $serve.image | default (printf "%s-server:%s" $image.repository (default .Chart.AppVersion $image.tag)) | quote }}
          {{- with $image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          command: [/nfsprep]
          args: [serve, --take-over]
          {{- else }}
          image: {{ quote .Values.server.image }}
          {{- end }}
          envFrom:
            - configMapRef: {name: nfs-exports, optional: true}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: NFS_VERSION, value: "{{ if .Values.server.nfsV4 }}4.2{{ else }}3{{ end }}"}
            - {name: NFS_LOG_LEVEL, value: {{ .Values.server.logLevel }}}
            - {name: NFS_EXPORT_0, value: {{ quote .Values.server.export }}}
            - {name: MOUNTD_PORT, value: "32767"}
            - {name: STATD_PORT, value: "32765"}
            - {name: LOCKD_TCPPORT, value: "4045"}
            - {name: LOCKD_UDPPORT, value: "4045"}
            - {name: NFS_PORT_MOUNTD, value: "32767"}
            - {name: NFS_PORT_STATD_IN, value: "32765"}
            {{- if $serve.enabled }}
            {{- if .Values.metrics.enabled }}
            - {name: NFSPREP_LISTEN, value: "{{ .Values.metrics.address }}:{{ .Values.metrics.servePort }}"}
            {{- end }}
            {{- range $serve.env }}
            - {{ toJson . }}
            {{- end }}
            {{- else }}
          ports:
            {{- range list 111 2049 4045 32765 32767 }}
            - {containerPort: {{ . }}, protocol: TCP}
            - {containerPort: {{ . }}, protocol: UDP}
            {{- end }}
            {{- end }}
          volumeMounts:
            {{- if $serve.enabled }}
            - {name: state, mountPath: /var/lib/nfs-nodes, subPath: nodes, readOnly: true}
            {{- end }}
            - {name: export, mountPath: /mnt/nfsshare}
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
          securityContext:
            {{- include "nfsprep.privileges" (list . "nfs") | nindent 12 }}
            {{- if and $serve.enabled (not .Values.leastPrivilege) }}
            readOnlyRootFilesystem: true
            {{- end }}
          {{- with .Values.server.serverResources }}
          resources: {{ toJson . }}
          {{- end }}
          {{- if $serve.enabled }}
          {{- include "nfsprep.serveProbes" . | nindent 10 }}
          {{- else }}
          startupProbe:
            exec:
              command: [sh, -c, rpcinfo -p 127.0.0.1 | grep -qw 100003]
            periodSeconds: 5
            timeoutSeconds: 30
            failureThreshold: 12
          livenessProbe:
            exec:
              command: [sh, -c, rpcinfo -p 127.0.0.1 | grep -qw 100003]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
          readinessProbe:
            exec:
              command: [rpcinfo, -t, 127.0.0.1, "100003", "3"]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 2
          {{- end }}
        - name: nfsprep
          {{- include "nfsprep.container" (list . "nfsprep" "server") | nindent 10 }}
          args: [watch, server]
          env:
            {{- include "nfsprep.agentEnv" $role | trim | nindent 12 }}
            {{- include "nfsprep.nfsdEnv" $role | nindent 12 }}
          {{- /* A declared port would keep a successor's pod off the node. */}}
          {{- if not $serve.enabled }}
          {{- include "nfsprep.metricsPort" $role | nindent 10 }}
          {{- end }}
          volumeMounts:
            {{- if .Values.gate.enabled }}
            - {name: api-access, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
            {{- end }}
            - {name: state, mountPath: /var/lib/nfs, subPathExpr: nodes/$(NODE_NAME)}
          {{- /* Only `serve` says whether its pod is Ready. In an update, the old pod is deleted as soon as it is not. */}}
          {{- if not $serve.enabled }}
          readinessProbe:
            exec:
              command: [/nfsprep, check, disable-host-rpcbind, load-nfsd]
            periodSeconds: 30
            timeoutSeconds: 30
            failureThreshold: 1
          {{- end }}
      volumes:
        {{- if .Values.gate.enabled }}
        {{- include "nfsprep.apiAccess" . | nindent 8 }}
        {{- end }}
        - name: export
          persistentVolumeClaim: {claimName: {{ quote .Values.server.exportClaim }}}
        - name: state
          persistentVolumeClaim: {claimName: {{ quote .Values.server.stateClaim }}}
{{- end }}
