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
