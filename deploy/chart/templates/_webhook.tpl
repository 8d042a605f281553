{{/* The parts of webhook.yaml that need some thought. */}}

{{/* The webhook's config file: the drivers that it judges, each without its grants and overrides. */}}
{{- define "wasdra.webhookConfig" -}}
{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $chosen := .Values.webhook.drivers | default list -}}
{{- $entries := list -}}
{{- range $needs.drivers -}}
  {{- $cannotJudge := has .module (list "builtin:cdi" "builtin:hostdev" "builtin:sriov" "builtin:features") -}}
  {{- if and (has .name $needs.dra) (ternary (not $cannotJudge) (has .name $chosen) (empty $chosen)) -}}
    {{- $entries = append $entries (pick . "name" "module" "sha256" "settings" "limits") -}}
  {{- end -}}
{{- end -}}
{{- range $chosen -}}
  {{- if not (has . $needs.dra) -}}
    {{- fail (printf "webhook.drivers: %s is not the name of a DRA driver in `drivers`" .) -}}
  {{- end -}}
{{- end -}}
{{- if not $entries -}}
  {{- fail "webhook.enabled: none of `drivers` can judge parameters" -}}
{{- end -}}
{{- toYaml (dict "drivers" $entries) -}}
{{- end }}

{{/*
The data of the chart's own Secret, as JSON. Each call may make a new certificate, so call it once.
An upgrade keeps the one that the cluster has, which the running pods serve.
*/}}
{{- define "wasdra.webhookCertificate" -}}
{{- $name := include "wasdra.account" (list . "webhook") -}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict -}}
{{- if not (get $data "ca.crt") -}}
  {{- $host := printf "%s.%s.svc" $name .Release.Namespace -}}
  {{- $ca := genCA "wasdra webhook CA" 3650 -}}
  {{- $own := genSignedCert "wasdra webhook" nil (list $host) 3650 $ca -}}
  {{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) -}}
{{- end -}}
{{- toJson $data -}}
{{- end }}
