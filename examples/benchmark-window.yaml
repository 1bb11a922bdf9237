# Puts and gets across windows of 64 MiB to 8 GiB. A size from which the rate falls off gets a finding.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: window
spec:
  tests:
    - {operation: Write, messageSize: 4Ki, window: {from: 64Mi, size: 8Gi}}
    - {operation: Read, messageSize: 4Ki, window: {from: 64Mi, size: 8Gi}}
