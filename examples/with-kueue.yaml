# A Kueue quota on GPUs and heavy units together, so that a job is admitted only when both are free.
# Label a job kueue.x-k8s.io/queue-name: training.
apiVersion: kueue.x-k8s.io/v1beta1
kind: ResourceFlavor
metadata:
  name: a100
spec:
  nodeLabels: {pool: a100}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: ClusterQueue
metadata:
  name: training
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, railkeeper.dev/heavy]
      flavors:
        - name: a100
          resources:
            - {name: cpu, nominalQuota: 1024}
            - {name: memory, nominalQuota: 8Ti}
            - {name: nvidia.com/gpu, nominalQuota: 64}
            # The pool's units in the RailPolicy's status.
            - {name: railkeeper.dev/heavy, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta1
kind: LocalQueue
metadata:
  name: training
spec:
  clusterQueue: training
