{{/* The containers' security contexts. */}}

{{/* Gives "true" on OpenShift, and otherwise nothing. */}}
{{- define "wasdra.isOpenShift" -}}
{{- $enabled := dig "enabled" "auto" (.Values.openshift | default dict) | toString -}}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
true
{{- end -}}
{{- end }}

{{/* A security context with no privileges. Takes the root context and a user ID. */}}
{{- define "wasdra.hardened" -}}
{{- /* OpenShift picks an ordinary pod's IDs from its namespace's range, and refuses any others. */ -}}
{{- if or (eq (last .) 0) (not (include "wasdra.isOpenShift" (first .))) -}}
runAsUser: {{ last . }}
runAsGroup: {{ last . }}
{{ end -}}
runAsNonRoot: {{ ne (last .) 0 }}
privileged: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}

{{/* The security context of the host in the DaemonSet, with `securityContext` merged into it. */}}
{{- define "wasdra.nodeSecurityContext" -}}
{{- $context := mergeOverwrite (include "wasdra.hardened" (list . 0) | fromYaml) (deepCopy (.Values.securityContext | default dict)) -}}
{{- with concat (include "wasdra.needs" . | fromJson).capabilities ($context.capabilities.add | default list) -}}
  {{- $_ := set $context.capabilities "add" (uniq .) -}}
{{- end -}}
{{- /* The API server refuses a privileged container that forbids escalation. */ -}}
{{- if $context.privileged -}}
  {{- $_ := unset $context "allowPrivilegeEscalation" -}}
{{- end -}}
{{- toYaml $context -}}
{{- end }}
