{{- $values := .Values.webhook | default dict -}}
{{- if $values.enabled -}}
{{- $webhook := list . "webhook" -}}
{{- $name := include "wasdra.account" $webhook -}}
{{- $config := include "wasdra.webhookConfig" . -}}
{{- $drivers := list -}}
{{- range (fromYaml $config).drivers -}}
  {{- $drivers = append $drivers .name -}}
{{- end -}}
{{- $failurePolicy := $values.failurePolicy | default "Ignore" -}}
{{- $tls := $values.tls | default dict -}}
{{- $caBundle := $tls.caBundle | default "" | b64enc -}}
{{- if and $tls.secretName (not $caBundle) (not $values.annotations) -}}
  {{- fail "webhook.tls.secretName: the API server must trust it; set webhook.tls.caBundle, or webhook.annotations that have the CA injected" -}}
{{- else if and $caBundle (not $tls.secretName) -}}
  {{- fail "webhook.tls.caBundle: this needs webhook.tls.secretName, the Secret with the certificate" -}}
{{- end -}}
{{ include "wasdra.serviceAccount" $webhook }}
{{- if not $tls.secretName }}
{{- $certificate := include "wasdra.webhookCertificate" . | fromJson }}
{{- $caBundle = get $certificate "ca.crt" }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "wasdra.metadata" $webhook | nindent 2 }}
type: kubernetes.io/tls
data:
  {{- toYaml $certificate | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasdra.metadata" $webhook | nindent 2 }}
data:
  webhook.yaml: |
    {{- nindent 4 $config }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wasdra.metadata" $webhook | nindent 2 }}
spec:
  selector:
    {{- include "wasdra.selector" $webhook | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wasdra.metadata" $webhook | nindent 2 }}
spec:
  replicas: {{ dig "replicas" 2 $values | int64 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "wasdra.selector" $webhook | nindent 6 }}
  template:
    metadata:
      {{- /* New pods serve a new config or certificate sooner than the kubelet updates a volume. */}}
      {{- $checksum := dict "wasdra.local/checksum" (print $config $caBundle | sha256sum) }}
      {{- merge (dict "annotations" $checksum) (include "wasdra.podMetadata" $webhook | fromYaml) | toYaml | nindent 6 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      {{- include "wasdra.podSpec" . | trim | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "wasdra.selector" $webhook | nindent 14 }}
      containers:
        - name: wasdra
          {{- include "wasdra.container" (list . 65532) | nindent 10 }}
          {{- include "wasdra.resources" (list . $values.extraArgs) | nindent 10 }}
          args:
            - webhook
            - --config=/etc/wasdra/config/webhook.yaml
            - --listen=:8443
            - --tls-cert=/etc/wasdra/tls/tls.crt
            - --tls-key=/etc/wasdra/tls/tls.key
            - --cache-dir=/var/cache/wasdra/modules
            {{- with include "wasdra.verifyArgs" . | trim }}
            {{ . }}
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "wasdra.env" . | trim }}
          env:
            {{- nindent 12 . }}
          {{- end }}
          ports:
            - {name: https, containerPort: 8443}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 30
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- /* The API server may call a pod for a moment after the pod has left the Service. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            {{- include "wasdra.configMounts" . | nindent 12 }}
            - {name: tls, mountPath: /etc/wasdra/tls, readOnly: true}
            - {name: cache, mountPath: /var/cache/wasdra}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- $configVolumes := include "wasdra.configVolumes" . | fromYamlArray }}
        {{- $_ := set (first $configVolumes).configMap "name" $name }}
        {{- toYaml $configVolumes | nindent 8 }}
        - name: tls
          secret:
            secretName: {{ $tls.secretName | default $name | quote }}
        - {name: cache, emptyDir: {}}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "wasdra.clusterMetadata" $webhook | nindent 2 }}
  {{- with $values.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
webhooks:
  {{- $configs := dict "resourceclaims" "spec.?devices.?config" "resourceclaimtemplates" "spec.?spec.?devices.?config" "deviceclasses" "spec.?config" }}
  {{- range $resource, $path := $configs }}
  {{- $isClass := eq $resource "deviceclasses" }}
  - name: {{ $resource }}.wasdra.local
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $failurePolicy }}
    timeoutSeconds: 10
    clientConfig:
      service:
        name: {{ $name }}
        namespace: {{ quote $.Release.Namespace }}
        path: /validate
      {{- with $caBundle }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        resources: [{{ $resource }}]
        {{- /* The spec of a claim or a template cannot change. */}}
        operations: {{ ternary "[CREATE, UPDATE]" "[CREATE]" $isClass }}
    {{- /* The API server evaluates these itself, so no other object depends on the webhook being up. */}}
    matchConditions:
      - name: has-parameters-for-these-drivers
        expression: >-
          object.?{{ $path }}.orValue([]).exists(entry, entry.?opaque.?driver.orValue('') in {{ toJson $drivers }})
      {{- if $isClass }}
      - name: changes-parameters
        expression: >-
          oldObject == null || oldObject.?{{ $path }}.orValue([]) != object.?{{ $path }}.orValue([])
      {{- /* Helm applies the release's own classes before the webhook's new pods run. */}}
      - name: is-not-of-this-release
        expression: >-
          object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') != 'wasdra' ||
          object.metadata.?labels[?'app.kubernetes.io/instance'].orValue('') != {{ toJson $.Release.Name }}
      {{- end }}
  {{- end }}
{{- end }}
