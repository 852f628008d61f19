"""Tagwire in a process that has unusual habits."""

from pathlib import Path

import pytest
from programs import SHM_AND_TCP


def test_static_tls(mpirun, mpicc):
    source = Path(__file__).with_name("tls_filler.c")
    filler = mpicc(source, "-O2", "-shared", "-fPIC", name="tls_filler.so")
    assert mpirun("static_tls", filler).output == ""


@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_closed_streams(mpirun, setting):
    mpirun("closed_streams", setting=setting, ranks=3)


@pytest.mark.parametrize("microseconds", [10000, 1000])
@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_interval_timer(mpirun, setting, microseconds):
    mpirun("interval_timer", microseconds, setting=setting)


@pytest.mark.slow
def test_memcheck(mpirun):
    mpirun("memcheck", setting="cma", seconds=180)
