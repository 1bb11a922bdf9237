# Pods with one GPU each. A device plugin cannot know which GPU a pod gets, so each pod gets every compute
# rail, and NCCL picks the one that is nearest to its GPU.
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata:
  name: single-gpu
spec:
  nodeSelector: {matchLabels: {pool: single-gpu}}
  priority: 10
  pools:
    - {name: nearest, mode: Shared, grant: AllRails, slots: 8}
---
apiVersion: v1
kind: Service
metadata:
  name: single-gpu
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: single-gpu}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: single-gpu
spec:
  completionMode: Indexed
  completions: 16
  parallelism: 16
  template:
    spec:
      restartPolicy: Never
      subdomain: single-gpu
      containers:
        - name: trainer
          image: registry.example.com/trainer
          command:
            - sh
            - -c
            - >-
              exec torchrun --nnodes=16 --nproc-per-node=1 --node-rank=$JOB_COMPLETION_INDEX
              --master-addr=single-gpu-0.single-gpu --master-port=29500 train.py
          resources:
            limits:
              nvidia.com/gpu: 1
              railkeeper.dev/nearest: 1
          securityContext:
            capabilities: {add: [IPC_LOCK]}
