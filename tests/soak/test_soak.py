"""The long runs. `make soak PARTS="fuzz asan"` picks test_fuzz and test_asan."""

import os
import platform
import re
from pathlib import Path

import pytest
from support.build import BUILD_SECONDS, ROOT, locked
from support.c_programs import PROGRAMS
from support.machine import run

pytestmark = pytest.mark.soak
each_program = pytest.mark.parametrize("name", PROGRAMS)
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
# The variables below set how long a run is, and this limit only ends one that hangs.
DAY = 24 * 3600
# The sanitizers are unstable options of rustc, which this opens to a stable one.
UNSTABLE = {"RUSTC_BOOTSTRAP": 1}
FUZZ_TARGETS = re.findall(
    r'(?:^ +|= )\("([\w-]+)", ', (ROOT / "tests/hostile/targets.rs").read_text(), re.M
)


def cargo(*arguments, **variables):
    return run("cargo", *arguments, env=variables, cwd=ROOT, seconds=DAY)


def build_library(triple, folder, **variables):
    """Build libtagwire.so for a target, and return its folder."""
    options = [
        "--lib",
        "--crate-type",
        "cdylib",
        "--target",
        triple,
        "--target-dir",
        TARGET / folder,
    ]
    profile = {"CARGO_PROFILE_DEV_OPT_LEVEL": 1, "CARGO_PROFILE_DEV_DEBUG": "line-tables-only"}
    cargo("rustc", "--locked", *options, **profile, **variables)
    soname = TARGET / folder / triple / "debug/libtagwire.so.0"
    run("ln", "-sf", "libtagwire.so", soname)
    return soname.parent


def cross_library(architecture):
    rust = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tagwire/cross-rust"
    with locked(rust.with_suffix(".lock")):
        if not (rust / "bin/rustc").exists():
            packages = [f"rust-std-{it}-unknown-linux-gnu" for it in ("aarch64", "powerpc64le")]
            create = ["micromamba", "create", "-y", "-q", "-p", rust, "-c", "conda-forge", "rust"]
            run(*create, *packages, seconds=BUILD_SECONDS)
    linker = f"CARGO_TARGET_{architecture.upper()}_UNKNOWN_LINUX_GNU_LINKER"
    variables = {"RUSTC": rust / "bin/rustc", linker: f"{architecture}-linux-gnu-gcc"}
    return build_library(f"{architecture}-unknown-linux-gnu", "cross", **variables)


@pytest.fixture(scope="module")
def asan_library():
    host = run("rustc", "--print", "host-tuple").text
    return build_library(
        host, "asan", RUSTFLAGS="-Zsanitizer=address -Zexternal-clangrt", **UNSTABLE
    )


@pytest.fixture(scope="module")
def aarch64_library():
    return cross_library("aarch64")


@pytest.fixture(scope="module")
def ppc64le_library():
    return cross_library("powerpc64le")


def test_simulation():
    seeds = os.environ.get("SEEDS") or "0-99999"
    ran = cargo("test", "--locked", "--lib", "jobs_keep_the_rules_and_drain", SEEDS=seeds)
    assert "ok. 0 passed" not in ran.stdout, "no test has that name"


def test_collectives():
    seeds = os.environ.get("SEEDS") or "0-4999"
    ran = cargo("test", "--locked", "--lib", "tests::collectives", SEEDS=seeds)
    assert "ok. 0 passed" not in ran.stdout, "no test has that name"


def test_loom():
    preemptions = os.environ.get("LOOM_MAX_PREEMPTIONS") or 4
    cargo("test", "--locked", "--test", "loom", LOOM_MAX_PREEMPTIONS=preemptions)


@pytest.mark.parametrize("target", FUZZ_TARGETS)
def test_fuzz(tree, on_provider, target):
    corpus = ROOT / "build/fuzz" / target
    corpus.mkdir(parents=True, exist_ok=True)
    options = [
        f"-max_total_time={os.environ.get('FUZZ_SECONDS') or 300}",
        f"-artifact_prefix={corpus}-",
        *"-malloc_limit_mb=64 -timeout=30 -len_control=0".split(),
        *"-verbosity=0 -print_funcs=0 -print_final_stats=1".split(),
    ]
    command = ["fuzz", "run", "--dev", "--target-dir", TARGET / "fuzz", "hostile", corpus]
    variables = {"TARGET": target, **UNSTABLE}
    if target == "ofi":
        variables |= on_provider("tcp") | {"LD_LIBRARY_PATH": tree.lib / "tagwire"}
    cargo(*command, "--", *options, **variables)


@pytest.mark.parametrize("name", ["cycles", "random_kills", "threads"])
def test_repetition(c_program, name):
    c_program(name, soak=True)


@each_program
def test_valgrind(c_program, name):
    c_program(name, under="valgrind")


@each_program
def test_asan(c_program, asan_library, name):
    c_program(name, under="asan", library=asan_library)


@each_program
def test_aarch64(c_program, aarch64_library, name):
    c_program(name, under="aarch64", library=aarch64_library)


@each_program
def test_ppc64le(c_program, ppc64le_library, name):
    c_program(name, under="ppc64le", library=ppc64le_library)


@each_program
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the library here is not for x86-64")
def test_nehalem(c_program, name):
    c_program(name, under="nehalem")
