# Health checks for Argo CD. Merge them into its own ConfigMap:
#   kubectl patch configmap argocd-cm -n argocd --patch-file examples/with-argocd.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.railkeeper.dev_RailPolicy: |
    local found = {}
    for _, condition in ipairs(obj.status and obj.status.conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        found[condition.type] = condition
      end
    end
    local ready, matched = found.Ready, found.PoolsMatched
    if ready == nil then
      return {status = "Progressing", message = "waiting for the operator"}
    elseif ready.reason == "Invalid" then
      return {status = "Degraded", message = ready.message}
    elseif matched ~= nil and matched.status == "False" then
      return {status = "Degraded", message = matched.message}
    elseif ready.reason == "NodesNotReady" then
      return {status = "Progressing", message = ready.message}
    end
    -- A policy that governs no node, as for a pool that is scaled to zero, must not hold up a sync.
    return {status = "Healthy", message = ready.message}
  resource.customizations.health.railkeeper.dev_RailBenchmark: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation or status.verdict == nil then
      return {status = "Progressing", message = status.message}
    end
    return {status = status.verdict == "Passed" and "Healthy" or "Degraded", message = status.message}
