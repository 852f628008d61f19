# shellcheck shell=bash
# What the sets share. Each ends with `finish`.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
failures=0

# Usage: compile COMPILER NAME [FLAG...]
# Builds NAME.c on the host. The guest has the program as $TMPDIR/programs/NAME.
compile() {
    "$1" -std=gnu11 -g -O1 -Wall -Wextra -Werror -pthread -I"$TREE/include" -L"$TREE/lib" \
        "$here/$2.c" -o "$here/../../build/guest-tests/$2" "${@:3}"
}

# Usage: as_user [NAME=VALUE...] COMMAND...
as_user() {
    timeout --kill-after 5 300 setpriv --reuid 65534 --regid 65534 --clear-groups \
        env -C "$TMPDIR" "$@"
}

# Usage: check TITLE COMMAND...
check() {
    if "${@:2}" >"$TMPDIR/check.log" 2>&1; then
        echo "ok     $1"
    else
        echo "FAILED $1 (status $?)"
        sed 's/^/    /' "$TMPDIR/check.log"
        failures=$((failures + 1))
    fi
}

finish() { exit $((failures > 0)); }
