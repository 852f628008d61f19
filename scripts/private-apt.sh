# shellcheck shell=bash
# apt with package lists of its own, which needs no privilege and changes nothing on this machine.
# The system's lists may be missing or stale, and only root can update them.

KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Usage: use_private_apt FOLDER
# Sets `apt` to the options that keep apt's state in FOLDER.
use_private_apt() {
    mkdir -p "$1/lists/partial"
    # The system's hooks would refresh its own caches.
    echo '#clear APT::Update;' >"$1/apt.conf"
    apt=(-qq -c "$1/apt.conf" -o "Dir::State::lists=$1/lists" -o "Dir::Cache=$1" -o APT::Sandbox::User=root)
}

# Usage: sources_of LABEL SUITE
# Prints a sources.list line for SUITE on this machine's mirror of the archive with that label, if
# it has one. The private lists must have been updated.
sources_of() {
    # shellcheck disable=SC2016 # apt expands it.
    apt-get "${apt[@]}" indextargets --format '$(REPO_URI)' "Label: $1" |
        awk -v keyring="$KEYRING" -v suite="$2" 'NR == 1 { print "deb [signed-by=" keyring "]", $0, suite, "main" }'
}
