"""The verbs transport on software RoCE, through the C API. mpi-tests/test_verbs.py has the jobs."""

import json
from pathlib import Path

import pytest
from support.c_programs import VALGRIND
from support.guest import IN_GUEST
from support.machine import THIS_MACHINE, grep

pytestmark = IN_GUEST
in_both_extents = pytest.mark.parametrize(
    "extent", ["short", pytest.param("full", marks=pytest.mark.slow)]
)


@pytest.fixture
def verbs_program(guest_program):
    return lambda name: guest_program(name, "-rdynamic", "-libverbs", "-ldl")


def test_info(guest):
    assert grep("^  verbs .*rxe0.*  usable", guest.as_user("tagwire", "info").stdout)


def test_info_without_the_plugin(guest):
    guest.run("install", "-D", "tree/bin/tagwire", "bare/bin/tagwire")
    info = guest.as_user("bare/bin/tagwire", "info").stdout
    assert grep("^  verbs .*rxe0.*  unusable: the plugin cannot be loaded", info)


def test_transfers(guest, verbs_program):
    guest.as_user(verbs_program("verbs_transfers"))


@in_both_extents
def test_registration_cache(guest, verbs_program, extent):
    guest.as_user(verbs_program("verbs_cache"), extent)


@pytest.mark.slow
def test_registration_cache_as_root(guest, verbs_program):
    guest.run(verbs_program("verbs_cache"), seconds=180)


@in_both_extents
def test_device_memory(guest, verbs_program, cuda_standin, extent):
    driver = guest.put(cuda_standin / "libcuda.so.1")
    libraries = {"LD_LIBRARY_PATH": f"{guest.lib}:{driver.parent}"}
    guest.as_user(verbs_program("verbs_cuda"), extent, env=libraries)


@pytest.mark.slow
def test_failure(guest, verbs_program):
    guest.as_user(verbs_program("verbs_failure"))


@pytest.mark.slow
def test_failover(guest, verbs_program):
    guest.run(verbs_program("verbs_failover"), seconds=300)


@pytest.mark.slow
def test_listeners(guest, verbs_program):
    guest.as_user(verbs_program("verbs_listeners"))


@pytest.mark.slow
def test_under_valgrind(guest, verbs_program):
    suppressions = guest.put(Path(__file__).with_name("valgrind.supp"))
    options = ["--read-inline-info=no", f"--suppressions={suppressions}"]
    guest.as_user(*VALGRIND, *options, verbs_program("verbs_memcheck"))


@pytest.mark.slow
def test_transport_contract(guest):
    cargo = "cargo", "test", "--locked", "--lib", "--no-run", "--message-format=json"
    built = THIS_MACHINE.run(*cargo, cwd=Path(__file__).parents[2], seconds=900).stdout
    (tests,) = filter(None, (json.loads(line).get("executable") for line in built.splitlines()))
    # The plugin is looked for beside the program.
    guest.run("install", guest.put(Path(tests)), "tree/bin/unit-tests")
    outcome = guest.as_user("tree/bin/unit-tests", "--ignored", "verbs_keeps_the_contract")
    assert "1 passed" in outcome.stdout
