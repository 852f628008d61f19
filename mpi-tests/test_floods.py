"""Flow control: a flooded receiver stays small, and a wait that needs more room gets it."""

import pytest

# Most of these take over 5 s by design.
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "arguments", ["3000000 8", "40000 16384", pytest.param("40000 16384 busy", marks=slow)]
)
def test_flood(mpirun, arguments):
    assert mpirun("flood", *arguments.split()).output == ""


@pytest.mark.parametrize(
    ("arguments", "setting", "ranks"),
    [
        ("barrier 600000 8", "default", 2),
        ("receive 1000 4000", "budget", 2),
        # The excess must be more than the sockets hold, or the sender ends without being held back.
        pytest.param("barrier 2000000 8", "tcp", 2, marks=slow),
        pytest.param("barrier 600000 8", "default", 5, marks=slow),
        pytest.param("probe 100000 8", "budget", 2, marks=slow),
        pytest.param("test 100000 8", "budget", 2, marks=slow),
        pytest.param("iprobe 100000 8", "budget", 2, marks=slow),
    ],
)
def test_overflow_says_once_that_it_passed_the_budget(mpirun, arguments, setting, ranks):
    lines = mpirun("overflow", *arguments.split(), setting=setting, ranks=ranks).output.splitlines()
    assert len(lines) == 1
    assert "TAGWIRE_UNEXPECTED_BUDGET" in lines[0]


@pytest.mark.parametrize("setting", ["default", pytest.param("tcp", marks=slow)])
def test_rma_flood(mpirun, setting):
    mpirun("rma_flood", setting=setting)
