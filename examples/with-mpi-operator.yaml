# Open MPI over UCX on four pods, each with a contention domain to itself. It needs Kubeflow's MPI operator.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: solver
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: registry.example.com/solver
              # Never pass UCX_NET_DEVICES with -x: each worker may have other rails.
              command: [mpirun, --allow-run-as-root, -np, "32", --mca, pml, ucx, /opt/solver]
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: worker
              image: registry.example.com/solver
              # sshd starts the ranks with an empty environment, so hand it the container's.
              command:
                - sh
                - -c
                - exec /usr/sbin/sshd -De -o "SetEnv $(env | grep -E '^(RAILKEEPER|UCX|NCCL)_' | tr '\n' ' ')"
              resources:
                limits:
                  railkeeper.dev/heavy: 1
              securityContext:
                capabilities: {add: [IPC_LOCK]}
