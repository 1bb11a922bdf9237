# shellcheck shell=bash
# Faults, made outside the product's sight where that is possible. Each notes how to undo it.

fault_usage() {
    cat >&2 <<'USAGE'
Usage: tests/lab/lab fault FAULT...      RAIL is 0 to 3. `off` clears a fault that takes a value.

  link-down | link-up NODE RAIL          pull the cable, or put it back
  unplug | plug NODE RAIL                take the NIC out of its slot, or put it back
  driver-unload | driver-load NODE RAIL  remove or add the RDMA device
  speed NODE RAIL MBIT|off               what the port reports, not what it carries
  mtu NODE RAIL BYTES|off                the NIC's MTU
  slow NODE RAIL MBIT|off                what one rail carries, each way
  unstable NODE RAIL on|off              swing it between 10% and 100%, every 2 s, for up to an hour
  loss NODE RAIL PERCENT|off             drop some of what it sends
  uplinks MBIT|unshaped|off              what every switch's uplink carries
  join on|off                            connect the planes, so that a node's own NICs reach each other
  thin-uplink NODE,... MBIT|off          put the nodes on a switch of their own, which all planes leave by one link
  flat NODE on|off                       replace the node with one whose NICs are on the root bus
  kubelet-stop | kubelet-start | kubelet-restart NODE
  kubelet-policy NODE CPU TOPOLOGY       such as `none none`; the default is `static single-numa-node`
  containerd-restart NODE                kill it, and start it again
  reboot NODE                            at once, keeping the disk
  api-stop | api-start
  no-dra on|off                          restart the API server without resource.k8s.io
  clear                                  undo them all
USAGE
    exit 2
}

# undo_with FAULT...
undo_with() {
    echo "$*" >"$STATE/faults/$(tr ' ' _ <<<"$*")"
}

clear_faults() {
    local file words
    while read -r file; do
        read -ra words <"$file"
        fault "${words[@]}" </dev/null
    done < <(find "$STATE/faults" -type f -printf '%T@ %p\n' | sort -rn | cut -d' ' -f2)
}

fault() {
    case ${1:-}:$# in
    link-down:3 | link-up:3 | unplug:3 | plug:3 | driver-unload:3 | driver-load:3 | \
        speed:4 | mtu:4 | slow:4 | unstable:4 | loss:4)
        require_node "$2"
        [[ $3 == [0-3] && ${4:-off} =~ ^(on|off|[0-9.]+)$ ]] || fault_usage
        rail_fault "$@"
        ;;
    kubelet-stop:2 | kubelet-start:2 | kubelet-restart:2 | kubelet-policy:4 | containerd-restart:2 | reboot:2 | flat:3)
        require_node "$2"
        node_fault "$@"
        ;;
    thin-uplink:3) thin_uplink "${@:2}" ;;
    uplinks:2 | join:2 | no-dra:2 | api-stop:1 | api-start:1) lab_fault "$@" ;;
    clear:1) clear_faults ;;
    *) fault_usage ;;
    esac
    # If this was the repair of a fault, there is nothing left to undo.
    rm -f "$STATE/faults/$(tr ' ' _ <<<"$*")"
}

rail_fault() {
    local node=$2 plane=$3 value=${4:-off} netdev=rail$3 cable
    cable=$(rail_link "$node" "$plane" "")
    [[ $value == off ]] || undo_with "$1" "$node" "$plane" off
    case $1 in
    link-down)
        undo_with link-up "$node" "$plane"
        qmp "$node" set_link "{\"name\": \"$netdev\", \"up\": false}"
        ;;
    link-up) qmp "$node" set_link "{\"name\": \"$netdev\", \"up\": true}" ;;
    unplug)
        undo_with plug "$node" "$plane"
        qmp "$node" device_del "{\"id\": \"$netdev\"}"
        wait_until 120 "$netdev to go" on "$node" test ! -e "/sys/class/net/$netdev"
        ;;
    plug)
        # The slot stays taken for a moment after the guest has let go of the NIC.
        wait_until 60 "$netdev's slot" qmp "$node" device_add "$(jq -cR \
            '"driver=" + . | split(",") | map(split("=") | {(.[0]): .[1]}) | add' <<<"$(rail_device "$node" "$plane")")"
        wait_until 120 "$netdev to appear" on "$node" /lab/guest/attach-rails "$plane"
        ;;
    driver-unload)
        undo_with driver-load "$node" "$plane"
        on "$node" rdma link delete "rxe$plane"
        ;;
    driver-load) on "$node" /lab/guest/attach-rails "$plane" ;;
    # Soft-RoCE takes an unknown speed for 1000 Mb/s.
    speed) on "$node" ethtool -s "$netdev" speed "${value/off/1000}" duplex full ;;
    mtu) on "$node" ip link set "$netdev" mtu "${value/off/9000}" ;;
    slow) shape_cable "$cable" "$value" ;;
    unstable)
        stop_daemon "swing-$cable"
        shape_cable "$cable" off
        [[ $value == off ]] || start_daemon "swing-$cable" bash -c "$(declare -f shape shape_cable swing)
            in_lab() { \"\$@\"; }; swing $cable $UPLINK_MBIT"
        ;;
    loss)
        in_lab nft -f - <<<"add table bridge loss-$cable; delete table bridge loss-$cable"
        [[ $value == off ]] || in_lab nft -f - <<RULES
table bridge loss-$cable {
    chain lose {
        type filter hook prerouting priority 0
        iifname "${cable}far" numgen random mod 10000 <= $(jq -n "$value * 100 - 1 | round") drop
    }
}
RULES
        ;;
    esac
}

# shape_cable CABLE MBIT|off
shape_cable() {
    shape "${1}near" "$2"
    shape "${1}far" "$2"
}

# swing CABLE MBIT
swing() {
    for _ in {1..900}; do
        shape_cable "$1" "$(($2 / 10))"
        sleep 2
        shape_cable "$1" "$(($2 * 2))"
        sleep 2
    done
}

node_fault() {
    local node=$2 kubernetes=/lab/guest/kubernetes
    case $1 in
    kubelet-stop)
        undo_with kubelet-start "$node"
        on "$node" $kubernetes stop-kubelet
        ;;
    kubelet-start | kubelet-restart | kubelet-policy)
        [[ $1 != kubelet-policy ]] || undo_with kubelet-policy "$node" static single-numa-node
        on "$node" $kubernetes stop-kubelet
        on "$node" $kubernetes start-kubelet "${@:3}"
        wait_until 300 "the kubelet on $node" in_lab socat -u /dev/null "TCP:$(node_address "$node"):10250"
        ;;
    containerd-restart)
        # shellcheck disable=SC2016 # The node's shell expands it.
        on "$node" sh -c 'kill -KILL "$(cat /run/containerd.pid)" && flock /run/containerd.lock rm /run/containerd/containerd.sock'
        on "$node" $kubernetes start
        ;;
    reboot)
        on "$node" sync
        qmp "$node" system_reset
        connect_node "$node"
        wait_until 600 "Kubernetes on $node" node_ready "$node"
        ;;
    flat)
        undo_with flat "$node" off
        stop_daemon "$node"
        rm -f "$STATE/$node.flat" "$STATE/release"
        [[ $3 == off ]] || touch "$STATE/$node.flat"
        in_lab kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$node" --force &>/dev/null
        in_lab kubectl delete "node/$node" "railnode/$node" --ignore-not-found >/dev/null
        build_disk
        start_node "$node"
        connect_node "$node"
        wait_until 600 "Kubernetes on $node" node_ready "$node"
        deploy
        ;;
    esac
}

lab_fault() {
    local node plane enabled
    case $1:${2:-} in
    uplinks:off) shape_uplinks "$UPLINK_MBIT" ;;
    uplinks:unshaped | uplinks:[0-9]*)
        undo_with uplinks off
        shape_uplinks "${2/unshaped/off}"
        ;;
    join:on | join:off)
        undo_with join off
        for node in $(nodes); do
            for plane in "${PLANES[@]}"; do
                echo "link set $(rail_link "$node" "$plane" far) master plane$([[ $2 == on ]] && echo 0 || echo "$plane")"
            done
        done | in_lab ip -batch -
        ;;
    no-dra:on | no-dra:off)
        undo_with no-dra off
        stop_daemon kube-apiserver
        [[ $2 == on ]] && enabled=false || enabled=true
        start_api_server --runtime-config="resource.k8s.io/v1=$enabled" --feature-gates="DynamicResourceAllocation=$enabled"
        ;;
    api-stop:)
        undo_with api-start
        stop_daemon kube-apiserver
        ;;
    api-start:) daemon_runs kube-apiserver || start_api_server ;;
    *) fault_usage ;;
    esac
}
