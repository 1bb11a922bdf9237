# shellcheck shell=bash
# The nodes: their emulated hardware, and how to reach them.

nodes() {
    echo "$(<"$SHARE/nodes")"
}

require_node() {
    [[ $1 == node-[1-9] && -e $STATE/pids/$1 ]] || die "there is no node '$1'; the lab has: $(nodes | xargs)"
}

# Sets DISK to the directory that nodes boot from.
build_disk() {
    local name
    name=disk-$(cat "$LAB"/{build-disk,guest/initramfs-init} "$REPOSITORY/scripts/lib/oci.sh" | fingerprint)
    DISK=$CACHE/$name
    cached "$name" build_disk_into
}

build_disk_into() {
    "$LAB/build-disk" "$1" >"$STATE/logs/build-disk.log" ||
        die "could not build the nodes' disk:"$'\n'"$(tail -n 20 "$STATE/logs/build-disk.log")"
}

create_ssh_keys() {
    ssh-keygen -q -t ed25519 -N '' -C lab -f "$STATE/ssh-key"
    ssh-keygen -q -t ed25519 -N '' -C node -f "$SHARE/ssh-host-key"
    cp "$STATE/ssh-key.pub" "$SHARE/"
    echo "* $(<"$SHARE/ssh-host-key.pub")" >"$STATE/known-hosts"
    local node
    for node in $(nodes); do
        printf 'Host %s\n  HostName %s\n' "$node" "$(node_address "$node")"
    done >"$STATE/ssh-config"
    cat >>"$STATE/ssh-config" <<CONFIG
Host *
  User root
  IdentityFile $STATE/ssh-key
  IdentitiesOnly yes
  UserKnownHostsFile $STATE/known-hosts
  ControlPath $STATE/%n.ssh
  KexAlgorithms curve25519-sha256
  BatchMode yes
  ConnectTimeout 30
  # A node that has crashed and come back resets its old connections, but only when they next speak.
  ServerAliveInterval 5
  ServerAliveCountMax 120
  LogLevel ERROR
CONFIG
}

# rail_device NODE PLANE
rail_device() {
    local bus=slot$2
    [[ ! -e $STATE/$1.flat ]] || bus=pcie.0
    echo "virtio-net-pci,id=rail$2,bus=$bus,netdev=wire$2,mac=$(rail_mac "$1" "$2"),romfile="
}

start_node() {
    local node=$1 switch plane machine
    local kernel_arguments=(
        "lab_node=$node" console=ttyS0 quiet net.ifnames=0
        # Now and then an emulated kernel crashes as it boots. It then starts again.
        panic=1
        # A guest that is starved of CPU must not conclude that its clocks are broken.
        tsc=reliable no_timer_check nowatchdog
        # Each of these costs more under emulation than it is worth here.
        mitigations=off init_on_alloc=0 numa_balancing=disable apparmor=0 audit=0 cryptomgr.notests
    )
    # Emulated vector and fast-string instructions are slower than the code that they replace, so
    # the CPU is one that has few of them.
    machine=(-accel 'tcg,thread=multi' -cpu Nehalem)
    [[ ${LAB_KVM:-0} != 1 ]] || machine=(-accel kvm -cpu host)
    machine+=(
        -name "$node" -machine q35 -nodefaults -display none -serial stdio
        -smp '6,sockets=2,cores=3' -m 3G
        -global ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off
        -qmp "unix:$STATE/$node.qmp,server=on,wait=off"
        -kernel "$DISK/vmlinuz" -initrd "$DISK/initramfs"
        -append "${kernel_arguments[*]}"
        -drive "file=$DISK/disk,format=raw,if=none,id=disk,snapshot=on"
        -device 'virtio-blk-pci,drive=disk,bus=pcie.0,num-queues=1'
        -device 'virtio-rng-pci,bus=pcie.0'
        -fsdev "local,id=lab,path=$SHARE,security_model=none,readonly=on"
        -device 'virtio-9p-pci,fsdev=lab,mount_tag=lab,bus=pcie.0'
        -fsdev "local,id=kubernetes,path=$(dirname "$(command -v kubelet)"),security_model=none,readonly=on"
        -device 'virtio-9p-pci,fsdev=kubernetes,mount_tag=kubernetes,bus=pcie.0'
        -netdev "tap,id=management,ifname=$node,script=no,downscript=no"
        -device "virtio-net-pci,netdev=management,bus=pcie.0,mac=$(node_mac "$node"),romfile="
    )
    for switch in "${SWITCHES[@]}"; do
        machine+=(
            -object "memory-backend-ram,id=memory$switch,size=1536M"
            -numa "node,nodeid=$switch,cpus=$((switch * 3))-$((switch * 3 + 2)),memdev=memory$switch"
            -device "pxb-pcie,id=complex$switch,bus=pcie.0,bus_nr=$((64 * (switch + 1))),numa_node=$switch"
            -device "pcie-root-port,id=port$switch,bus=complex$switch,chassis=$((switch + 1))"
            -device "x3130-upstream,id=switch$switch,bus=port$switch"
        )
    done
    for plane in "${PLANES[@]}"; do
        machine+=(
            -device "xio3130-downstream,id=slot$plane,bus=switch$(switch_of_plane "$plane"),chassis=$((plane + 10))"
            -netdev "tap,id=wire$plane,ifname=$(rail_link "$node" "$plane" tap),script=no,downscript=no"
            -device "$(rail_device "$node" "$plane")"
        )
    done
    start_daemon "$node" qemu-system-x86_64 "${machine[@]}"
}

# Waits for the node to boot, and keeps a connection open: a new one costs a second of emulated
# cryptography.
connect_node() {
    stop_daemon "ssh-$1"
    rm -f "$STATE/$1.ssh"
    wait_until 600 "$1 to boot" node_settled "$1"
    daemon_runs "$1" || die "$1 stopped:"$'\n'"$(tail -n 20 "$STATE/logs/$1.log")"
    start_daemon "ssh-$1" ssh -F "$STATE/ssh-config" -M -N "$1"
    wait_until 120 "a connection to $1" test -S "$STATE/$1.ssh"
}

node_settled() {
    ! daemon_runs "$1" || in_lab socat -u /dev/null "TCP:$(node_address "$1"):22,connect-timeout=2"
}

# exec_on NODE COMMAND...
exec_on() {
    local node=$1
    shift
    exec nsenter --net="/run/netns/$NAMESPACE" ssh -F "$STATE/ssh-config" -T "$node" -- "${@@Q}"
}

on() (
    exec_on "$@"
)

# on_every_node COMMAND...
on_every_node() {
    local node pid pids=() status=0
    for node in $(nodes); do
        on "$node" "$@" </dev/null &
        pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid" || status=$?; done
    return "$status"
}

# qmp NODE COMMAND [ARGUMENTS_JSON]
qmp() (
    coproc socat - "UNIX-CONNECT:$STATE/$1.qmp"
    printf '{"execute": "qmp_capabilities"} {"execute": "%s", "arguments": %s, "id": "lab"}\n' \
        "$2" "${3:-"{}"}" >&"${COPROC[1]}"
    while read -r -t 60 -u "${COPROC[0]}" reply; do
        [[ $reply == *'"id": "lab"'* ]] || continue
        [[ $reply == *'"return"'* ]] || die "QEMU refused $2 on $1: $reply"
        exit 0
    done
    die "QEMU did not answer $2 on $1"
)

# Shares a file with every node, and prints its path there. Guests cache the share, so each
# version gets a path of its own.
share_file() {
    [[ -f $1 ]] || die "$1 is not a file"
    local incoming path
    incoming=$(mktemp "$SHARE/files/.XXXXXX")
    cp --preserve=mode "$1" "$incoming"
    path=files/$(fingerprint <"$incoming")/${1##*/}
    mkdir -p "$SHARE/${path%/*}"
    [[ -e $SHARE/$path ]] || mv "$incoming" "$SHARE/$path"
    rm -f "$incoming"
    echo "/lab/$path"
}
