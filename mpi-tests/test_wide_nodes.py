"""Many ranks and many windows on one host, each rank with 128 descriptors and no privilege."""

import pytest

ROUTES = pytest.mark.parametrize("route", [(), ("hidden",)], ids=["mailbox", "socket"])


@pytest.mark.slow
@pytest.mark.xdist_group("memory")
@ROUTES
def test_64_ranks_exchange_and_share_windows(mpirun, route):
    mpirun("wide_node", "peers", *route, ranks=64, seconds=180, unprivileged=True)


@ROUTES
def test_1200_windows_leave_the_descriptors(mpirun, route):
    mpirun("wide_node", "windows", *route, unprivileged=True)


def test_busy_receivers_stall_nobody(mpirun):
    job = mpirun("wide_node", "busy", ranks=26, unprivileged=True)
    assert "tagwire:" not in job.stderr
