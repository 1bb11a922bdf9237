# What pinning is worth on these nodes, and whether fewer polling threads are steadier.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: placement
spec:
  tests:
    - {placements: [FarNUMA, SharedCore]}
    - {threads: [1, 2, 4], rails: Solo, duration: 5s}
