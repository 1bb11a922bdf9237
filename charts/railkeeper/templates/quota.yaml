{{- range $part := list "agent" "operator" }}
{{- $class := (get $.Values $part).priorityClassName | default "" }}
{{- if hasPrefix "system-" $class }}
---
# GKE admits pods of a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: railkeeper-{{ $part }}
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "railkeeper.labels" $ | nindent 4 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ $class | quote }}]}
{{- end }}
{{- end }}
