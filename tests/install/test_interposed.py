"""The MPI functions that the preloaded library stands in front of, in a job with no Open MPI."""

from pathlib import Path

from support.machine import run

SOURCE = Path(__file__).with_name("interposed.c")


def test_each_module_reaches_its_own_mpi(tree, cc):
    modules = [cc(SOURCE, "-shared", "-fPIC", f"-DANSWER={answer}") for answer in (7, 8)]
    assert run(tree.tagwire, "run", cc(SOURCE, "-ldl"), *modules).stdout == "0 7 8"
