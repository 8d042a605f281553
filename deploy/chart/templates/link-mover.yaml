{{- /*
Moving links needs the node's network and wide privileges. Only this pod gets them, and it has no
guest, no token and no port.
*/ -}}
{{- if and (include "wasdra.needs" . | fromJson).links (not (include "wasdra.fleet" . | fromJson).only) -}}
{{- $mover := list . "link-mover" -}}
{{- $nri := include "wasdra.nri" . | fromJson -}}
{{- $context := include "wasdra.hardened" (list . 0) | fromYaml -}}
{{- $_ := set $context.capabilities "add" (list "NET_ADMIN" "SYS_ADMIN") -}}
{{- with (.Values.securityContext | default dict).seLinuxOptions -}}
  {{- $_ := set $context "seLinuxOptions" . -}}
{{- end -}}
{{ include "wasdra.serviceAccount" $mover }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "wasdra.metadata" $mover | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wasdra.selector" $mover | nindent 6 }}
  # A virtual link is lost if its pod ends while no mover runs, so the new pod starts first.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ .Values.rollingUpdate.maxSurge | default .Values.rollingUpdate.maxUnavailable | default 1 | include "wasdra.asText" }}
      maxUnavailable: 0
  template:
    metadata:
      {{- include "wasdra.podMetadata" $mover | nindent 6 }}
    spec:
      serviceAccountName: {{ include "wasdra.account" $mover }}
      automountServiceAccountToken: false
      hostNetwork: true
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      containers:
        - name: link-mover
          {{- include "wasdra.image" . | nindent 10 }}
          args: [link-mover, --socket={{ $nri.moverSocket }}]
          # This gives the new pod time to open the pods' network namespaces.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          securityContext:
            {{- toYaml $context | nindent 12 }}
          resources:
            requests: {cpu: 1m, memory: 16Mi}
            limits: {memory: 128Mi}
          volumeMounts:
            - {name: socket, mountPath: {{ dir $nri.moverSocket }}}
            - name: network-namespaces
              mountPath: {{ quote $nri.netnsDir }}
              readOnly: true
              mountPropagation: HostToContainer
      volumes:
        - name: socket
          hostPath: {path: {{ quote $nri.moverFolder }}, type: DirectoryOrCreate}
        - name: network-namespaces
          hostPath: {path: {{ quote $nri.netnsDir }}, type: DirectoryOrCreate}
{{- end }}
