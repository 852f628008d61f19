"""Jobs with TAGWIRE_TRANSPORTS=verbs,self: in the guest, or with --rdma on a real adapter."""

from dataclasses import replace
from functools import partial

import pytest
from programs import PORTABLE, RANK_COUNTS
from support.guest import IN_GUEST

pytestmark = IN_GUEST
slow = pytest.mark.slow


@pytest.fixture
def on_verbs(mpirun, request):
    if request.config.option.rdma:
        return partial(mpirun, setting="verbs")
    guest = request.getfixturevalue("guest")

    def rdma_sends():
        return int(
            guest.run("cat", "/sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_sends").text
        )

    def run_counted(*command, **how):
        before = rdma_sends()
        replace(mpirun, machine=guest, patience=10)(*command, setting="verbs", **how)
        assert rdma_sends() > before, "the device's counters did not see the job"

    return run_counted


@pytest.mark.parametrize(
    ("program", "ranks"),
    [
        pytest.param(program, ranks, marks=() if (program, ranks) == ("send_modes", 2) else slow)
        for program in PORTABLE
        for ranks in RANK_COUNTS
    ],
)
def test_portable(on_verbs, program, ranks):
    on_verbs(program, ranks=ranks)


@slow
@pytest.mark.parametrize(
    ("command", "ranks"),
    [
        ("rma_contention threads", 3),
        ("rma_passive", 5),
        ("rma_errors", 3),
        ("interval_timer 10000", 2),
        ("interval_timer 1000", 2),
        ("remapped", 2),
    ],
)
def test_promise(on_verbs, command, ranks):
    on_verbs(*command.split(), ranks=ranks)


@slow
def test_remapped_without_userfaultfd(on_verbs):
    on_verbs("remapped", env={"TAGWIRE_USERFAULTFD": "off"})


@slow
@pytest.mark.parametrize("program", ["device_messages", "device_windows"])
def test_cuda(on_verbs, cuda_standin, program):
    on_verbs(program, env={"LD_LIBRARY_PATH": cuda_standin})
