{{- if .Values.publisher.enabled -}}
{{- if not (include "wasdra.needs" . | fromJson).shared -}}
  {{- fail "publisher.enabled: none of `drivers` can have shared pools" -}}
{{- end -}}
{{- $publisher := list . "publisher" -}}
{{ include "wasdra.serviceAccount" $publisher }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasdra.clusterMetadata" $publisher | nindent 2 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $publisher | nindent 2 }}
{{ include "wasdra.binding" $publisher }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wasdra.metadata" $publisher | nindent 2 }}
spec:
  {{- /* Two publishers could undo each other's writes. The slices outlast the gap. */}}
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "wasdra.selector" $publisher | nindent 6 }}
  template:
    metadata:
      {{- include "wasdra.podMetadata" $publisher | nindent 6 }}
    spec:
      serviceAccountName: {{ include "wasdra.account" $publisher }}
      automountServiceAccountToken: true
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      containers:
        - name: wasdra
          {{- include "wasdra.container" (list . 65532) | nindent 10 }}
          {{- include "wasdra.resources" (list . .Values.publisher.extraArgs) | nindent 10 }}
          args:
            - publish
            {{- include "wasdra.configArgs" $publisher | nindent 12 }}
            - --cache-dir=/var/cache/wasdra/modules
            {{- if .Values.allowFaults }}
            - --allow-faults
            {{- end }}
            {{- range .Values.publisher.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "wasdra.env" . | trim }}
          env:
            {{- nindent 12 . }}
          {{- end }}
          {{- include "wasdra.probes" . | nindent 10 }}
          volumeMounts:
            {{- include "wasdra.configMounts" . | nindent 12 }}
            - {name: cache, mountPath: /var/cache/wasdra}
            {{- if .Values.allowFaults }}
            - {name: admin, mountPath: /run/wasdra}
            {{- end }}
            {{- with .Values.publisher.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "wasdra.configVolumes" . | nindent 8 }}
        - {name: cache, emptyDir: {}}
        {{- if .Values.allowFaults }}
        - {name: admin, emptyDir: {}}
        {{- end }}
        {{- with .Values.publisher.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
