# Latency from empty messages to 4 KiB, and the rates of small writes and of atomics.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: latency
spec:
  tests:
    - {operation: Send, measure: Latency, sweep: {to: 4Ki}}
    - {operation: Write, measure: MessageRate}
    - {operation: FetchAdd, measure: MessageRate}
