# shellcheck shell=bash
# The control plane, which runs natively in the lab's namespace.

# start_api_server [OPTION...]
# shellcheck disable=SC2120 # Only a fault gives options.
start_api_server() {
    start_daemon kube-apiserver kube-apiserver "$@" \
        --etcd-servers=http://127.0.0.1:2379 \
        --bind-address="$HOST_ADDRESS" --advertise-address="$HOST_ADDRESS" \
        --service-cluster-ip-range="$SERVICE_RANGE" \
        --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key" \
        --client-ca-file="$PKI/ca.crt" --token-auth-file="$PKI/tokens.csv" \
        --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction --allow-privileged \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file="$PKI/service-accounts.key" \
        --service-account-signing-key-file="$PKI/service-accounts.key" \
        --kubelet-preferred-address-types=InternalIP --kubelet-certificate-authority="$PKI/ca.crt" \
        --kubelet-client-certificate="$PKI/kubelet-client.crt" --kubelet-client-key="$PKI/kubelet-client.key"
    wait_until 300 "the API server" in_lab kubectl get --raw /readyz
}

start_control_plane() {
    start_daemon etcd etcd --data-dir="$STATE/etcd" --unsafe-no-fsync \
        --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
        --listen-peer-urls=http://127.0.0.1:2380
    start_api_server
    # The long grace period keeps a node that is merely starved of CPU from turning NotReady.
    start_daemon kube-controller-manager kube-controller-manager \
        --kubeconfig="$PKI/controller-manager.kubeconfig" --leader-elect=false --secure-port=0 \
        --use-service-account-credentials --root-ca-file="$PKI/ca.crt" \
        --service-account-private-key-file="$PKI/service-accounts.key" --node-monitor-grace-period=2m
    start_daemon kube-scheduler kube-scheduler \
        --kubeconfig="$PKI/scheduler.kubeconfig" --leader-elect=false --secure-port=0
}

# True once the node takes pods, and those pods can reach the API server's Service.
node_ready() {
    in_lab kubectl get node "$1" --output=json | jq --exit-status \
        '.spec.taints == null and any(.status.conditions[]; .type == "Ready" and .status == "True")' &&
        on "$1" socat -u /dev/null "TCP:$API_SERVICE_ADDRESS:443,connect-timeout=2"
}

wait_for_cluster() {
    local node
    for node in $(nodes); do
        wait_until 600 "Kubernetes on $node" node_ready "$node"
    done
    wait_until 300 "the default service account" in_lab kubectl get serviceaccount default
}
