# A pod that needs RDMA but little bandwidth. It shares a NIC, away from heavy jobs where it can.
apiVersion: v1
kind: Pod
metadata:
  name: light
spec:
  restartPolicy: Never
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'env | grep ^RAILKEEPER_; ls /dev/infiniband']
      resources:
        limits:
          railkeeper.dev/light: 1
