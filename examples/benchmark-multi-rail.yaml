# Ranks the six policies, whole and striped, one way and both ways. One worker takes all of a node's rails,
# which a kubelet with the single-numa-node policy allows only through a DRA pool.
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata:
  name: multi-rail
spec:
  tests:
    - multiRail: {sizes: [4Ki, 32Ki, 256Ki], senders: 4}
    - multiRail: {sizes: [4Ki, 32Ki, 256Ki], senders: 4}
      direction: BothWays
