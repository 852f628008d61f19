"""The portable tests with two ranks on each of two hosts, and no setting.

The hosts are network namespaces, unless --hosts names real ones. Those must share this checkout,
the tree and the folder of pytest's --basetemp.
"""

import re

import pytest
from programs import PORTABLE, PORTABLE_MPI4


def test_each_pair_of_ranks_takes_its_own_path(across_hosts):
    """Ranks alternate between the hosts, so those of equal parity share one."""
    log = across_hosts("collectives", TAGWIRE_LOG="info").stderr
    found = re.findall(r"rank (\d+).*path to .*?rank (\d+).*? is (\w+)", log)
    paths = [(int(own), int(peer), path) for own, peer, path in found if own != peer]
    for own, peer, path in paths:
        assert (path == "tcp") == (own % 2 != peer % 2), f"rank {own} to rank {peer} is {path}"
    assert {path == "tcp" for _, _, path in paths} == {True, False}


@pytest.mark.parametrize(
    "command",
    [
        *PORTABLE,
        "rma_contention threads",
        *(pytest.param(program, marks=pytest.mark.series5) for program in PORTABLE_MPI4),
    ],
)
def test_program(across_hosts, command):
    across_hosts(*command.split())
