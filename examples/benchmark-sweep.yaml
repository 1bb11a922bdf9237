# Read bandwidth at every size, on DSCP 40. A size that is slower than a smaller one
# gets a finding.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: sweep
spec:
  tests:
    - {operation: Read, sweep: {from: 256, to: 8Mi}, trafficClass: 160}
