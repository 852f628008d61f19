"""libucp, through programs that are built against UCX. UCX_PREFIX names that, or it is /usr."""

import os
import re
from pathlib import Path

import pytest
from support.build import CC
from support.machine import grep, run

HERE = Path(__file__).parent
UCX = Path(os.environ.get("UCX_PREFIX") or "/usr").absolute()
LINKING = [f"-L{UCX}/lib", f"-Wl,--disable-new-dtags,-rpath,{UCX}/lib", "-lucp"]
WITH_UCX = ["-isystem", UCX / "include", *LINKING]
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
    others = {name for name in exported if not name.startswith("ucp_")}
    assert others == {"ucs_log_dispatch", "ucs_status_string"}


def test_library_has_the_name_of_ucx_and_no_static_tls(libucp):
    """A process that loads it late may have no static TLS left."""
    tables = run("readelf", "-dr", libucp).stdout
    assert "soname: [libucp.so.0]" in tables
    assert not grep("STATIC_TLS|TPOFF|TPREL", tables)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("name", sorted(source.stem for source in HERE.glob("*.c")))
def test_program(tree, cc, cuda_standin, name, transport):
    program = cc(HERE / f"{name}.c", *WITH_UCX)
    driver = {"LD_LIBRARY_PATH": cuda_standin} if name == "device" else {}
    run(tree.tagwire, "run", "--ucx", program, env=driver | TRANSPORTS[transport], seconds=120)


@pytest.fixture
def host(cc):
    return cc(HERE / "loading/host.c", "-ldl")


@pytest.fixture
def user(cc):
    return cc(HERE / "loading/user.c", "-shared", "-fPIC", *WITH_UCX, name="libnixl-user.so")


@pytest.fixture
def real_libucs():
    return run(CC, f"-B{UCX}/lib", "-print-file-name=libucs.so").text


@pytest.mark.parametrize("has_libucs", [False, True])
@pytest.mark.parametrize("way", ["preloaded", "opened"])
def test_library_finds_libucs_through_libucp(
    tree, libucp, host, user, real_libucs, way, has_libucs
):
    """A real libucs logs to standard output, and must get the lines where it is loaded."""
    message = "USER WARN +first 1 2.5 3 4 5 6 7 8 last$"
    command = [tree.tagwire, "run", host] if way == "preloaded" else [host, f"+{libucp}"]
    ours = run(*command, *[real_libucs] * has_libucs, user)
    texts = grep("^(?!.*USER)", ours.stdout)
    assert texts == ["1.22.0", *grep("^(?!.*USER)", run(host, user).stdout)[1:]]
    assert len(grep(f"file.c:7 .*{message}", ours.output)) == 1
    assert grep(message, ours.stdout if has_libucs else ours.stderr)


def test_libucs_own_lines_are_kept(tree, host, real_libucs):
    def count(*wrapper):
        return len(grep("DEBUG", run(*wrapper, host, real_libucs, env=debug).stdout))

    debug = {"UCX_LOG_LEVEL": "debug"}
    assert count(tree.tagwire, "run") == count() > 0


def test_script_cannot_turn_nixls_deep_binding_on(tree):
    script = ["env", "NIXL_UCX_DEEPBIND=1", "printenv", "NIXL_UCX_DEEPBIND"]
    assert run(tree.tagwire, "run", *script).text == "0"


def test_program_that_turns_deep_binding_on_is_told(tree, host, user):
    real_libucp = run(CC, f"-B{UCX}/lib", "-print-file-name=libucp.so").text
    line = "^tagwire: this job did not use Tagwire: the program set NIXL_UCX_DEEPBIND"
    assert grep(
        line, run(tree.tagwire, "run", host, "NIXL_UCX_DEEPBIND=1", real_libucp, user).stderr
    )
    assert not grep("tagwire", run(tree.tagwire, "run", host, real_libucp, user).stderr)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize(("mode", "ending"), [(0, {}), (2, {}), (2, {"TIDY": "1"})])
def test_summary_is_printed_once_and_names_the_path(tree, cc, mode, ending, transport):
    program = cc(HERE / "loading/untidy.c", *WITH_UCX)
    settings = TRANSPORTS[transport] | ending | {"TAGWIRE_SUMMARY": "on"}
    lines = run(tree.tagwire, "run", program, mode, env=settings).stderr
    assert len(grep(rf"sent to .* by {transport}\S*: 1 one-sided \(8 B\)", lines)) == 1
    assert len(grep("fallbacks:", lines)) == 2
