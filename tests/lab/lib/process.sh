# shellcheck shell=bash
# The lab's daemons on the host, each known by a pid file.

# Tells a process from a later one that reuses its pid. Fails for one that has ended.
start_time() {
    local stat fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

# start_daemon NAME COMMAND...
# It gets a session of its own and none of our descriptors, so it outlives the terminal and holds
# no caller's lock or pipe.
start_daemon() {
    local name=$1 pid descriptor
    shift
    rm -f "$STATE/pids/$name"
    (
        pid=$BASHPID
        echo "$pid $(start_time "$pid")" >"$STATE/pids/$name"
        for descriptor in "/proc/$pid/fd"/*; do
            descriptor=${descriptor##*/}
            ((descriptor <= 2)) || exec {descriptor}>&-
        done
        cd /
        exec setsid nsenter --net="/run/netns/$NAMESPACE" "$@"
    ) </dev/null >>"$STATE/logs/$name.log" 2>&1 &
    disown
    until [[ -s $STATE/pids/$name ]]; do sleep 0.02; done
}

daemon_runs() {
    local pid started
    { read -r pid started <"$STATE/pids/$1"; } 2>/dev/null && [[ $(start_time "$pid") == "$started" ]]
}

# No daemon has state worth a graceful exit.
stop_daemon() {
    local pid
    while daemon_runs "$1"; do
        read -r pid _ <"$STATE/pids/$1"
        kill -KILL -- "-$pid" "$pid" 2>/dev/null || true
        sleep 0.05
    done
    rm -f "$STATE/pids/$1"
}

# stop_daemons [PREFIX]
stop_daemons() {
    local file
    for file in "$STATE/pids/${1:-}"*; do
        stop_daemon "${file##*/}"
    done
}

# Ends a process and its descendants.
stop_tree() {
    local child children
    children=$(cat "/proc/$1"/task/*/children 2>/dev/null) || true
    kill "$1" 2>/dev/null || true
    for child in $children; do stop_tree "$child"; done
}
