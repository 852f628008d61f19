"""The recorder stands in front of MPI's functions with no header, and must change none of them."""

import json
import re
from pathlib import Path

import pytest
from programs import PORTABLE
from support.build import CC, ROOT
from support.machine import run


def arities(source):
    """How many parameters each MPI function has in this C text."""
    found = re.findall(r"\bint\s+(P?MPI_\w+)\s*\(((?:[^()]|\([^()]*\))*)\)", source)
    return {name: parameters.count(",") + 1 for name, parameters in found}


def test_each_function_has_as_many_parameters_as_in_mpi_h():
    sources = sorted((ROOT / "adapters/report").glob("*.c"))
    run("sh", "-c", f'{CC} -D_GNU_SOURCE -E -P "$@" >ours', "sh", *sources)
    run("mpicc.mpich", "-E", "-P", "-include", "mpi.h", "-x", "c", "/dev/null", "-o", "theirs")
    ours, theirs = (arities(Path(name).read_text()) for name in ("ours", "theirs"))
    assert len(ours) > 400 and ours == {name: theirs.get(name) for name in ours}


# coll_lifetimes needs the component to find Open MPI's own PMPI_Iallreduce behind the recorder's.
@pytest.mark.parametrize(
    "command",
    [pytest.param(it, marks=[] if it == "coll_lifetimes" else pytest.mark.slow) for it in PORTABLE],
)
def test_program_passes_with_a_report(mpirun, launch, command):
    program, *arguments = command.split()
    run("tagwire", "run", "--report", "r.json", *launch(3), mpirun.build(program), *arguments)
    report = json.loads(Path("r.json").read_text())
    assert report["complete"] and report["calls"]


@pytest.mark.slow
def test_a_handle_that_another_thread_has_freed_is_not_looked_up(mpicc, launch, report_of):
    program = mpicc(Path(__file__).with_name("freed_meanwhile.c"))
    # Freed memory is overwritten, so a look at the datatype would give it a wild size.
    report = report_of(*launch(2), program, env={"MALLOC_PERTURB_": 1})
    assert [it["bytes"] for it in report["calls"] if it["name"] == "MPI_Ssend"] == [0]
