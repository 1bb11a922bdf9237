# shellcheck shell=bash
# Progress and errors, on standard error, timed from the outermost script's start.

export PROGRESS_START=${PROGRESS_START:-$EPOCHSECONDS}

say() {
    local elapsed=$((EPOCHSECONDS - PROGRESS_START))
    printf '[%2d:%02d] %s\n' $((elapsed / 60)) $((elapsed % 60)) "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# wait_until SECONDS WHAT COMMAND...
# Retries the command until it succeeds, and shows its last output if it never does.
wait_until() {
    local deadline=$((EPOCHSECONDS + $1)) what=$2 reminder=$((EPOCHSECONDS + 20)) output
    shift 2
    until output=$("$@" 2>&1 </dev/null); do
        ((EPOCHSECONDS < deadline)) || die "gave up waiting for $what${output:+: $output}"
        if ((EPOCHSECONDS >= reminder)); then
            say "still waiting for $what"
            reminder=$((EPOCHSECONDS + 20))
        fi
        sleep 0.5
    done
}
