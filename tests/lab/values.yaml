image: {repository: localhost/railkeeper, pullPolicy: Never}
# A node has just one allocatable core for each rail, and a benchmark needs them all.
agent: {resources: {requests: {cpu: "0"}}}
operator: {replicas: 1, resources: {requests: {cpu: "0"}}}
