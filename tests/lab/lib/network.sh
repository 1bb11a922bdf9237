# shellcheck shell=bash
# The lab's network namespace, which has no uplink. A rail's traffic crosses it like this:
#
#   guest - tap - (its switch's uplink) - cable - the plane's bridge - cable - tap - guest
#
# A cable is a veth pair, so that one rail can be slowed in both directions.

in_lab() {
    nsenter --net="/run/netns/$NAMESPACE" "$@"
}

# rail_link NODE PLANE tap|nic|near|far
rail_link() { echo "$1-r$2-$3"; }
uplink() { echo "$1-up$2"; }

describe_links() {
    local node plane switch rail
    echo "link set lo up"
    echo "link add management up type bridge"
    echo "address add $HOST_ADDRESS/24 dev management"
    for plane in "${PLANES[@]}"; do
        echo "link add plane$plane up type bridge"
    done
    for node in $(nodes); do
        echo "tuntap add $node mode tap"
        echo "link set $node up master management"
        echo "route add $(pod_subnet "$node") via $(node_address "$node")"
        for switch in "${SWITCHES[@]}"; do
            echo "link add $(uplink "$node" "$switch") up mtu 9000 txqueuelen 10000 type ifb"
        done
        for plane in "${PLANES[@]}"; do
            rail=$(rail_link "$node" "$plane" "")
            echo "link add ${rail}nic up type bridge"
            echo "tuntap add ${rail}tap mode tap"
            echo "link add ${rail}near mtu 9000 type veth peer name ${rail}far mtu 9000"
            # A starved guest reads its tap late, and RoCE takes loss badly.
            echo "link set ${rail}tap up mtu 9000 txqueuelen 10000 master ${rail}nic"
            echo "link set ${rail}near up master ${rail}nic"
            echo "link set ${rail}far up master plane$plane"
        done
    done
}

# shape LINK MBIT|off
shape() {
    if [[ $2 == off ]]; then
        in_lab tc qdisc replace dev "$1" root pfifo limit 10000
    else
        # A burst of one frame keeps short measurements close to the long-run rate.
        in_lab tc qdisc replace dev "$1" root tbf rate "$2mbit" burst 9100 limit 32m
    fi
}

# shape_uplinks MBIT|off
shape_uplinks() {
    local node switch
    for node in $(nodes); do
        for switch in "${SWITCHES[@]}"; do
            shape "$(uplink "$node" "$switch")" "$1"
        done
    done
}

create_network() {
    local node plane tap
    ip netns add "$NAMESPACE"
    describe_links | in_lab ip -batch -
    for node in $(nodes); do
        for plane in "${PLANES[@]}"; do
            tap=$(rail_link "$node" "$plane" tap)
            echo "qdisc add dev $tap ingress"
            echo "filter add dev $tap ingress protocol all u32 match u32 0 0" \
                "action mirred egress redirect dev $(uplink "$node" "$(switch_of_plane "$plane")")"
        done
    done | in_lab tc -batch -
    shape_uplinks "$UPLINK_MBIT"
}

# thin_uplink NODE,... MBIT|off
thin_uplink() {
    local node other plane link way
    [[ $1 =~ ^node-[1-9](,node-[1-9])*$ && $2 =~ ^(off|[0-9.]+)$ ]] || fault_usage
    undo_with thin-uplink "$1" off
    for way in 0 1; do
        in_lab ip link show "thin$way" &>/dev/null || in_lab ip link add "thin$way" up mtu 9000 txqueuelen 10000 type ifb
        shape "thin$way" "$2"
    done
    for node in $(nodes); do
        [[ ,$1, == *,$node,* ]] && way=1 || way=0
        for plane in "${PLANES[@]}"; do
            link=$(rail_link "$node" "$plane" far)
            echo "qdisc replace dev $link ingress"
            echo "filter delete dev $link ingress"
            for other in $(nodes); do
                [[ $2 != off && $([[ ,$1, == *,$other,* ]] && echo 1 || echo 0) != "$way" ]] || continue
                echo "filter add dev $link ingress protocol ip u32 match ip dst $(rail_address "$other" "$plane")" \
                    "action mirred egress redirect dev thin$way"
            done
        done
    done | in_lab tc -batch -
}

delete_network() {
    [[ ! -e /run/netns/$NAMESPACE ]] || ip netns delete "$NAMESPACE"
}
