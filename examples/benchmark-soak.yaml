# Every rail at once, both ways, for a day. A rail whose rate falls by half is reported with when and how far.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: soak
spec:
  tests:
    - {rails: Together, direction: BothWays, duration: 24h}
