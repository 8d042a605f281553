{{/* The operator's own containers in the DaemonSet's pod, and the sockets that they serve. */}}

{{/* The folders of the sidecars' sockets, as JSON: folder -> the name of its volume. */}}
{{- define "wasdra.socketFolders" -}}
{{- $hostPaths := (include "wasdra.needs" . | fromJson).hostPaths -}}
{{- $folders := dict -}}
{{- range $index, $sidecar := .Values.sidecars -}}
  {{- range .sockets -}}
    {{- $folder := dir . -}}
    {{- /* The runtime cannot make a mount point in a read-only mount, and two mounts cannot share one. */ -}}
    {{- range $path, $_ := $hostPaths -}}
      {{- if hasPrefix (printf "%s/" (trimSuffix "/" $path)) (printf "%s/" $folder) -}}
        {{- fail (printf "sidecars[%d].sockets: %s lies in %s, which a grant mounts from the node; give the socket a folder of its own" $index $folder $path) -}}
      {{- end -}}
    {{- end -}}
    {{- $_ := set $folders $folder (printf "socket-%s" (sha256sum $folder | trunc 8)) -}}
  {{- end -}}
{{- end -}}
{{- toJson $folders -}}
{{- end }}

{{/*
The pod's init containers, as a JSON list. A sidecar is one that keeps running, so it starts before
the host and ends after the host's last call.
*/}}
{{- define "wasdra.initContainers" -}}
{{- $folders := include "wasdra.socketFolders" . | fromJson -}}
{{- $hardened := include "wasdra.hardened" (list . 0) | fromYaml -}}
{{- $token := "/var/run/secrets/kubernetes.io/serviceaccount" -}}
{{- $containers := deepCopy (.Values.initContainers | default list) -}}
{{- range .Values.sidecars -}}
  {{- $containers = append $containers (set (deepCopy .) "restartPolicy" "Always") -}}
{{- end -}}
{{- range $containers -}}
  {{- $mounts := .volumeMounts | default list -}}
  {{- range .sockets -}}
    {{- $mounts = append $mounts (dict "name" (get $folders (dir .)) "mountPath" (dir .)) -}}
  {{- end -}}
  {{- $hasOwnToken := false -}}
  {{- range $mounts -}}
    {{- $hasOwnToken = or $hasOwnToken (eq (toString .mountPath) $token) -}}
  {{- end -}}
  {{- /* Kubernetes gives the host's token to each container that mounts nothing in its place. */ -}}
  {{- if not $hasOwnToken -}}
    {{- $mounts = append $mounts (dict "name" "no-token" "mountPath" $token "readOnly" true) -}}
  {{- end -}}
  {{- $_ := set (unset . "sockets") "volumeMounts" (uniq $mounts) -}}
  {{- if not (hasKey . "securityContext") -}}
    {{- $_ := set . "securityContext" $hardened -}}
  {{- end -}}
{{- end -}}
{{- toJson $containers -}}
{{- end }}
