# shellcheck shell=bash
# Booting and stopping the lab as a whole.

# Two boots, or a boot and a stop, must not interleave.
take_lock() {
    exec 9>"$STATE.lock"
    flock --nonblock 9 && return
    say "waiting for another lab command to finish"
    flock 9
}

require_lab() {
    [[ -e $STATE/booted ]] || die "the lab is not running; start it with: tests/lab/lab up"
}

# The API server is left out, because stopping it is a fault that tests make.
lab_is_whole() {
    local daemon
    [[ -e $STATE/booted && -e /run/netns/$NAMESPACE ]] || return 1
    for daemon in etcd kube-controller-manager kube-scheduler $(nodes); do
        daemon_runs "$daemon" || return 1
    done
}

# Keeps the logs, which explain a failed boot.
tear_down() {
    rm -f "$STATE/booted"
    stop_daemons
    delete_network
    [[ ! -d $STATE ]] || find "$STATE" -mindepth 1 -maxdepth 1 ! -name logs -exec rm -rf {} +
}

# Runs on exit from `boot` and `up`. A lab that finished booting stays.
clean_up() {
    local job
    trap '' INT TERM HUP
    for job in $(jobs -p); do stop_tree "$job"; done
    [[ -e $STATE/booted ]] && return
    tear_down
    say "the boot did not finish, so the lab is stopped; logs are in $STATE/logs"
}

prepare() {
    [[ ${LAB_NODES:-2} == [1-9] ]] || die "LAB_NODES must be from 1 to 9, not '$LAB_NODES'"
    [[ ${LAB_KVM:-0} != 1 || -w /dev/kvm ]] || die "LAB_KVM=1 needs /dev/kvm"
    take_lock
    trap clean_up EXIT
    trap 'exit 130' INT
    trap 'exit 143' TERM HUP
}

boot() {
    local node
    "$REPOSITORY/scripts/install-tools" lab
    if lab_is_whole && [[ -z ${LAB_NODES:-} || $LAB_NODES == "$(nodes | wc -l)" ]]; then
        daemon_runs kube-apiserver || start_api_server
        say "the lab is running"
        return
    fi

    tear_down
    rm -rf "$STATE"
    mkdir -m 700 "$STATE"
    mkdir -p "$STATE"/{bin,logs,pids,faults} "$SHARE/files"
    seq --format=node-%g "${LAB_NODES:-2}" >"$SHARE/nodes"
    cp -r "$LAB/guest" "$SHARE/"
    cp "$LAB/lib/layout.sh" "$SHARE/"
    build_disk
    create_network
    create_ssh_keys
    create_credentials

    say "booting $(nodes | xargs)"
    for node in $(nodes); do start_node "$node"; done
    start_control_plane
    say "the API server is ready"
    for node in $(nodes); do connect_node "$node"; done
    say "the nodes have booted"
    wait_for_cluster
    touch "$STATE/booted"
    say "the cluster is ready"
}
