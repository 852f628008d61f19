#!/usr/bin/env bash
# Runs messages, one-sided access and collectives on the environment's Open MPI, and checks that the
# package's components carried them.
set -euxo pipefail

# conda-forge's Open MPI sets this in a recipe's environments, and in no user's.
unset OMPI_MCA_pml
export TAGWIRE_LOG=info TAGWIRE_DEVICES=lo OMPI_MCA_oob_tcp_if_include=lo

# Usage: check_job SOURCE RANKS
check_job() {
    OMPI_CC=$CC mpicc -O2 "$1" -o job -lm -ldl -pthread
    timeout --kill-after 5 120 tagwire run mpiexec --allow-run-as-root --oversubscribe -n "$2" ./job 2>&1 |
        tee printed
    grep 'gets the component for Open MPI' printed
    grep 'path to rank 1 .* is shm' printed
}

check_job examples/mpi_pingpong.c 2
grep intact printed
check_job mpi-tests/rma_locks.c 4
check_job mpi-tests/collectives.c 2
