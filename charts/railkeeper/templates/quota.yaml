{{- if hasPrefix "system-" .Values.agent.priorityClassName }}
# GKE admits pods of a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: railkeeper-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.agent.priorityClassName | quote }}]}
{{- end }}
