"""The fixtures that every test may ask for."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from support.build import CC, ROOT, Compiler, Tree, make
from support.c_programs import CPrograms
from support.guest import Guest
from support.machine import Outcome, Word
from support.mpirun import SOURCES, Mpirun
from support.namespaces import Network, private_namespaces
from support.ofi import Providers
from support.open_mpi import OpenMpi, find_open_mpi


@pytest.fixture(autouse=True)
def scratch(monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """Each test starts in an empty folder. Its path is short, since sockets' paths must be."""
    with tempfile.TemporaryDirectory(prefix="tagwire-test.") as folder:
        monkeypatch.chdir(folder)
        yield Path.cwd()


@pytest.fixture(scope="session")
def tree(pytestconfig: pytest.Config) -> Tree:
    """The install tree under test. Its `tagwire` is first on PATH."""
    found = Tree(pytestconfig.option.tree)
    if not found.tagwire.exists():
        pytest.exit(f"{found.root} is no install tree: run make, or name one with --tree=PATH")
    return found


@pytest.fixture(scope="session")
def cc(tmp_path_factory: pytest.TempPathFactory) -> Compiler:
    """`cc(source, *flags)` builds a C file, and returns the program."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    return Compiler(CC, folder / "programs")


@pytest.fixture(scope="session")
def c_program(tree: Tree, cc: Compiler) -> CPrograms:
    """`c_program(name)` builds and runs a program of tests/c or examples."""
    return CPrograms(tree, cc)


@pytest.fixture(scope="session")
def open_mpi() -> OpenMpi:
    """The commands and the series of the Open MPI that MPICC and MPIRUN name."""
    return find_open_mpi()


@pytest.fixture(scope="session")
def mpicc(cc: Compiler, open_mpi: OpenMpi) -> Compiler:
    """Like `cc`, with Open MPI's wrapper."""
    return cc.using(open_mpi.mpicc)


@pytest.fixture(scope="session")
def mpirun(tree: Tree, open_mpi: OpenMpi, mpicc: Compiler, pytestconfig: pytest.Config) -> Mpirun:
    """`mpirun(program, *arguments, setting=..., ranks=...)` runs a program of mpi-tests."""
    return Mpirun(tree, open_mpi, mpicc, pytestconfig.option.pml)


@pytest.fixture(scope="session")
def cuda_standin() -> Path:
    """The folder of the stand-in for the CUDA driver, to put on LD_LIBRARY_PATH."""
    make("build/cuda/standin/libcuda.so.1")
    return ROOT / "build/cuda/standin"


@pytest.fixture(scope="session")
def cuda_driver(request: pytest.FixtureRequest) -> dict[str, Path]:
    """The variables that give a job the stand-in, or with --gpu the machine's own CUDA driver."""
    if request.config.option.gpu:
        return {}
    return {"LD_LIBRARY_PATH": request.getfixturevalue("cuda_standin")}


@pytest.fixture
def on_provider(cc: Compiler, scratch: Path) -> Providers:
    """`on_provider(name)` gives the variables that put a process on that libfabric provider."""
    return Providers(cc, scratch / "shim-report")


@pytest.fixture
def network(scratch: Path) -> Iterator[Network]:
    """Two hosts, `near` and `far`, that are network namespaces."""
    with private_namespaces() as inside:
        yield Network(inside)


@pytest.fixture
def across_hosts(
    mpirun: Mpirun, request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch
) -> Callable[..., Outcome]:
    """Like `mpirun`, with two ranks on each of two hosts. Other keywords are variables."""
    hosts, agent = request.config.option.hosts, request.config.option.agent
    machine = mpirun.machine
    if not hosts:
        network = request.getfixturevalue("network")
        network.wire("wire0", "192.0.2.1/24", "192.0.2.2/24")
        hosts, agent, machine = "192.0.2.1,192.0.2.2", "agent", network.near
        monkeypatch.setenv("FAR_HOST", str(network.far.file))
        # Open MPI splits the agent's path at spaces, so it is found on PATH.
        monkeypatch.setenv("PATH", str(SOURCES), prepend=os.pathsep)
    if hosts.count(",") != 1:
        pytest.exit("--hosts takes two hosts, with a comma between them")
    first, second = hosts.split(",")
    parameters = {"mpi_yield_when_idle": "1"} | ({"plm_rsh_agent": agent} if agent else {})
    launch = replace(mpirun, machine=machine, parameters=parameters)

    def run_job(
        program: str, *arguments: Word, wrapper: Sequence[Word] = (), **variables: Word
    ) -> Outcome:
        # Open MPI 4.1 fails to start a spawned job that spans hosts, on any PML. So only the
        # first host has slots to spare.
        options = ["--host", f"{first}:4,{second}:2", "--map-by", "node"]
        if program == "overlap":  # Each pair of neighbours shares a window.
            options += ["--rank-by", "slot"]
        for name in variables:
            options += ["-x", name]
        return launch(program, *arguments, ranks=4, options=options, wrapper=wrapper, env=variables)

    return run_job


@pytest.fixture(scope="session")
def guest(tree: Tree, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Guest]:
    """The emulated guest. A module that uses it sets `pytestmark = IN_GUEST`."""
    machine = Guest(tree, tmp_path_factory.mktemp("guest"))
    yield machine
    machine.shut_down()
