# shellcheck shell=bash
# What the tests of installing share.

scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT

# Usage: expect ACTUAL WANTED
expect() {
    [[ $1 == "$2" ]] && return
    printf 'wanted: %s\n   got: %s\n' "$2" "$1"
    return 1
}

# Usage: run_tests LABEL
# Runs each function whose name begins with test_.
run_tests() {
    local failures=0 status test
    for test in $(compgen -A function test_); do
        # Under `if` or `||` the shell would ignore errexit throughout the test.
        set +e
        (set -e && "$test") &>log
        status=$?
        set -e
        if ((status == 0)); then
            echo "ok      $1: ${test#test_}"
        else
            echo "FAILED  $1: ${test#test_} (status $status)"
            sed 's/^/        /' log
            failures=$((failures + 1))
        fi
    done
    ((failures == 0))
}

# Keeps the jobs of every MPI on loopback, and lets them have more ranks than there are cores.
confine_jobs() {
    unset LD_PRELOAD "${!TAGWIRE_@}"
    export TAGWIRE_DEVICES=lo UCX_NET_DEVICES=lo OMPI_MCA_{oob,btl}_tcp_if_include=lo \
        OMPI_ALLOW_RUN_AS_ROOT{,_CONFIRM}=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
        PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

# Usage: series_of MPICC
series_of() { "$1" --showme:version | sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\).*/\1/p'; }

limited() { timeout --kill-after 5 60 "$@"; }

# Usage: on_tagwire OUTPUT COMMAND...
# The command must print OUTPUT, send on Tagwire, and say nothing but the summary that shows it.
on_tagwire() {
    TAGWIRE_SUMMARY=on limited "${@:2}" >printed 2>said || { cat printed said && false; }
    expect "$(<printed)" "$1"
    expect "$(grep -Ev '^tagwire: (rank|process) [0-9]' said)" ""
    grep 'sent to' said
}

# Usage: off_tagwire OUTPUT REASON COMMAND...
# The command must print OUTPUT, and give REASON in one line.
off_tagwire() {
    limited "${@:3}" >printed 2>said || { cat printed said && false; }
    expect "$(<printed)" "$1"
    expect "$(<said)" "tagwire: this job did not use Tagwire: $2"
}
