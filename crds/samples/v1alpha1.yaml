# Resources as the lab's API server stored them. Every later release must open them whole: add to them, and change none.
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata: {creationTimestamp: '2027-01-04T16:00:42Z', generation: 1, name: operations}
spec:
  gatherSeconds: 120
  nodeSelector: {}
  tests:
  - {between: Nodes, direction: OneWay, iterations: 10, measure: Latency, operation: Send, wait: Auto}
  - between: Nodes
    direction: OneWay
    iterations: 4
    measure: Bandwidth
    operation: Read
    rails: Together
    sweep: {from: 32Ki, to: 64Ki}
    wait: Auto
  - {between: Nodes, direction: BothWays, iterations: 50, measure: MessageRate, operation: FetchAdd, wait: Auto}
  - between: Nodes
    direction: OneWay
    iterations: 4
    measure: Bandwidth
    operation: Write
    placements: [FarNUMA]
    rails: Together
    wait: Auto
status:
  completionTime: '2027-01-04T16:01:14Z'
  conditions:
  - {lastTransitionTime: '2027-01-04T16:01:14Z', message: 8 of 8 rails were measured. GPU memory was not tested, observedGeneration: 1, reason: Passed, status: 'True',
    type: Complete}
  - {lastTransitionTime: '2027-01-04T16:01:14Z', message: 8 of 8 rails were measured. GPU memory was not tested, observedGeneration: 1, reason: Passed, status: 'True',
    type: Passed}
  findings:
  - cause: Placement
    message: 'node-1 rxe0:1 and rxe1:1 and rxe2:1 and rxe3:1: 39.7 Mb/s on local cores, 38.9 Mb/s on the far NUMA node (no real loss)'
    node: node-1
    rails: ['rxe0:1', 'rxe1:1', 'rxe2:1', 'rxe3:1']
    severity: Info
  - cause: Placement
    message: 'node-2 rxe0:1 and rxe1:1 and rxe2:1 and rxe3:1: 39.8 Mb/s on local cores, 39.6 Mb/s on the far NUMA node (no real loss)'
    node: node-2
    rails: ['rxe0:1', 'rxe1:1', 'rxe2:1', 'rxe3:1']
    severity: Info
  message: 8 of 8 rails were measured. GPU memory was not tested
  nodes: 2
  observedGeneration: 1
  phase: Complete
  rails:
  - {core: 1, expectedGbps: 0.0197, node: node-1, numa: 0, rail: 'rxe0:1', togetherGbps: 0.009718755207319275}
  - {core: 2, expectedGbps: 0.0197, node: node-1, numa: 0, rail: 'rxe1:1', togetherGbps: 0.009921639700990269}
  - {core: 3, expectedGbps: 0.0197, node: node-1, numa: 1, rail: 'rxe2:1', togetherGbps: 0.009897481534269817}
  - {core: 4, expectedGbps: 0.0197, node: node-1, numa: 1, rail: 'rxe3:1', togetherGbps: 0.009981648868423253}
  - {core: 1, expectedGbps: 0.0197, node: node-2, numa: 0, rail: 'rxe0:1', togetherGbps: 0.009799219869951442}
  - {core: 2, expectedGbps: 0.0197, node: node-2, numa: 0, rail: 'rxe1:1', togetherGbps: 0.009785434438007577}
  - {core: 3, expectedGbps: 0.0197, node: node-2, numa: 1, rail: 'rxe2:1', togetherGbps: 0.009850119384939437}
  - {core: 4, expectedGbps: 0.0197, node: node-2, numa: 1, rail: 'rxe3:1', togetherGbps: 0.009831182147345933}
  results:
    configMaps: [results-de2eb384-5cf7-4c7c-a3c0-53c5815de210-0]
    namespace: railkeeper
  startTime: '2027-01-04T16:00:41Z'
  verdict: Passed
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailBenchmark
metadata: {creationTimestamp: '2027-01-04T16:09:26Z', generation: 1, name: qualify-20270104-160925-2800}
spec:
  expireAfter: 168h
  gatherSeconds: 120
  nodeSelector:
    matchExpressions:
    - key: pool
      operator: In
      values: [none]
status:
  completionTime: '2027-01-04T16:09:26Z'
  conditions:
  - {lastTransitionTime: '2027-01-04T16:09:26Z', message: its nodeSelector matches no node, observedGeneration: 1, reason: Inconclusive, status: 'True', type: Complete}
  - {lastTransitionTime: '2027-01-04T16:09:26Z', message: its nodeSelector matches no node, observedGeneration: 1, reason: Inconclusive, status: 'False', type: Passed}
  findings:
  - {cause: NothingMeasured, message: its nodeSelector matches no node, severity: Inconclusive}
  message: its nodeSelector matches no node
  nodes: 0
  observedGeneration: 1
  phase: Complete
  rails: []
  results:
    configMaps: [results-8e2f4a0a-b4e7-4e8b-9c08-36ed3b9eea1d-0]
    namespace: railkeeper
  startTime: '2027-01-04T16:09:26Z'
  verdict: Inconclusive
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailNode
metadata: {creationTimestamp: '2027-01-04T15:49:39Z', generation: 49, name: node-1}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {railGbps: 0.0197, uplinkGbps: 0.0197}
  learnt: []
  measuredGbps: {'0000:43:00.0/1': 0.01964775611283138, '0000:44:00.0/1': 0.019896081475652003, '0000:83:00.0/1': 0.019911401782460866, '0000:84:00.0/1': 0.020029151990997678}
  planes: []
  policy: test
  pools:
  - {api: DevicePlugin, mode: Isolated, name: heavy}
  - {api: DevicePlugin, mode: Shared, name: light}
  qualification:
    action: Quarantine
    benchmark: test-c7vgq
    doubted: ['0000:84:00.0/1']
    faults:
    - {cause: LinkDown, rail: '0000:84:00.0/1', reason: 'node-1 rxe3:1 has failed: its port is down'}
    held: false
    inventory: 0000:43:00.0/1=0.0197 0000:44:00.0/1=0.0197 0000:83:00.0/1=0.0197 0000:84:00.0/1=failed
    message: 'node-1 rxe3:1 has failed: its port is down'
    setbacks: 1
    tainted: false
    time: '2027-01-04T16:10:45Z'
    verdict: Failed
  quarantines:
  - {cause: LinkDown, rail: '0000:84:00.0/1', reason: 'node-1 rxe3:1 has failed: its port is down'}
status:
  cautions: []
  conditions:
  - {lastTransitionTime: '2027-01-04T16:10:19Z', message: every pool is served, observedGeneration: 49, reason: Serving, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:10:49Z', message: no rail has failed, observedGeneration: 49, reason: NoFailures, status: 'True', type: RailsHealthy}
  - {lastTransitionTime: '2027-01-04T16:08:34Z', message: every pod with an RDMA device is a known holder, observedGeneration: 49, reason: AllTraced, status: 'True',
    type: HoldersTraced}
  domains:
  - id: '0000:41:00.0'
    rails: ['0000:43:00.0/1', '0000:44:00.0/1']
    reason: "2 \xD7 19.7 Mb/s behind the 19.7 Mb/s uplink of 0000:41:00.0"
    uplinkGbps: 0.0197
  - id: 0000:81:00.0
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    reason: "2 \xD7 19.7 Mb/s behind the 19.7 Mb/s uplink of 0000:81:00.0"
    uplinkGbps: 0.0197
  emptyPools: []
  holders:
  - mode: Isolated
    pod: {name: railkeeper-worker-rcf58, namespace: railkeeper}
    rails: ['0000:43:00.0/1', '0000:44:00.0/1']
    resource: railkeeper.dev/heavy
    unit: 0000:43:00.0@0000:41:00.0
  - mode: Spread
    pod: {name: railkeeper-worker-vr5lw, namespace: railkeeper}
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    resource: railkeeper.dev/probe
    unit: 0000:83:00.0@0000:81:00.0
  notOffered:
  - pool: heavy
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    reason: waits for pod railkeeper/railkeeper-worker-vr5lw, which holds 0000:83:00.0@0000:81:00.0 as railkeeper.dev/probe
  - pool: light
    rails: ['0000:84:00.0/1']
    reason: 'rxe3:1: it is quarantined: node-1 rxe3:1 has failed: its port is down'
  observedGeneration: 49
  rails:
  - {domain: '0000:41:00.0', expectedGbps: 0.0197, id: '0000:43:00.0/1', name: 'rxe0:1', numa: 0, plane: 0, pool: heavy, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:41:00.0', expectedGbps: 0.0197, id: '0000:44:00.0/1', name: 'rxe1:1', numa: 0, plane: 1, pool: heavy, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 0.0197, id: '0000:83:00.0/1', name: 'rxe2:1', numa: 1, plane: 2, pool: heavy, probed: true, state: Active, switch: '0000:81:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 0.0197, id: '0000:84:00.0/1', name: 'rxe3:1', numa: 1, plane: 3, pool: heavy, probed: true, state: Quarantined, switch: '0000:81:00.0'}
  resources:
  - api: DevicePlugin
    cards: ['0000:43:00.0']
    free: 0
    mode: Isolated
    name: railkeeper.dev/heavy
    pool: heavy
    railsPerUnit: 2
    stranded: 0
    units: 1
    variablePrefix: RAILKEEPER_HEAVY
  - api: DevicePlugin
    cards: ['0000:43:00.0', '0000:44:00.0', '0000:83:00.0']
    free: 96
    mode: Shared
    name: railkeeper.dev/light
    pool: light
    railsPerUnit: 1
    stranded: 0
    units: 96
    variablePrefix: RAILKEEPER_LIGHT
  - api: DevicePlugin
    cards: ['0000:83:00.0']
    free: 0
    mode: Spread
    name: railkeeper.dev/probe
    pool: probe
    railsPerUnit: 2
    stranded: 0
    units: 1
    variablePrefix: RAILKEEPER_PROBE
  summary: {domains: 2, failedRails: 0, free: 'heavy 0/1, light 96/96', rails: 4}
  threadsPerCore: 1
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailNode
metadata: {creationTimestamp: '2027-01-04T15:49:39Z', generation: 31, name: node-1}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {}
  measuredGbps: {'0000:43:00.0/1': 0.019838705901058056, '0000:44:00.0/1': 0.019908114000304088, '0000:83:00.0/1': 0.019911401782460866, '0000:84:00.0/1': 0.020029151990997678}
  planes: []
  policy: imported
  pools:
  - alsoRails:
    - defaultRoute: false
      deviceIDs: ['1041']
      hasVFs: false
      pciAddresses: ['0000:84:00.0']
      vendors: [1af4]
    api: DevicePlugin
    cdi: true
    libraryVariables: false
    managementNodes: true
    mode: Spread
    multus: true
    name: nic
    rails:
      defaultRoute: false
      deviceIDs: ['1041']
      hasVFs: false
      pciAddresses: ['0000:83:00.0']
      vendors: [1af4]
    resourceName: example.com/nic
status:
  cautions: []
  conditions:
  - {lastTransitionTime: '2027-01-04T16:06:30Z', message: every pool is served, observedGeneration: 31, reason: Serving, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:05:24Z', message: no rail has failed, observedGeneration: 31, reason: NoFailures, status: 'True', type: RailsHealthy}
  - {lastTransitionTime: '2027-01-04T15:49:38Z', message: every pod with an RDMA device is a known holder, observedGeneration: 31, reason: AllTraced, status: 'True',
    type: HoldersTraced}
  domains:
  - id: '0000:41:00.0'
    rails: ['0000:43:00.0/1', '0000:44:00.0/1']
    reason: "2 \xD7 1.81 Gb/s behind the 1.81 Gb/s uplink of 0000:41:00.0"
    uplinkGbps: 1.809
  - id: 0000:81:00.0
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    reason: "2 \xD7 1.81 Gb/s behind the 1.81 Gb/s uplink of 0000:81:00.0"
    uplinkGbps: 1.809
  emptyPools: []
  holders:
  - mode: Spread
    pod: {name: job, namespace: default}
    rails: ['0000:83:00.0/1']
    resource: example.com/nic
    unit: 0000:83:00.0
  notOffered: []
  observedGeneration: 31
  rails:
  - {domain: '0000:41:00.0', expectedGbps: 1.809, id: '0000:43:00.0/1', name: 'rxe0:1', numa: 0, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:41:00.0', expectedGbps: 1.809, id: '0000:44:00.0/1', name: 'rxe1:1', numa: 0, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 1.809, id: '0000:83:00.0/1', name: 'rxe2:1', numa: 1, plane: 0, pool: nic, state: Active, switch: '0000:81:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 1.809, id: '0000:84:00.0/1', name: 'rxe3:1', numa: 1, plane: 1, pool: nic, state: Active, switch: '0000:81:00.0'}
  resources:
  - api: DevicePlugin
    cards: ['0000:83:00.0', '0000:84:00.0']
    free: 1
    mode: Spread
    name: example.com/nic
    pool: nic
    railsPerUnit: 1
    stranded: 0
    units: 2
    variablePrefix: RAILKEEPER_NIC
  summary: {domains: 2, failedRails: 0, free: nic 1/2, rails: 4}
  threadsPerCore: 1
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailNode
metadata: {creationTimestamp: '2027-01-04T15:49:39Z', generation: 27, name: node-1}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {}
  measuredGbps: {'0000:43:00.0/1': 0.019838705901058056, '0000:44:00.0/1': 0.019908114000304088, '0000:83:00.0/1': 0.019911401782460866, '0000:84:00.0/1': 0.020029151990997678}
  planes: []
  policy: planes
  pools:
  - {api: DevicePlugin, mode: Isolated, name: heavy, numbered: true}
  - {api: DevicePlugin, grant: AllRails, mode: Shared, name: all, resourceName: rdma/all, slots: 8}
status:
  cautions: []
  conditions:
  - {lastTransitionTime: '2027-01-04T16:05:51Z', message: every pool is served, observedGeneration: 27, reason: Serving, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:05:24Z', message: no rail has failed, observedGeneration: 27, reason: NoFailures, status: 'True', type: RailsHealthy}
  - {lastTransitionTime: '2027-01-04T15:49:38Z', message: every pod with an RDMA device is a known holder, observedGeneration: 27, reason: AllTraced, status: 'True',
    type: HoldersTraced}
  domains:
  - id: '0000:41:00.0'
    rails: ['0000:43:00.0/1', '0000:44:00.0/1']
    reason: "2 \xD7 1.81 Gb/s behind the 1.81 Gb/s uplink of 0000:41:00.0"
    uplinkGbps: 1.809
  - id: 0000:81:00.0
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    reason: "2 \xD7 1.81 Gb/s behind the 1.81 Gb/s uplink of 0000:81:00.0"
    uplinkGbps: 1.809
  emptyPools: []
  holders:
  - mode: Isolated
    pod: {name: second, namespace: default}
    rails: ['0000:83:00.0/1', '0000:84:00.0/1']
    resource: railkeeper.dev/heavy-1
    unit: 0000:83:00.0@0000:81:00.0
  notOffered: []
  observedGeneration: 27
  rails:
  - {domain: '0000:41:00.0', expectedGbps: 1.809, id: '0000:43:00.0/1', name: 'rxe0:1', numa: 0, plane: 0, pool: heavy, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:41:00.0', expectedGbps: 1.809, id: '0000:44:00.0/1', name: 'rxe1:1', numa: 0, plane: 1, pool: heavy, state: Active, switch: '0000:41:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 1.809, id: '0000:83:00.0/1', name: 'rxe2:1', numa: 1, plane: 2, pool: heavy, state: Active, switch: '0000:81:00.0'}
  - {domain: '0000:81:00.0', expectedGbps: 1.809, id: '0000:84:00.0/1', name: 'rxe3:1', numa: 1, plane: 3, pool: heavy, state: Active, switch: '0000:81:00.0'}
  resources:
  - api: DevicePlugin
    cards: ['0000:43:00.0']
    free: 1
    mode: Isolated
    name: railkeeper.dev/heavy-0
    pool: heavy
    railsPerUnit: 2
    stranded: 0
    units: 1
    variablePrefix: RAILKEEPER_HEAVY_0
  - api: DevicePlugin
    cards: ['0000:83:00.0']
    free: 0
    mode: Isolated
    name: railkeeper.dev/heavy-1
    pool: heavy
    railsPerUnit: 2
    stranded: 0
    units: 1
    variablePrefix: RAILKEEPER_HEAVY_1
  - api: DevicePlugin
    cards: ['0000:43:00.0']
    free: 8
    mode: Shared
    name: rdma/all
    pool: all
    railsPerUnit: 4
    stranded: 0
    units: 8
    variablePrefix: RAILKEEPER_ALL
  summary: {domains: 2, failedRails: 0, free: 'heavy 1/2, all 8/8', rails: 4}
  threadsPerCore: 1
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata: {creationTimestamp: '2027-01-04T16:06:30Z', generation: 1, name: imported}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {}
  nodeSelector: {}
  pools:
  - alsoRails:
    - defaultRoute: false
      deviceIDs: ['1041']
      hasVFs: false
      pciAddresses: ['0000:84:00.0']
      vendors: [1af4]
    api: DevicePlugin
    cdi: true
    libraryVariables: false
    managementNodes: true
    mode: Spread
    multus: true
    name: nic
    rails:
      defaultRoute: false
      deviceIDs: ['1041']
      hasVFs: false
      pciAddresses: ['0000:83:00.0']
      vendors: [1af4]
    resourceName: example.com/nic
  priority: 10
status:
  conditions:
  - {lastTransitionTime: '2027-01-04T16:06:30Z', message: every node that it governs has applied it, observedGeneration: 1, reason: Applied, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:06:30Z', message: every pool selects rails on every RDMA node, observedGeneration: 1, reason: Matched, status: 'True', type: PoolsMatched}
  nodeNames: [node-1, node-2]
  nodes: 2
  observedGeneration: 1
  overriddenNodes: 0
  pools:
  - {name: nic, nodesWithoutRails: 0, units: 4}
  readyNodes: 2
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata: {creationTimestamp: '2027-01-04T16:10:26Z', generation: 1, name: test}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {railGbps: 0.0197, uplinkGbps: 0.0197}
  nodeSelector: {}
  pools:
  - {api: DevicePlugin, mode: Isolated, name: heavy}
  - {api: DevicePlugin, mode: Shared, name: light}
  priority: 10
  qualification:
    maxFailedPercent: 100
    newNodes: false
    onFailure: Quarantine
    startupTaint: railkeeper.dev/unqualified
    template:
      gatherSeconds: 120
      nodeSelector: {}
      tests:
      - {between: Nodes, direction: OneWay, measure: Bandwidth, operation: Write, rails: Solo, wait: Auto}
status:
  conditions:
  - {lastTransitionTime: '2027-01-04T16:10:25Z', message: every node that it governs has applied it, observedGeneration: 1, reason: Applied, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:10:25Z', message: every pool selects rails on every RDMA node, observedGeneration: 1, reason: Matched, status: 'True', type: PoolsMatched}
  - {lastTransitionTime: '2027-01-04T16:10:25Z', message: 'node-1, node-2 have yet to pass', observedGeneration: 1, reason: NodesPending, status: Unknown, type: Qualified}
  - {lastTransitionTime: '2027-01-04T16:10:25Z', message: onFailure is Quarantine, observedGeneration: 1, reason: Acting, status: 'True', type: Acting}
  nodeNames: [node-1, node-2]
  nodes: 2
  observedGeneration: 1
  overriddenNodes: 0
  pools:
  - {name: heavy, nodesWithoutRails: 0, units: 3}
  - {name: light, nodesWithoutRails: 0, units: 224}
  readyNodes: 2
---
apiVersion: railkeeper.dev/v1alpha1
kind: RailPolicy
metadata: {creationTimestamp: '2027-01-04T16:05:52Z', generation: 1, name: planes}
spec:
  contention: {boundary: Auto, traffic: Host}
  expect: {}
  nodeSelector: {}
  pools:
  - {api: DevicePlugin, mode: Isolated, name: heavy, numbered: true}
  - {api: DevicePlugin, grant: AllRails, mode: Shared, name: all, resourceName: rdma/all, slots: 8}
  priority: 5
status:
  conditions:
  - {lastTransitionTime: '2027-01-04T16:05:52Z', message: every node that it governs has applied it, observedGeneration: 1, reason: Applied, status: 'True', type: Ready}
  - {lastTransitionTime: '2027-01-04T16:05:52Z', message: every pool selects rails on every RDMA node, observedGeneration: 1, reason: Matched, status: 'True', type: PoolsMatched}
  nodeNames: [node-1, node-2]
  nodes: 2
  observedGeneration: 1
  overriddenNodes: 0
  pools:
  - {name: heavy, nodesWithoutRails: 0, units: 4}
  - {name: all, nodesWithoutRails: 0, units: 16}
  readyNodes: 2
