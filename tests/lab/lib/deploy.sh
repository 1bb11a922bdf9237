# shellcheck shell=bash
# Building railkeeper, and installing it in the lab as a user would.

up() {
    local compiling
    "$REPOSITORY/scripts/install-tools" build lab
    # The lab's start is mostly waiting, so the compiler takes whatever time it leaves.
    compile 9>&- &
    compiling=$!
    "$REPOSITORY/image/build" --base-only
    boot
    wait "$compiling" || die "railkeeper does not compile"
    deploy
}

compile() {
    [[ -z ${RAILKEEPER_BINARY:-} ]] || return 0
    say "compiling railkeeper"
    cd "$REPOSITORY" || exit
    exec nice cargo build --release --locked -p railkeeper --target-dir target
}

deploy() {
    local binary chart=$REPOSITORY/charts/railkeeper tag release node
    binary=$(realpath "${RAILKEEPER_BINARY:-$REPOSITORY/target/release/railkeeper}")
    tag=$(cat "$binary" "$REPOSITORY/image/build" | fingerprint)
    release=$tag-$(find "$chart" "$LAB/values.yaml" -type f -print0 | sort -z | xargs -0 cat | fingerprint)
    ln -sf "$binary" "$STATE/bin/railkeeper"

    if [[ $(cat "$STATE/release" 2>/dev/null) != "$release" ]] || ! in_lab helm status railkeeper -n railkeeper &>/dev/null; then
        rm -f "$STATE/release"
        say "loading the image into the nodes"
        load_image "$tag"
        on_every_node ln -sf "$(share_file "$binary")" /usr/local/bin/railkeeper
        say "installing the chart"
        in_lab helm upgrade --install railkeeper "$chart" --namespace railkeeper --create-namespace \
            --values "$LAB/values.yaml" --set-string image.tag="$tag" --history-max 3 --force-conflicts >/dev/null
    fi
    in_lab kubectl wait crd/railpolicies.railkeeper.dev --for=condition=Established >/dev/null
    in_lab kubectl apply --filename "$LAB/policy.yaml" >/dev/null
    wait_until 600 "railkeeper's pods" in_lab kubectl rollout status --namespace railkeeper --watch --timeout=15s \
        deployment/railkeeper-operator daemonset/railkeeper-agent
    for node in $(nodes); do
        wait_until 300 "the agent on $node" in_lab kubectl wait "railnode/$node" --for=condition=Ready --timeout=5s
        wait_until 300 "$node to show its units" scheduler_sees_units "$node"
    done
    echo "$release" >"$STATE/release"
    say "railkeeper is ready"
}

# The kubelet reports what a plugin offers only every 10 seconds.
scheduler_sees_units() {
    in_lab kubectl get "railnode/$1" "node/$1" --output=json | jq --exit-status '
        .items[1].status.allocatable as $seen | .items[0].status.resources
        | all(.api == "DRA" or ($seen[.name] // "0") == (.units | tostring))'
}

load_image() {
    local archive shared
    archive=$("$REPOSITORY/image/build" "localhost/railkeeper:$1")
    shared=$(share_file "$archive")
    on_every_node ctr --namespace k8s.io images import "$shared" >/dev/null
    rm -r "${SHARE:?}/$(dirname "${shared#/lab/}")"
}
