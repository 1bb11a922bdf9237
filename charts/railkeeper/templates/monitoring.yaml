{{- $monitoring := .Values.monitoring | default dict }}
{{- $interval := $monitoring.interval | default "30s" }}
{{- if and (or $monitoring.podMonitor $monitoring.serviceMonitor) (eq (include "railkeeper.agentPort" .) "0") }}
{{- fail "monitoring.port is 0, so there is nothing for Prometheus to scrape" }}
{{- end }}
{{- if and $monitoring.podMonitor $monitoring.serviceMonitor }}
{{- fail "choose monitoring.podMonitor or monitoring.serviceMonitor: with both, every byte would count twice" }}
{{- end }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: railkeeper-agent
  {{- include "railkeeper.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "railkeeper.selector" "agent" | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ quote $interval }}}
{{- end }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  name: railkeeper-agent
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "railkeeper.labels" . | nindent 4 }}
    app.kubernetes.io/component: agent
spec:
  clusterIP: None
  selector: {{- include "railkeeper.selector" "agent" | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "railkeeper.agentPort" . }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: railkeeper-agent
  {{- include "railkeeper.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "railkeeper.selector" "agent" | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ quote $interval }}}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: railkeeper
  {{- include "railkeeper.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: railkeeper-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "railkeeper.labels" . | nindent 4 }}
    # What Grafana's sidecar looks for.
    grafana_dashboard: "1"
data:
  railkeeper.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
