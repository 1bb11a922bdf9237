# Qualifies every RDMA node: each idle rail alone, then rails together, against the rate that the hardware
# should reach. Then:
#   kubectl wait railbenchmark/qualify --for=condition=Complete --timeout=10m
#   railkeeper report qualify
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: qualify
spec: {}
