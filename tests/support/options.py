"""The suite's command-line options, the choice of tests that follows, and the closing summary."""

import os
import signal
from pathlib import Path

import pytest
from _pytest.terminal import TerminalReporter

from support.build import ROOT
from support.machine import Machine, grep
from support.open_mpi import find_open_mpi


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("tagwire", "Tagwire (write --option=value, with no space)").addoption
    add("--tree", type=Path, default=ROOT / "build/stage", help="the install tree to test")
    add("--patience", type=int, default=1, metavar="N", help="multiply every time limit by N")
    add(
        "--pml",
        choices=["tagwire", "ob1"],
        default="tagwire",
        help="ob1 runs the portable MPI tests on stock Open MPI, to check the tests",
    )
    add("--with-256-ranks", action="store_true", help="also run the MPI test footprint so wide")
    add("--hosts", metavar="A,B", help="run mpi-tests/test_hosts.py on two real hosts")
    add("--agent", metavar="COMMAND", help="with --hosts: what mpirun runs in place of ssh")
    add("--rdma", action="store_true", help="run mpi-tests/test_verbs.py here, not in the guest")
    add("--gpu", action="store_true", help="run mpi-tests/test_devices.py on the real CUDA driver")
    add(
        "--peers",
        type=Path,
        default=Path.home() / ".cache/mpi-peers",
        help="the folder of conda-forge's and PyPI's MPIs",
    )
    add("--releases", default="", help="for tests/fresh: any of 12, 13, 12-root, 13-user and so on")
    add("--keep-roots", type=Path, help="for tests/fresh: leave the roots here, and use them again")
    add(
        "--fresh-command",
        default="make run && make test",
        help="for tests/fresh: the bash command to run in each root",
    )


def pytest_configure(config: pytest.Config) -> None:
    Machine.patience = config.option.patience
    # The tests start in scratch folders.
    for name in ("tree", "peers", "keep_roots"):
        if path := getattr(config.option, name):
            setattr(config.option, name, path.resolve())
    # A test that calls make gets no share of the jobs of a make that called pytest.
    for name in list(os.environ):
        if name.startswith("TAGWIRE_") or name == "MAKEFLAGS":
            del os.environ[name]
    folders = [f"{config.option.tree}/bin", os.environ["PATH"], "/usr/sbin", "/sbin"]
    os.environ["PATH"] = os.pathsep.join(folders)
    # Like Ctrl-C, SIGTERM then ends the running job's processes.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def applies(item: pytest.Item) -> bool:
    marks = {mark.name for mark in item.iter_markers()}
    if item.config.option.pml == "ob1":
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "portable" not in marks or parameters.get("setting", "default") != "default":
            return False
    if "ranks256" in marks and not item.config.option.with_256_ranks:
        return False
    if "standin" in marks and item.config.option.gpu:
        return False
    return "series5" not in marks or find_open_mpi().series == "5.0"


# This comes after -m and -k, so that a choice with no MPI test needs no MPI.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_terminal_summary(terminalreporter: TerminalReporter) -> None:
    """A C program holds many cases, and passes though it skips some. They are not hidden."""
    skips = [
        f"{report.nodeid}: {line}"
        for report in terminalreporter.getreports("passed")
        for line in dict.fromkeys(grep("^skipped ", report.capstdout))
    ]
    if skips:
        terminalreporter.section("cases skipped inside programs that passed")
        terminalreporter.line("\n".join(skips))
