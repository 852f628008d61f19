"""What Tagwire's windows promise beyond MPI."""

import re

import pytest
from programs import SHM_AND_TCP, UNIFORM


@pytest.mark.parametrize("setting", [*UNIFORM, "mixed"])
def test_rma_passive(mpirun, setting):
    mpirun("rma_passive", setting=setting, ranks=5)


@pytest.mark.parametrize("setting", [*UNIFORM, "mixed"])
def test_rma_errors(mpirun, setting):
    mpirun("rma_errors", setting=setting, ranks=3)


def test_rma_errors_without_open_mpis_checks(mpirun):
    mpirun("rma_errors", ranks=3, env={"OMPI_MCA_mpi_param_check": 0})


@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_rma_idle(mpirun, setting):
    mpirun("rma_idle", setting=setting)


@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_rma_locks(mpirun, setting):
    mpirun("rma_locks", setting=setting, ranks=5)


def test_rma_sparse(mpirun):
    mpirun("rma_sparse")


def test_stock_windows(mpirun):
    # Emulated copies need the target's progress, which a blocked MPI_Recv must give.
    stock = {"btl": "self,vader", "osc": "sm,rdma", "btl_vader_single_copy_mechanism": "emulated"}
    mpirun("stock_windows", ranks=5, mca=stock)


def test_origins_reach_one_target_by_shm_and_tcp(mpirun):
    log = mpirun("rma_contention", setting="mixed", ranks=5, env={"TAGWIRE_LOG": "info"}).stderr
    assert set(re.findall(r"rank [1-9].*path to .*?rank 0\b.*? is (\w+)", log)) >= {"shm", "tcp"}


@pytest.mark.parametrize("command", ["rma_contention threads", "rma_windows", "rma_sync"])
def test_origins_on_mixed_paths(mpirun, command):
    mpirun(*command.split(), setting="mixed", ranks=5)
