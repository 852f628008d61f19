"""The KNEM transport, on the stand-in for its device."""

import struct
from pathlib import Path

import pytest
from support.machine import grep, run

HERE = Path(__file__).parent
STANDIN = "libknem-standin.so"


@pytest.fixture
def standin(cc, tree, scratch, monkeypatch):
    """The stand-in's folder. It goes on the search path, as LD_PRELOAD cannot hold a space."""
    folder = cc(HERE / "standin.c", "-fPIC", "-shared", name=STANDIN).parent
    Path("state").touch()
    monkeypatch.setenv("KNEM_STANDIN", f"{scratch}/state")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{folder}:{tree.lib}")
    return folder


@pytest.mark.quick
def test_info(tree, standin):
    info = run(tree.tagwire, "info", env={"LD_PRELOAD": STANDIN})
    assert grep("^ *knem +/dev/knem +usable$", info.stdout)


@pytest.mark.parametrize("name", ["messages", "regions"])
def test_program(cc, tree, standin, name):
    program = cc(HERE / f"{name}.c", *tree.flags(), f"-L{standin}", "-lknem-standin")
    run(program, env={"LD_PRELOAD": STANDIN}, seconds=120)


@pytest.mark.parametrize(
    ("command", "variables"),
    [
        pytest.param(["cma_refused", "before", "both"], {}, id="messages"),
        pytest.param(["rma_operations"], {"TAGWIRE_TRANSPORTS": "self,shm,knem"}, id="windows"),
    ],
)
def test_mpi(mpirun, standin, command, variables):
    preload = ["-x", f"LD_PRELOAD={STANDIN}"]
    mpirun(*command, env=variables, mca={"btl": "self"}, options=preload, seconds=120)
    # The state begins with the counts of `struct standin`.
    created, destroyed, read, _, misuses = struct.unpack_from("5Q", Path("state").read_bytes())
    assert created == destroyed
    assert read > 0
    assert misuses == 0
