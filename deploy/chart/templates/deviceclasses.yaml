{{- /* Takes the root context, a name and a spec. */ -}}
{{- define "wasdra.deviceClass" }}
---
apiVersion: {{ include "wasdra.resourceApi" (first .) }}
kind: DeviceClass
metadata:
  name: {{ index . 1 | quote }}
  labels:
    {{- include "wasdra.labels" (list (first .) "node") | nindent 4 }}
spec:
  {{- last . | toYaml | nindent 2 }}
{{- end }}

{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- range $index, $driver := $needs.drivers -}}
  {{- $ofDriver := printf "device.driver == '%s'" .name -}}
  {{- $class := dig "deviceClass" (ne .module "builtin:features") . -}}
  {{- if and (has .name $needs.dra) (or $class (kindIs "map" $class)) -}}
    {{- $spec := ternary $class dict (kindIs "map" $class) -}}
    {{- $selectors := prepend ($spec.selectors | default list) (dict "cel" (dict "expression" $ofDriver)) -}}
    {{- include "wasdra.deviceClass" (list $ .name (set $spec "selectors" $selectors)) -}}
  {{- end -}}

  {{- if or .kindClasses (kindIs "map" .kindClasses) -}}
    {{- $field := printf "drivers[%d].kindClasses" $index -}}
    {{- $kinds := include "wasdra.hostdevKinds" . | fromJsonArray -}}
    {{- if not (has .name $needs.dra) -}}
      {{- fail (printf "%s: the device plugin API has no classes; remove this key, or use the dra API" $field) -}}
    {{- else if not $kinds -}}
      {{- fail (printf "%s: this needs builtin:hostdev, with `devices` in its settings" $field) -}}
    {{- end -}}
    {{- $options := ternary .kindClasses dict (kindIs "map" .kindClasses) -}}
    {{- range $kinds -}}
      {{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" .) -}}
        {{- fail (printf "%s: %q cannot name a kind; use at most 63 lower-case letters, digits and inner '-'" $field .) -}}
      {{- end -}}
      {{- $ofKind := printf "%s && device.attributes['%s'].kind == '%s'" $ofDriver $driver.name . -}}
      {{- $spec := dict "selectors" (list (dict "cel" (dict "expression" $ofKind))) -}}
      {{- if $options.extendedResources -}}
        {{- $_ := set $spec "extendedResourceName" (printf "%s/%s" $driver.name .) -}}
      {{- end -}}
      {{- include "wasdra.deviceClass" (list $ (printf "%s.%s" . $driver.name) $spec) -}}
    {{- end -}}
  {{- end -}}
{{- end }}
