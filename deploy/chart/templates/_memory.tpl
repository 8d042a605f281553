{{/* The host's limits, and the container's memory limit that matches them. */}}

{{/* The values under `limits`, as environment variables so that `extraArgs` can override them. */}}
{{- define "wasdra.limitsEnv" -}}
{{- $limits := .Values.limits | default dict -}}
{{- $overridden := list -}}
{{- range .Values.extraEnv -}}
  {{- $overridden = append $overridden .name -}}
{{- end -}}
{{- range $key := list "totalMemory" "concurrentCalls" "compileMemory" -}}
  {{- $name := print "WASDRA_MAX_" (snakecase $key | upper) -}}
  {{- $value := get $limits $key -}}
  {{- if and $value (not (has $name $overridden)) }}
- name: {{ $name }}
  value: {{ include "wasdra.asText" $value | quote }}
  {{- end -}}
{{- end -}}
{{- end }}

{{/* Helm would print a large number as 1e+09. */}}
{{- define "wasdra.asText" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ int64 . }}{{ end -}}
{{- end }}

{{/* A size such as 512Mi or 1.5G in bytes. It gives nothing for any other text. */}}
{{- define "wasdra.bytes" -}}
{{- $text := include "wasdra.asText" . | nospace | trimSuffix "B" -}}
{{- $number := regexFind "^[0-9]+(\\.[0-9]+)?" $text -}}
{{- $units := dict "" 1 "k" 1000 "K" 1000 "M" 1000000 "G" 1000000000 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 -}}
{{- $unit := get $units (trimPrefix $number $text) -}}
{{- if and $number $unit -}}
  {{- mulf $number $unit | ceil | int64 -}}
{{- end -}}
{{- end }}

{{/*
The bytes that the host will take for one of its size flags, or nothing if only the pod can tell.
Takes the root context, the container's extra arguments, the flag's name and its default.
*/}}
{{- define "wasdra.sizeFlag" -}}
{{- $flag := print "--" (index . 2) -}}
{{- $value := index . 3 -}}
{{- range include "wasdra.env" (first .) | fromYamlArray -}}
  {{- if eq .name (print "WASDRA" (trimPrefix "-" $flag | upper | replace "-" "_")) -}}
    {{- $value = .value | default "" -}}
  {{- end -}}
{{- end -}}
{{- $previous := "" -}}
{{- range index . 1 -}}
  {{- if or (eq $previous $flag) (hasPrefix (print $flag "=") .) -}}
    {{- $value = trimPrefix (print $flag "=") . -}}
  {{- end -}}
  {{- $previous = . -}}
{{- end -}}
{{- include "wasdra.bytes" $value -}}
{{- end }}

{{/*
`resources`, with a memory limit added unless it has one. The default sizes here are the host's.
Takes the root context and the container's extra arguments.
*/}}
{{- define "wasdra.resources" -}}
{{- $root := first . -}}
{{- $args := last . | default list -}}
{{- $resources := deepCopy ($root.Values.resources | default dict) -}}
{{- $limits := $resources.limits | default dict -}}
{{- /* Without a request, Kubernetes would reserve the whole limit on every node. */ -}}
{{- $request := ($resources.requests | default dict).memory | default "" | include "wasdra.bytes" -}}
{{- $instance := include "wasdra.sizeFlag" (list $root $args "max-memory" "128Mi") -}}
{{- $guests := include "wasdra.sizeFlag" (list $root $args "max-total-memory" (ternary "" (mul 3 $instance) (empty $instance))) -}}
{{- $compiler := include "wasdra.sizeFlag" (list $root $args "max-compile-memory" "1Gi") -}}
{{- $host := ($root.Values.limits | default dict).hostMemory | default "512Mi" | include "wasdra.bytes" -}}
{{- if and $request $guests $compiler (not $limits.memory) -}}
  {{- /* Two modules may compile at once. */ -}}
  {{- $bytes := max $request (add $guests (mul 2 $compiler) $host) -}}
  {{- $_ := set $resources "limits" (set $limits "memory" (printf "%dMi" (div (add $bytes 1048575) 1048576))) -}}
{{- end -}}
{{- with $resources -}}
resources:
  {{- toYaml . | nindent 2 }}
{{- end -}}
{{- end }}
