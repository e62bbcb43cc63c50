{{- define "nfsprep.labels" -}}
app.kubernetes.io/name: nfsprep
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "nfsprep.updateStrategy" -}}
{{ toYaml (ternary (pick . "type") . (eq .type "OnDelete")) }}
{{- end }}

{{- define "nfsprep.serveProbes" -}}
startupProbe:
  exec:
    command: [/nfsprep, health, --live]
  periodSeconds: 5
  timeoutSeconds: 30
  failureThreshold: 60
livenessProbe:
  exec:
    command: [/nfsprep, health, --live]
  periodSeconds: 30
  timeoutSeconds: 30
  failureThreshold: 2
readinessProbe:
  exec:
    command: [/nfsprep, health, --any]
  periodSeconds: 10
  timeoutSeconds: 30
  failureThreshold: 2
{{- end }}

{{- /* A volume with the pod's token, for the one container that may have it. */}}
{{- define "nfsprep.apiAccess" -}}
- name: api-access
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
      - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
{{- end }}

{{- define "nfsprep.keptMetadata" -}}
name: nfsprep-claims
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "nfsprep.labels" "claims" | nindent 2 }}
annotations:
  argocd.argoproj.io/sync-options: Prune=false,Delete=false
  helm.sh/resource-policy: keep
  kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{- /* For the pods that have their own network. It takes (list ROOT IMAGE), where IMAGE may be empty. */}}
{{- define "nfsprep.serverContainer" -}}
{{- $root := first . }}
{{- $image := $root.Values.image -}}
image: {{ index . 1 | default (printf "%s-server:%s" $image.repository (default $root.Chart.AppVersion $image.tag)) | quote }}
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
command: [/nfsprep]
{{- end }}

{{- /* Takes (list ROOT CONTAINER). */}}
{{- define "nfsprep.serverPrivileges" -}}
{{ include "nfsprep.privileges" . }}
{{- if (first .).Values.leastPrivilege }}
seccompProfile: {type: RuntimeDefault}
appArmorProfile: {type: Unconfined}
{{- else }}
readOnlyRootFilesystem: true
{{- end }}
{{- end }}

{{- /* The templates below take (list ROOT ROLE). */}}

{{- /* The fields that both pods have. */}}
{{- define "nfsprep.pod" -}}
{{- $values := (first .).Values }}
{{- $role := get $values (last .) -}}
hostPID: true
hostNetwork: true
enableServiceLinks: false
{{- if $values.leastPrivilege }}
securityContext:
  seccompProfile: {type: RuntimeDefault}
  appArmorProfile: {type: Unconfined}
{{- end }}
{{- if $values.gate.enabled }}
serviceAccountName: nfsprep-{{ last . }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $role.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $role.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $role.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- /* Takes (list ROOT CONTAINER). */}}
{{- define "nfsprep.privileges" -}}
{{- if (first .).Values.leastPrivilege -}}
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
  add: {{ get ((first .).Files.Get "capabilities.yaml" | fromYaml) (last .) | toJson }}
{{- else -}}
privileged: true
{{- end }}
{{- end }}

{{- /* The fields that every nfsprep container has. It takes (list ROOT CONTAINER ROLE). */}}
{{- define "nfsprep.container" -}}
{{- $root := first . }}
{{- $image := $root.Values.image -}}
image: {{ printf "%s:%s" $image.repository (default $root.Chart.AppVersion $image.tag) | quote }}
{{- with $image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
command: [/nfsprep]
securityContext:
  {{- include "nfsprep.privileges" (slice . 0 2) | nindent 2 }}
resources: {{ toJson (get $root.Values (last .)).resources }}
{{- end }}

{{- /* The variables of a container that watches. */}}
{{- define "nfsprep.agentEnv" -}}
{{- $values := (first .).Values }}
{{- if $values.gate.enabled }}
- name: NFSPREP_NODE_NAME
  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
{{- if and (eq (last .) "client") $values.gate.startupTaint }}
- {name: NFSPREP_STARTUP_TAINT, value: {{ quote $values.gate.startupTaint }}}
{{- end }}
{{- with $values.gate.apiServer.host }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote . }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ quote $values.gate.apiServer.port }}}
{{- end }}
{{- end }}
{{- if $values.metrics.enabled }}
- {name: NFSPREP_LISTEN, value: "{{ $values.metrics.address }}:{{ get $values.metrics (print (last .) "Port") }}"}
{{- end }}
{{- end }}

{{- /* The list items of a role's `env` value. */}}
{{- define "nfsprep.extraEnv" -}}
{{- range (get (first .).Values (last .)).env }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "nfsprep.metricsPort" -}}
{{- $metrics := (first .).Values.metrics }}
{{- if $metrics.enabled -}}
ports:
  - {name: metrics, containerPort: {{ get $metrics (print (last .) "Port") }}}
{{- end }}
{{- end }}

{{- /* What load-nfsd and the sidecar must agree on. For the first, it takes (list ROOT "init" ROLE). */}}
{{- define "nfsprep.nfsdEnv" -}}
{{- $server := (first .).Values.server }}
{{- $isInit := has "init" (rest .) }}
{{- $node := "- name: NODE_NAME\n  valueFrom: {fieldRef: {fieldPath: spec.nodeName}}" }}
{{- if ($server.serve).enabled -}}
- {name: NFSPREP_NFS_VERSIONS, value: keep}
- {name: NFSPREP_NFSD_MOUNT, value: {{ ternary "transient" "hold" $isInit }}}
- {name: NFSPREP_STOP_ORPHANS, value: "{{ not $isInit }}"}
{{ $node }}
{{- else -}}
{{- if $server.nfsV4 -}}
- {name: NFSPREP_NFS_VERSIONS, value: "3,4"}
{{ end -}}
{{ $node }}
- {name: NFSPREP_NFSD_MOUNT, value: transient}
- {name: NFSPREP_STOP_ORPHANS, value: "true"}
{{- end }}
- {name: NFSPREP_LOCKD_PORT, value: "4045"}
{{- include "nfsprep.extraEnv" . }}
{{- end }}

{{- /* Takes a list of PersistentVolumes. Names each pod that has one of them and has not ended, with its claim. */}}
{{- define "nfsprep.podsThatUse" -}}
{{- $claims := dict }}
{{- range . }}
{{- with .spec.claimRef }}
{{- $_ := set $claims .namespace (append (get $claims .namespace | default list) .name) }}
{{- end }}
{{- end }}
{{- $users := list }}
{{- range $namespace, $names := $claims }}
{{- range $pod := (lookup "v1" "Pod" $namespace "").items }}
{{- if and (dig "spec" "nodeName" "" $pod) (not (has $pod.status.phase (list "Succeeded" "Failed"))) }}
{{- range $pod.spec.volumes }}
{{- $claim := ternary (printf "%s-%s" $pod.metadata.name .name) (dig "persistentVolumeClaim" "claimName" "" .) (hasKey . "ephemeral") }}
{{- if has $claim $names }}
{{- $users = append $users (printf "%s/%s (claim %s)" $namespace $pod.metadata.name $claim) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- join ", " $users }}
{{- end }}

{{- define "nfsprep.classParameters" -}}
{{- range $key, $value := . }}
{{ $key }}: {{ ternary ($value | int64) $value (kindIs "float64" $value) | quote }}
{{- end }}
{{- end }}

{{- /* The bytes of a quantity such as 20Gi. */}}
{{- define "nfsprep.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "Pi" 1125899906842624 }}
{{- $unit := regexFind "[kKMGTP]i?$" . }}
{{- mulf (trimSuffix $unit . | float64) (get $units $unit | default 1) | int64 }}
{{- end }}
