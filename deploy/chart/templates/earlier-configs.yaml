{{- /*
Helm deletes what a revision no longer renders. So each earlier ConfigMap that a pod still mounts is
rendered again as it is, and goes at the first upgrade after that pod. `helm template` finds none.
*/ -}}
{{- $selector := include "wasdra.selector" (list . "node") | fromYaml -}}
{{- $mounted := dict -}}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items -}}
  {{- $labels := .metadata.labels | default dict -}}
  {{- if deepEqual $selector (pick $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component") -}}
    {{- range .spec.volumes -}}
      {{- if and (eq .name "config") .configMap -}}
        {{- $_ := set $mounted .configMap.name true -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $name, $_ := omit $mounted (include "wasdra.configName" .) }}
{{- with lookup "v1" "ConfigMap" $.Release.Namespace $name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- set (include "wasdra.metadata" (list $ "node") | fromYaml) "name" $name | toYaml | nindent 2 }}
data: {{ toJson .data }}
{{- end }}
{{- end }}
