# Every node against every other, to find thin links between switches. The label names each node's switch.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: fabric
spec:
  fabric: {labels: [example.com/leaf]}
  tests:
    - {between: AllPairs}
    - {between: AllPairs, measure: Latency}
