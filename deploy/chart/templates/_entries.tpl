{{/* One entry of `drivers`. */}}

{{/* The entry as the host's config file has it, as JSON. */}}
{{- define "wasdra.configEntry" -}}
{{- omit . "deviceClass" "deviceStatus" "kindClasses" | toJson -}}
{{- end }}

{{/* The entry itself, and then the entry as each of its overrides changes it, as a JSON list. */}}
{{- define "wasdra.variants" -}}
{{- $entry := omit . "overrides" -}}
{{- $variants := list $entry -}}
{{- range .overrides -}}
  {{- $variant := deepCopy $entry -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $_ := set $variant $key $value -}}
    {{- end -}}
  {{- end -}}
  {{- $variants = append $variants $variant -}}
{{- end -}}
{{- toJson $variants -}}
{{- end }}

{{/* The names of the kinds in the settings of builtin:hostdev, on any node, as a JSON list. */}}
{{- define "wasdra.hostdevKinds" -}}
{{- $kinds := list -}}
{{- range include "wasdra.variants" . | fromJsonArray -}}
  {{- if and (eq .module "builtin:hostdev") (kindIs "map" .settings) -}}
    {{- range .settings.devices | default .settings.device -}}
      {{- $kinds = append $kinds (toString .name) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- uniq $kinds | toJson -}}
{{- end }}
