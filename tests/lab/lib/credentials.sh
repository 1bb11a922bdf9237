# shellcheck shell=bash
# The cluster's certificates, tokens and kubeconfigs, made afresh for each boot.

PKI=$STATE/pki

# Elliptic curves, because RSA is slow under emulation.
new_key() {
    openssl ecparam -name prime256v1 -genkey -noout -out "$1"
}

# issue_certificate PATH_WITHOUT_SUFFIX SUBJECT EXTENSION
issue_certificate() {
    new_key "$1.key"
    openssl req -x509 -days 365 -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -key "$1.key" -out "$1.crt" \
        -subj "$2" -addext basicConstraints=CA:FALSE -addext "$3"
}

# issue_kubeconfig PATH USER [GROUP]
issue_kubeconfig() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,$2,$2${3:+,$3}" >>"$PKI/tokens.csv"
    cat >"$1" <<CONFIG
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
users: [{name: lab, user: {token: "$token"}}]
clusters:
  - name: lab
    cluster:
      server: https://$HOST_ADDRESS:6443
      certificate-authority-data: $(base64 -w0 "$PKI/ca.crt")
CONFIG
    chmod 600 "$1"
}

create_credentials() {
    local node
    mkdir "$PKI"
    new_key "$PKI/ca.key"
    openssl req -x509 -days 365 -key "$PKI/ca.key" -out "$PKI/ca.crt" -subj /CN=railkeeper-lab
    new_key "$PKI/service-accounts.key"
    issue_certificate "$PKI/apiserver" /CN=kube-apiserver \
        "subjectAltName=IP:$HOST_ADDRESS,IP:$API_SERVICE_ADDRESS,DNS:kubernetes.default.svc"
    issue_certificate "$PKI/kubelet-client" /O=system:masters/CN=kube-apiserver extendedKeyUsage=clientAuth

    issue_kubeconfig "$KUBECONFIG" admin system:masters
    issue_kubeconfig "$PKI/controller-manager.kubeconfig" system:kube-controller-manager
    issue_kubeconfig "$PKI/scheduler.kubeconfig" system:kube-scheduler
    issue_kubeconfig "$SHARE/kube-proxy.kubeconfig" system:kube-proxy
    cp "$PKI/ca.crt" "$SHARE/"
    for node in $(nodes); do
        issue_kubeconfig "$SHARE/$node.kubeconfig" "system:node:$node" system:nodes
        issue_certificate "$SHARE/$node" "/CN=$node" "subjectAltName=IP:$(node_address "$node")"
    done
}
