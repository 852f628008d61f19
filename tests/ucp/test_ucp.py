"""libucp, through programs that are built against UCX. UCX_PREFIX names that, or it is /usr."""

import os
import re
from pathlib import Path

import pytest
from support.build import CC
from support.machine import grep, run

HERE = Path(__file__).parent
UCX = Path(os.environ.get("UCX_PREFIX") or "/usr").absolute()
TRANSPORTS = {"shm": {}, "tcp": {"UCX_TLS": "tcp,cuda"}}


@pytest.fixture(autouse=True)
def no_ucx_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("UCX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")


@pytest.fixture
def libucp(tree):
    return tree.lib / "tagwire/ucx/libucp.so.0"


def test_exports_are_the_functions_of_the_headers(libucp):
    headers = run(
        CC, "-E", "-P", f"-I{UCX}/include", "-include", "ucp/api/ucp.h", "-xc", os.devnull
    )
    named = re.findall(r"\bucp_\w+(?= ?\()", headers.stdout)
    # ucp_init is inline, and the others are types.
    declared = {name for name in named if not re.fullmatch(r"ucp_init|\w*_[th]", name)}
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", libucp).stdout.split()
    assert declared
    assert declared - set(exported) == set()
    assert [name for name in exported if not name.startswith("ucp_")] == []


def test_library_has_the_name_of_ucx_and_no_static_tls(libucp):
    """A process that loads it late may have no static TLS left."""
    tables = run("readelf", "-dr", libucp).stdout
    assert "soname: [libucp.so.0]" in tables
    assert not grep("STATIC_TLS|TPOFF|TPREL", tables)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", sorted(source.stem for source in HERE.glob("*.c")))
def test_program(tree, cc, cuda_standin, name, transport):
    linking = [f"-L{UCX}/lib", f"-Wl,--disable-new-dtags,-rpath,{UCX}/lib", "-lucp"]
    program = cc(HERE / f"{name}.c", "-isystem", UCX / "include", *linking)
    driver = {"LD_LIBRARY_PATH": cuda_standin} if name == "device" else {}
    run(tree.tagwire, "run", "--ucx", program, env=driver | TRANSPORTS[transport], seconds=120)
