"""What MPI demands of any PML and OSC. `--pml=ob1` runs these on stock Open MPI."""

import pytest
from programs import PORTABLE, PORTABLE_MPI4, RANK_COUNTS, SHM_AND_TCP, UNIFORM

pytestmark = pytest.mark.portable

SESSION_ORDERS = (
    "inside",
    "around",
    "again",
    "after",
    "leaving",
    "outliving",
    "listening",
    "threads",
    "late-threads",
)


def settings_and_ranks():
    """`make test` tries five ranks on the default setting alone."""
    for setting in UNIFORM:
        for ranks in RANK_COUNTS:
            marks = []
            if setting == "default" and ranks == 2:
                marks.append(pytest.mark.quick)
            if setting != "default" and ranks == 5:
                marks.append(pytest.mark.slow)
            yield pytest.param(setting, ranks, marks=marks)


@pytest.mark.parametrize(("setting", "ranks"), list(settings_and_ranks()))
@pytest.mark.parametrize("program", PORTABLE)
def test_program(mpirun, program, setting, ranks):
    arguments = ["single-copy"] if program == "overlap" and setting == "cma" else []
    mpirun(program, *arguments, setting=setting, ranks=ranks)


@pytest.mark.parametrize("setting", UNIFORM)
def test_rma_contention_with_threads(mpirun, setting):
    mpirun("rma_contention", "threads", setting=setting, ranks=3)


@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_clients(mpirun, setting):
    mpirun("clients", setting=setting, ranks=1)


@pytest.mark.series5
@pytest.mark.parametrize("ranks", RANK_COUNTS)
@pytest.mark.parametrize("setting", UNIFORM)
@pytest.mark.parametrize("program", PORTABLE_MPI4)
def test_mpi4_program(mpirun, program, setting, ranks):
    mpirun(program, setting=setting, ranks=ranks)


@pytest.mark.series5
@pytest.mark.parametrize("setting", SHM_AND_TCP)
@pytest.mark.parametrize("order", SESSION_ORDERS)
def test_session_lifetimes(mpirun, order, setting):
    mpirun("session_lifetimes", order, setting=setting, ranks=3)


@pytest.mark.series5
def test_revoke(mpirun):
    mpirun("revoke")
