{{- /*
Refuses a change that the claims in this cluster would not survive, or that would fail halfway. `helm template` sees no cluster,
and skips these.
*/}}
{{- $claims := .Values.claims }}
{{- $address := dig "spec" "clusterIP" "" (lookup "v1" "Service" .Release.Namespace "nfsprep-claims") }}
{{- $server := lookup "apps/v1" "StatefulSet" .Release.Namespace "nfsprep-claims" }}
{{- $keep := "Helm forgets the flags of earlier commands: add --reset-then-reuse-values to keep them" }}

{{- $volumes := list }}
{{- $folders := list }}
{{- $isRemoved := and (not $claims.enabled) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $server) .Release.Name) }}
{{- if and $address (or $claims.enabled $isRemoved) }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- if and (eq (dig "spec" "nfs" "server" "" .) $address) (hasKey (dig "metadata" "annotations" dict .) "pv.kubernetes.io/provisioned-by") }}
{{- $volumes = append $volumes . }}
{{- if not (hasPrefix "/private-" .spec.nfs.path) }}
{{- $folders = append $folders . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if $isRemoved }}
{{- if not $claims.remove }}
{{- fail (printf "this would remove the server for claims. %s. If you mean to remove it, add --set claims.remove=true" $keep) }}
{{- end }}
{{- with include "nfsprep.podsThatUse" $volumes }}
{{- fail (printf "these pods would hang without the server for claims, so delete them first: %s" .) }}
{{- end }}
{{- end }}

{{- if $claims.enabled }}
{{- $hasFolders := contains "--export-root" (dig "spec" dict $server | toJson) }}
{{- if and (or $hasFolders $folders) (not $claims.convert) }}
{{- fail "the claims on this disk are folders, and must be made private: stop the pods that use them, and add --set claims.convert=true. docs/claims-upgrade.md has the steps" }}
{{- end }}
{{- with include "nfsprep.podsThatUse" $folders }}
{{- fail (printf "the conversion would take their files from under these pods, so stop them first: %s" .) }}
{{- end }}

{{- range dig "spec" "template" "spec" "containers" list $server }}
{{- range .env }}
{{- if and (eq .name "NFSPREP_ALLOW") (ne (.value | default "*") "*") (not $claims.allow) }}
{{- fail (printf "this would open the server to all, in place of claims.allow={%s}. %s. If you mean that, add --set 'claims.allow={*}'" .value $keep) }}
{{- end }}
{{- if and (eq .name "NFSPREP_OPTIONS") (ne (.value | default "no_root_squash") "no_root_squash") (not $claims.options) }}
{{- fail (printf "this would drop claims.options=%s. %s. If you mean that, add --set claims.options=no_root_squash" .value $keep) }}
{{- end }}
{{- end }}
{{- end }}

{{- if and $address $claims.clusterIP (ne $address $claims.clusterIP) }}
{{- fail (printf "the Service has the address %s, which cannot be changed: leave out claims.clusterIP, or see \"A new address\" in docs/claims-data.md" $address) }}
{{- end }}

{{- $disk := dig "spec" dict (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "nfsprep-claims") }}
{{- if and $disk (not $claims.disk.existingClaim) }}
{{- $class := $disk.storageClassName | default "" }}
{{- if and $claims.disk.storageClassName (ne $claims.disk.storageClassName $class) }}
{{- fail (printf "the disk has the class %q, which cannot be changed: leave out claims.disk.storageClassName, or move the disk as docs/claims-data.md says" $class) }}
{{- end }}
{{- if gt (include "nfsprep.bytes" $claims.disk.size | int64) (include "nfsprep.bytes" $disk.resources.requests.storage | int64) }}
{{- if not (and $class (dig "allowVolumeExpansion" false (lookup "storage.k8s.io/v1" "StorageClass" "" $class))) }}
{{- fail (printf "the disk's class does not let it grow: set claims.disk.size=%s, or move the disk as docs/claims-data.md says" $disk.resources.requests.storage) }}
{{- end }}
{{- end }}
{{- end }}

{{- with lookup "storage.k8s.io/v1" "StorageClass" "" "nfsprep" }}
{{- $present := list (.parameters | default dict) .reclaimPolicy .volumeBindingMode | toJson }}
{{- $wanted := list (include "nfsprep.classParameters" $claims.parameters | fromYaml) $claims.reclaimPolicy $claims.volumeBindingMode | toJson }}
{{- if ne $present $wanted }}
{{- fail (printf "the StorageClass has %s, and cannot be edited to have %s. %s. If you mean to change it, run `kubectl delete storageclass nfsprep` first, which keeps every volume" $present $wanted $keep) }}
{{- end }}
{{- end }}
{{- end }}
