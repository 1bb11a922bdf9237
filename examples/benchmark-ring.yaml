# Every node sends to the next, on every rail at once: the bus bandwidth, and the link that limits it.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: ring
spec:
  tests:
    - {ring: true}
