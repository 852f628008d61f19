"""What a job prints: nothing unasked, and a reason where it is refused."""

import re

import pytest
from support.machine import grep


@pytest.mark.quick
def test_a_job_prints_nothing(mpirun):
    assert mpirun("quiet").output == ""


@pytest.mark.quick
def test_the_log_names_the_path(mpirun):
    job = mpirun("quiet", env={"TAGWIRE_LOG": "info"})
    assert grep("^tagwire:.*shm", job.stderr)
    assert job.stdout == ""


@pytest.mark.quick
def test_a_bad_transport_gets_the_valid_ones(mpirun):
    job = mpirun("quiet", env={"TAGWIRE_TRANSPORTS": "bogus"}, check=False)
    assert job.status != 0
    for word in ("bogus", "self", "shm", "cma"):
        assert word in job.stderr


@pytest.mark.parametrize(
    ("how", "collectives"),
    [
        ("dup", "on"),
        ("group", "on"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("idup", "on"), ("inter", "on"), ("dup", "off"), ("idup", "off")]
        ),
    ],
)
def test_ranks_with_no_path_get_no_usable_communicator(mpirun, how, collectives):
    by_rank = 'TAGWIRE_TRANSPORTS=shm; [ "$OMPI_COMM_WORLD_RANK" = 0 ] || TAGWIRE_TRANSPORTS=tcp'
    wrapper = ["sh", "-c", f'export {by_rank}; exec "$@"', "sh"]
    variables = {"TAGWIRE_COLLECTIVES": collectives}
    job = mpirun("no_path", how, wrapper=wrapper, env=variables, seconds=20, check=False)
    assert job.status != 0 and "no path to rank" in job.stderr
    # Where Open MPI agrees on the id by messages, it may drop an error, so the first use fails.
    if how in ("dup", "idup") and collectives == "on":
        assert "it was made" not in job.stdout


@pytest.mark.series5
def test_open_mpis_table_of_connections_names_the_path(mpirun):
    job = mpirun("quiet", env={"OMPI_MCA_ompi_display_comm": "mpi_init"})
    assert re.search(r"on-host: .*shm(\+\w+)?;tagwire", job.stdout)


@pytest.mark.series5
def test_fault_tolerance_is_refused(mpirun):
    job = mpirun("quiet", env={"OMPI_MCA_mpi_ft_enable": 1}, check=False)
    assert job.status != 0
    assert "fault tolerance does not work" in job.stderr
