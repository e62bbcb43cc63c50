{{- /* Refuses a change that the claims in this cluster would not survive. `helm template` sees no cluster, and skips these. */}}
{{- if .Values.claims.enabled }}
{{- $address := dig "spec" "clusterIP" "" (lookup "v1" "Service" .Release.Namespace "nfsprep-claims") }}
{{- $server := lookup "apps/v1" "StatefulSet" .Release.Namespace "nfsprep-claims" }}
{{- $hasFolders := contains "--export-root" (dig "spec" dict $server | toJson) }}
{{- $folders := list }}
{{- if $address }}
{{- range (lookup "v1" "PersistentVolume" "" "").items }}
{{- if and (eq (dig "spec" "nfs" "server" "" .) $address) (not (hasPrefix "/private-" .spec.nfs.path)) }}
{{- if hasKey (dig "metadata" "annotations" dict .) "pv.kubernetes.io/provisioned-by" }}
{{- $folders = append $folders . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if and (or $hasFolders $folders) (not .Values.claims.convert) }}
{{- fail "the claims on this disk are folders, and must be made private: stop the pods that use them, and add --set claims.convert=true. docs/claims-upgrade.md has the steps" }}
{{- end }}
{{- with include "nfsprep.podsThatUse" $folders }}
{{- fail (printf "the conversion would take their files from under these pods, so stop them first: %s" .) }}
{{- end }}
{{- end }}
