#!/usr/bin/env bash
# Usage: test-mpi.sh MPIEXEC-OPTION...
# Runs a job of two ranks on the environment's MPI, and checks that Tagwire carried it.
set -euxo pipefail

# conda-forge's Open MPI sets this in a recipe's environments, and in no user's.
unset OMPI_MCA_pml

mpicc -O2 examples/mpi_pingpong.c -o pingpong
# Otherwise MPICH 5 keeps the messages of one host on its own shared memory.
export MPIR_CVAR_NOLOCAL=1
TAGWIRE_LOG=info timeout --kill-after 5 120 tagwire run mpiexec "$@" -n 2 ./pingpong 2>&1 | tee printed
grep 'path to .* is shm' printed
grep intact printed
