import json
from pathlib import Path

import pytest
from support.machine import THIS_MACHINE
from support.summary import ON_LOOPBACK

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def on_loopback(tree, monkeypatch):
    for name, value in ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def job(mpicc):
    """job.c, built for Open MPI."""
    return mpicc(HERE / "job.c", "-pthread")


@pytest.fixture
def launch(open_mpi):
    """`launch(ranks)` gives the words that start so many ranks of Open MPI."""
    return lambda ranks: [open_mpi.mpirun, "--oversubscribe", "--bind-to", "none", "-n", ranks]


@pytest.fixture
def report_of():
    """`report_of(*command)` runs a job that must get no warning, and gives its report."""

    def run_job(*command, machine=THIS_MACHINE, **options):
        outcome = machine.run("tagwire", "run", "--report", "r.json", *command, **options)
        assert "tagwire:" not in outcome.stderr
        report = json.loads(Path("r.json").read_text())
        assert report["complete"] and not report["warnings"]
        return report | {"stdout": outcome.stdout}

    return run_job
