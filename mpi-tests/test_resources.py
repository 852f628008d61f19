"""The bounds on what a job takes: processor time, memory and descriptors."""

import re

import pytest
from programs import SHM_AND_TCP
from support.mpirun import need_memory

takes_much_memory = pytest.mark.xdist_group("memory")


def test_idle(mpirun):
    mpirun("idle")


def test_outstanding(mpirun):
    mpirun("outstanding", 300000)


@takes_much_memory
@pytest.mark.parametrize("setting", ["cma", "shm"])
def test_huge(mpirun, setting):
    need_memory(gib=9)
    mpirun("huge", setting=setting, seconds=180)


@takes_much_memory
def test_footprint(mpirun):
    mpirun("footprint", 8, ranks=64, seconds=180, unprivileged=True, descriptors=1024)


@takes_much_memory
@pytest.mark.ranks256
def test_footprint_of_256_ranks(mpirun, open_mpi):
    need_memory(gib=14)
    # mpirun itself needs more than 1,024 descriptors here. The ranks limit their own.
    # With so many ranks on few cores, it can also miss that one called MPI_Finalize.
    launcher = "PRTE_MCA_prte" if open_mpi.series == "5.0" else "OMPI_MCA_orte"
    lenient = {f"{launcher}_allowed_exit_without_sync": 1}
    mpirun("footprint", 24, ranks=256, env=lenient, seconds=900, unprivileged=True)


@pytest.mark.slow
@pytest.mark.parametrize("first", ["access", "message"])
@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_no_descriptors_works_or_names_the_limit(mpirun, setting, first):
    job = mpirun("no_descriptors", first, setting=setting)
    if job.stdout != "worked\n":
        for rank in range(2):
            assert re.search(rf"tagwire: rank {rank}\b.*(ulimit -n|RLIMIT_NOFILE)", job.stderr)
