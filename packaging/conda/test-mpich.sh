#!/usr/bin/env bash
# Runs a job of two ranks on the environment's MPICH, and checks that Tagwire carried it.
set -euxo pipefail

mpicc -O2 examples/mpi_pingpong.c -o pingpong
# Otherwise MPICH 5 keeps the messages of one host on its own shared memory.
export MPIR_CVAR_NOLOCAL=1
TAGWIRE_LOG=info timeout --kill-after 5 120 tagwire run mpiexec -iface lo -n 2 ./pingpong 2>&1 | tee printed
grep 'path to .* is shm' printed
grep intact printed
