apiVersion: apps/v1
kind: Deployment
metadata:
  name: railkeeper-operator
  namespace: {{ .Release.Namespace }}
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two operators would each run every benchmark.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "railkeeper.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "railkeeper.selector" "operator" | nindent 8 }}
    spec:
      serviceAccountName: railkeeper-operator
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.operator.nodeSelector }}
      tolerations: {{ toJson .Values.operator.tolerations }}
      containers:
        - name: operator
          {{- include "railkeeper.image" . | nindent 10 }}
          {{- $terms := list }}
          {{- range $key, $value := .Values.agent.nodeSelector }}
          {{- $terms = append $terms (printf "%s=%v" $key $value) }}
          {{- end }}
          args:
            - operator
            - --default-pools={{ .Values.defaultPools }}
            - {{ printf "--node-selector=%s" (join "," $terms) | quote }}
          env:
            - name: RAILKEEPER_WORKER_POD
              value: {{ include "railkeeper.workerPod" . | fromYaml | toJson | quote }}
            {{- include "railkeeper.fieldEnv" (dict "POD_IP" "status.podIP" "POD_NAMESPACE" "metadata.namespace") | indent 12 }}
          ports:
            - {name: workers, containerPort: 7443}
          resources: {{ toJson .Values.operator.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            {{- include "railkeeper.confined" list | nindent 12 }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: railkeeper-worker
  labels: {{- include "railkeeper.labels" . | nindent 4 }}
description: Benchmark workers never displace a job, and give way to any.
# Not below -10, where the cluster autoscaler would remove a node in the middle of its benchmark.
value: -5
preemptionPolicy: Never
