{{/* The default is here too for `helm upgrade --reuse-values`, which does not read a new chart's values. */}}
{{- define "railkeeper.agentPort" -}}
{{ dig "monitoring" "port" 19478 .Values.AsMap | int }}
{{- end }}

{{- define "railkeeper.agentPortEnv" -}}
{{- $port := include "railkeeper.agentPort" . }}
{{- if ne $port "0" }}
- {name: RAILKEEPER_PORT, value: {{ quote $port }}}
{{- include "railkeeper.fieldEnv" (dict "POD_IP" "status.podIP") }}
{{- end }}
{{- end }}

{{- define "railkeeper.agentProbes" -}}
{{- $port := include "railkeeper.agentPort" . }}
{{- if ne $port "0" }}
ports:
  - {name: metrics, containerPort: {{ $port }}}
# The first scan of a host with a thousand virtual functions is slow.
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 10
  failureThreshold: 150
# A restart takes the node's rails off the market for a moment, so a busy node is given two minutes.
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 10
{{- end }}
{{- end }}

{{- define "railkeeper.monitoringMetadata" -}}
namespace: {{ .Release.Namespace }}
labels: {{ merge (include "railkeeper.labels" . | fromYaml) (.Values.monitoring.labels | default dict) | toJson }}
{{- end }}
