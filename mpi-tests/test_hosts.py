"""The portable tests with two ranks on each of two hosts, and no setting.

The hosts are network namespaces, unless --hosts names real ones. Those must share this checkout,
the tree and the folder of pytest's --basetemp.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

import pytest
from programs import PORTABLE, PORTABLE_MPI4


@pytest.fixture
def across_hosts(mpirun, request, monkeypatch):
    hosts, agent = request.config.option.hosts, request.config.option.agent
    machine = mpirun.machine
    if not hosts:
        network = request.getfixturevalue("network")
        network.wire("wire0", "192.0.2.1/24", "192.0.2.2/24")
        hosts, agent, machine = "192.0.2.1,192.0.2.2", "agent", network.near
        monkeypatch.setenv("FAR_HOST", str(network.far.file))
        # Open MPI splits the agent's path at spaces, so it is found on PATH.
        monkeypatch.setenv("PATH", str(Path(__file__).parent), prepend=os.pathsep)
    if hosts.count(",") != 1:
        pytest.exit("--hosts takes two hosts, with a comma between them")
    first, second = hosts.split(",")
    parameters = {"mpi_yield_when_idle": "1"} | ({"plm_rsh_agent": agent} if agent else {})
    launch = replace(mpirun, machine=machine, parameters=parameters)

    def run_job(program, *arguments, **variables):
        # Open MPI 4.1 fails to start a spawned job that spans hosts, on any PML. So only the
        # first host has slots to spare.
        options = ["--host", f"{first}:4,{second}:2", "--map-by", "node"]
        if program == "overlap":  # Each pair of neighbours shares a window.
            options += ["--rank-by", "slot"]
        for name in variables:
            options += ["-x", name]
        return launch(program, *arguments, ranks=4, options=options, env=variables)

    return run_job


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
