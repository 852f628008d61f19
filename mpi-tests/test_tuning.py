"""What is chosen at run time: one copy or two, and how many workers."""

import re

import pytest
from programs import PORTABLE, SHM_AND_TCP

SUMMARY = {"TAGWIRE_SUMMARY": "on"}
MESSAGES = 2 * 48


def total(pattern, output):
    return sum(map(int, re.findall(pattern, output)))


@pytest.mark.parametrize("size", [40_001, 200_001, 3_000_001])
@pytest.mark.parametrize("pattern", ["crossing", "alternating"])
def test_both_ways_are_tried(mpirun, pattern, size):
    """On a busy machine a late receiver can cut one job's trial short, so several jobs may run."""
    for _ in range(6):
        output = mpirun("copy_ways", pattern, size, env=SUMMARY).output
        direct = total(r"(\d+) B read", output) + total(r"(\d+) B written", output)
        assert direct < MESSAGES * size
        if direct >= 4 * size:
            return
    pytest.fail("no job gave the single copy a whole trial")


def test_sends_that_count_on_buffering_go_back_to_being_eager(mpirun):
    output = mpirun("copy_ways", "unmatched", 65536, env=SUMMARY).output
    assert total(r"sent in all by .*?(\d+) eager", output) >= MESSAGES * 3 / 4


@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_ranks_with_different_numbers_of_workers(mpirun, setting):
    output = mpirun("workers", setting=setting, ranks=3, env=SUMMARY).output
    senders = set(re.findall(r"rank (\d) \(pid \d+\)( #\d)?: sent in all", output))
    assert senders == {("0", ""), ("0", " #2"), ("0", " #3"), ("1", ""), ("2", ""), ("2", " #2")}


def test_a_rank_without_threads_has_one_worker(mpirun):
    output = mpirun("probe", env=SUMMARY | {"TAGWIRE_WORKERS": "3"}).output
    assert "sent in all" in output and "#2" not in output


def programs_on_workers():
    for program in PORTABLE:
        is_quick = program in ("threads", "coll_threads", "completion", "rma_sync", "spawn")
        yield pytest.param(program, marks=[] if is_quick else [pytest.mark.slow])


@pytest.mark.parametrize("program", list(programs_on_workers()))
def test_program_on_several_workers(mpirun, program):
    mpirun(program, env={"MPI_TESTS_THREADS": "1", "TAGWIRE_WORKERS": "3"})
