# A pod that gets a whole contention domain: no other heavy job shares its PCIe link.
apiVersion: v1
kind: Pod
metadata:
  name: heavy
spec:
  restartPolicy: Never
  containers:
    - name: job
      image: debian:trixie-slim
      command: [sh, -c, 'env | grep ^RAILKEEPER_; ls /dev/infiniband']
      resources:
        limits:
          railkeeper.dev/heavy: 1
