# A drill, in which the receiver stops answering on one rail. Then a minute in which to pull a cable.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: failover
spec:
  tests:
    - {failover: {drill: true}}
    - {failover: {}, duration: 60s}
