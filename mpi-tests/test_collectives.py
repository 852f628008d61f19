"""The coll component: when it is selected, and its limits. test_portable.py checks its results."""

import pytest
from support.mpirun import need_memory


@pytest.mark.quick
@pytest.mark.parametrize(("value", "is_selected"), [("on", True), ("Off", False)])
def test_one_setting_turns_it_off(mpirun, value, is_selected):
    variables = {"TAGWIRE_COLLECTIVES": value, "OMPI_MCA_coll_base_verbose": 10}
    log = mpirun("collectives", env=variables).stderr
    assert ("component available: tagwire" in log) == is_selected


def test_counts_that_differ(mpirun):
    assert "different lengths" in mpirun("collectives", "uneven", ranks=5).stderr


def test_thousands_of_communicators(mpirun):
    mpirun("coll_lifetimes", 3000, ranks=3, unprivileged=True, descriptors=256)


@pytest.mark.slow
@pytest.mark.parametrize("program", ["collectives", "coll_reductions"])
def test_a_host_with_a_tree_of_teams(mpirun, program):
    need_memory(gib=6)
    mpirun(program, ranks=66, seconds=900)


@pytest.mark.slow
@pytest.mark.xdist_group("memory")
def test_more_than_2_gib(mpirun):
    need_memory(gib=5)
    mpirun("coll_huge", seconds=180)
