# shellcheck shell=bash
# Writes OCI image archives with tar and jq, so that no container engine is needed.

# oci_layer DIRECTORY [TAR_OPTION...]
# Prints the directory as a layer whose digest does not depend on when it was made.
oci_layer() {
    tar --create --directory "$1" --sort=name --mtime=@0 --numeric-owner "${@:2}" .
}

# oci_blob LAYOUT MEDIA_TYPE
# Stores standard input in the layout, and prints its descriptor.
oci_blob() {
    local incoming=$1/incoming digest
    cat >"$incoming"
    digest=$(sha256sum <"$incoming" | cut -d' ' -f1)
    jq -cn --arg type "application/vnd.oci.image.$2" --arg digest "sha256:$digest" \
        --argjson size "$(stat -c%s "$incoming")" '{mediaType: $type, digest: $digest, size: $size}'
    mv "$incoming" "$1/blobs/sha256/$digest"
}

# oci_archive OUTPUT NAME:TAG CONFIG_JSON LAYER...
# Layers stay uncompressed: an emulated CPU inflates slowly, and skopeo compresses when it pushes.
oci_archive() {
    local output=$1 name=$2 settings=$3 layout layer layers config
    shift 3
    layout=$(mktemp -d "$output.XXXXXX")
    mkdir -p "$layout/blobs/sha256"
    layers=$(for layer; do oci_blob "$layout" layer.v1.tar <"$layer"; done | jq -cs .)
    config=$(jq -cn --argjson settings "$settings" --argjson layers "$layers" \
        --arg architecture "$(dpkg --print-architecture)" \
        '{architecture: $architecture, os: "linux", config: $settings,
          rootfs: {type: "layers", diff_ids: [$layers[].digest]}}' |
        oci_blob "$layout" config.v1+json)
    jq -cn --argjson config "$config" --argjson layers "$layers" \
        '{schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json",
          config: $config, layers: $layers}' |
        oci_blob "$layout" manifest.v1+json |
        jq -c --arg name "$name" '{schemaVersion: 2, manifests: [. + {annotations: {
            "io.containerd.image.name": $name,
            "org.opencontainers.image.ref.name": ($name | split(":") | last)}}]}' >"$layout/index.json"
    echo '{"imageLayoutVersion":"1.0.0"}' >"$layout/oci-layout"
    tar --create --file "$layout/archive" --directory "$layout" oci-layout index.json blobs
    mv "$layout/archive" "$output"
    rm -r "$layout"
}
