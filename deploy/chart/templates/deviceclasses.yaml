{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- range $needs.drivers }}
{{- $class := dig "deviceClass" (ne .module "builtin:features") . }}
{{- if and (has .name $needs.dra) (or $class (kindIs "map" $class)) }}
{{- $spec := ternary $class dict (kindIs "map" $class) }}
{{- $own := dict "cel" (dict "expression" (printf "device.driver == '%s'" .name)) }}
---
apiVersion: {{ include "wasdra.resourceApi" $ }}
kind: DeviceClass
metadata:
  name: {{ quote .name }}
  labels:
    {{- include "wasdra.selector" (list $ "node") | nindent 4 }}
spec:
  {{- set $spec "selectors" (prepend ($spec.selectors | default list) $own) | toYaml | nindent 2 }}
{{- end }}
{{- end }}
