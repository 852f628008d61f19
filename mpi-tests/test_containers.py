"""A job stays quiet and on shared memory, with no setting, under what containers impose."""

from pathlib import Path

import pytest
from support.machine import run


def confined_by(kinds):
    """The wrapper that gives each rank these namespaces."""
    wrapper = [Path(__file__).with_name("confine"), kinds]
    if run(*wrapper, "true", check=False).status != 0:
        pytest.skip("the kernel refuses these namespaces")
    return wrapper


@pytest.fixture
def confined(mpirun):
    def run_quietly(*arguments, **limits):
        assert mpirun("confined", *arguments, ranks=3, **limits).output == ""

    return run_quietly


def test_seccomp(confined):
    confined("seccomp")


def test_unprivileged(confined):
    confined(unprivileged=True)


def test_few_descriptors(confined):
    confined(descriptors=96)


@pytest.mark.parametrize("kind", ["user", "pid", "ipc", "mount", "tiny-shm", "no-shm"])
def test_namespace(confined, kind):
    confined(wrapper=confined_by(kind))


def test_all_at_once(confined):
    confined("seccomp", wrapper=confined_by("user,pid,ipc,no-shm"), descriptors=96)


@pytest.mark.parametrize("filtered", ["0", "both"])
@pytest.mark.parametrize("moment", ["before", "during"])
def test_cma_refused(mpirun, moment, filtered):
    mpirun("cma_refused", moment, filtered, setting="cma")
