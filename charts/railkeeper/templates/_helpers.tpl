{{- define "railkeeper.selector" -}}
app.kubernetes.io/name: railkeeper
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "railkeeper.labels" -}}
app.kubernetes.io/name: railkeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "railkeeper.image" -}}
{{- $name := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) -}}
image: {{ list $name .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What no container of ours may do. It takes the capabilities to add. */}}
{{- define "railkeeper.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
seccompProfile: {type: RuntimeDefault}
capabilities: {drop: [ALL], add: {{ toJson . }}}
{{- end }}

{{- define "railkeeper.fieldEnv" -}}
{{- range $name, $path := . }}
- name: {{ $name }}
  valueFrom: {fieldRef: {fieldPath: {{ $path }}}}
{{- end }}
{{- end }}

{{- define "railkeeper.logEnv" -}}
- {name: RAILKEEPER_LOG_FORMAT, value: {{ (.Values.logs).format | default "text" }}}
- {name: RAILKEEPER_LOG_LEVEL, value: {{ (.Values.logs).level | default "info" }}}
{{- end }}

{{/* The operator adds the node, the resources, the arguments and a token to this. */}}
{{- define "railkeeper.workerPod" -}}
serviceAccountName: railkeeper-worker
automountServiceAccountToken: false
enableServiceLinks: false
priorityClassName: railkeeper-worker
# RoCE takes its addresses from the NIC's own network interface.
hostNetwork: true
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
tolerations: {{ toJson .Values.worker.tolerations }}
containers:
  - name: worker
    {{- include "railkeeper.image" . | nindent 4 }}
    env: {{- include "railkeeper.logEnv" . | nindent 6 }}
    securityContext:
      # IPC_LOCK lifts the memlock limit, and is effective only for root.
      runAsUser: 0
      {{- include "railkeeper.confined" (list "IPC_LOCK") | nindent 6 }}
{{- end }}

{{/* Every node may have a taint that only the operator, or the clean-up, would remove. */}}
{{- define "railkeeper.operatorTolerations" -}}
{{- $all := .Values.operator.tolerations | default list }}
{{- range list "railkeeper.dev/failed" "railkeeper.dev/unqualified" }}
{{- $all = append $all (dict "key" . "operator" "Exists") }}
{{- end }}
{{- toJson $all }}
{{- end }}
