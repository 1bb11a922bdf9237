# A PyTorch job on four whole nodes, each with eight GPUs and all its rails. NCCL_IB_HCA is set for it.
apiVersion: v1
kind: Service
metadata:
  name: training
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {batch.kubernetes.io/job-name: training}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      subdomain: training
      # InfiniBand needs nothing more. For RoCE, add hostNetwork and dnsPolicy: ClusterFirstWithHostNet.
      containers:
        - name: trainer
          image: registry.example.com/trainer
          command:
            - sh
            - -c
            - >-
              exec torchrun --nnodes=4 --nproc-per-node=8 --node-rank=$JOB_COMPLETION_INDEX
              --master-addr=training-0.training --master-port=29500 train.py
          resources:
            limits:
              nvidia.com/gpu: 8
              # As many as `railkeeper nodes` shows for one node.
              railkeeper.dev/heavy: 8
          securityContext:
            capabilities: {add: [IPC_LOCK]}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
