{{- $values := include "wasdra.fleet" . | fromJson -}}
{{- if $values -}}
{{- $needs := include "wasdra.needs" . | fromJson -}}
{{- $fleet := list . "fleet" -}}
{{- range $needs.drivers -}}
  {{- if not (has .name $needs.dra) -}}
    {{- fail (printf "fleet.enabled: a fleet's kubelet speaks only DRA, but %s uses the device plugin API" .name) -}}
  {{- end -}}
{{- end -}}
{{ include "wasdra.serviceAccount" $fleet }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "wasdra.clusterMetadata" $fleet | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch{{ if $values.nodes }}, get, create, patch, delete{{ end }}]
  - apiGroups: [""]
    resources: [pods/status{{ if $values.nodes }}, nodes/status{{ end }}]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  {{- with $needs.withStatus }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  {{- /* Asked for from Kubernetes 1.36, of a writer that is not on the claim's node. */}}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: {{ toJson . }}
    verbs: ["arbitrary-node:update"]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "wasdra.clusterMetadata" $fleet | nindent 2 }}
{{ include "wasdra.binding" $fleet }}
---
{{ include "wasdra.fleetLeases" (append $fleet "") }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wasdra.metadata" $fleet | nindent 2 }}
spec:
  {{- /* A second fleet of one name refuses to start. */}}
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "wasdra.selector" $fleet | nindent 6 }}
  template:
    metadata:
      {{- include "wasdra.podMetadata" $fleet | nindent 6 }}
    spec:
      serviceAccountName: {{ include "wasdra.account" $fleet }}
      automountServiceAccountToken: true
      {{- /* Time to remove thousands of Nodes and slices. */}}
      terminationGracePeriodSeconds: 300
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      containers:
        - name: wasdra
          {{- include "wasdra.container" (list . 65532) | nindent 10 }}
          {{- with $values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          args:
            - fleet
            - --name={{ $values.name }}
            {{- with $values.nodes }}
            - --nodes={{ . }}
            {{- end }}
            {{- with $values.nodeSelector }}
            - {{ print "--node-selector=" . | quote }}
            {{- end }}
            {{- with $values.nodeLabels }}
            - {{ include "wasdra.pairs" . | print "--node-label=" | quote }}
            {{- end }}
            {{- range $values.pools }}
            - {{ include "wasdra.pairs" .labels | print "--node-pool=" .count ":" | quote }}
            {{- end }}
            {{- with $values.nodeCapacity }}
            - {{ include "wasdra.pairs" . | print "--node-capacity=" | quote }}
            {{- end }}
            - --config=/etc/wasdra/config/node.yaml
            - --listen=:{{ .Values.metrics.port }}
            - --cache-dir=/var/cache/wasdra/modules
            - --state-dir=/var/cache/wasdra
            {{- if .Values.allowFaults }}
            - --allow-faults
            {{- end }}
            {{- range $values.extraArgs }}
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
            - {name: run, mountPath: /run/wasdra}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "wasdra.configVolumes" . | nindent 8 }}
        - {name: cache, emptyDir: {}}
        - {name: run, emptyDir: {}}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
