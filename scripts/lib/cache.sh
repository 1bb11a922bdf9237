# shellcheck shell=bash
# Directories that are built once for each version of their recipe.

CACHE=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/railkeeper-lab}

# A short hash of standard input.
fingerprint() {
    sha256sum | cut -c1-12
}

# cached NAME COMMAND...
# Makes sure that $CACHE/NAME exists. The command gets an empty directory to fill as its last
# argument, which takes the final name only when complete.
cached() {
    local entry=$CACHE/$1
    shift
    [[ ! -d $entry ]] || return 0
    mkdir -p "$CACHE"
    (
        flock 8
        [[ ! -d $entry ]] || exit 0
        rm -rf --one-file-system "$entry.partial"
        mkdir "$entry.partial"
        "$@" "$entry.partial"
        mv "$entry.partial" "$entry"
    ) 8>"$entry.lock"
}
