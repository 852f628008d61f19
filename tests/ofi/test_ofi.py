"""The libfabric transport, through the C API. mpi-tests/test_ofi.py has the jobs."""

import shutil
from pathlib import Path

import pytest
from support.build import unit_tests
from support.machine import grep, run
from support.ofi import PROVIDERS, SHIMMED, with_devices

slow = pytest.mark.slow


@slow
@pytest.mark.parametrize("provider", PROVIDERS)
def test_transport_contract(tree, on_provider, provider):
    env = on_provider(provider) | {"LD_LIBRARY_PATH": tree.lib / "tagwire"}
    outcome = run(unit_tests(), "--ignored", "ofi_keeps_the_contract", env=env, seconds=300)
    assert "1 passed" in outcome.stdout
    if provider in SHIMMED:
        assert on_provider.seen() == {"reordered", "read", "write"}


@slow
def test_impostor(tree, on_provider):
    env = on_provider("tcp") | {"LD_LIBRARY_PATH": tree.lib / "tagwire", "SEEDS": "0-49"}
    outcome = run(unit_tests("--test=hostile"), "--ignored", env=env, seconds=600)
    assert "1 passed" in outcome.stdout


@pytest.mark.parametrize(
    ("provider", "extent"),
    [("efa", "short"), *(pytest.param(it, "full", marks=slow) for it in PROVIDERS)],
)
def test_promises(tree, cc, on_provider, provider, extent):
    program = cc(Path(__file__).with_name("promises.c"), *tree.flags())
    run(program, provider, extent, env=on_provider(provider) | {"LD_LIBRARY_PATH": tree.lib})


def ofi_rows(*wrapper, **variables):
    return "\n".join(grep("^  ofi ", run(*wrapper, "tagwire", "info", env=variables).stdout))


def test_info_gives_each_domain_its_reason(on_provider):
    variables = on_provider("tcp") | {"FI_PROVIDER": "tcp,shm"}
    rows = ofi_rows(**variables)
    assert grep("tcp.* on lo +usable", rows)
    assert grep("shm on shm +unusable: tcp.* on lo comes first", rows)
    rows = ofi_rows(**variables | {"FI_PROVIDER": "none"})
    assert "unusable: libfabric has no provider for this host with FI_PROVIDER=none" in rows
    assert "unusable: TAGWIRE_TRANSPORTS leaves it out" in ofi_rows(TAGWIRE_TRANSPORTS="^ofi")


def test_info_without_the_plugin(tree):
    Path("bin").mkdir()
    shutil.copy(tree.tagwire, "bin")
    info = run("bin/tagwire", "info", env={"TAGWIRE_TRANSPORTS": "ofi"}).stdout
    assert grep("^  ofi .*unusable: the plugin cannot be loaded", info)


def adapter(driver):
    return f"mkdir -p infiniband/a/device && ln -s ../{driver} infiniband/a/device/driver"


def test_libfabric_is_not_loaded_without_its_adapters(on_provider):
    variables = on_provider("tcp") | {"TAGWIRE_TRANSPORTS": "all", "LD_DEBUG": "files"}
    info = run(*with_devices(adapter("mlx5_core")), "tagwire", "info", env=variables)
    assert grep("^  ofi .*unusable: there is no Slingshot, EFA or Omni-Path adapter", info.stdout)
    assert "libc.so" in info.stderr and "libfabric" not in info.stderr


@pytest.mark.parametrize(
    ("provider", "devices"),
    [("cxi", "mkdir -p cxi/cxi0"), ("efa", adapter("efa")), ("opx", adapter("hfi1"))],
    ids=SHIMMED,
)
def test_an_adapter_selects_its_provider(on_provider, provider, devices):
    variables = on_provider(provider) | {"TAGWIRE_TRANSPORTS": "all"}
    assert grep(f"{provider} on lo +usable", ofi_rows(*with_devices(devices), **variables))


@pytest.mark.parametrize("provider", ["opx", "tcp"])
def test_omni_path_has_verbs_only_without_opx(on_provider, provider):
    devices = f"{adapter('hfi1')} && cd infiniband/* && mkdir -p ports/1"
    variables = on_provider(provider) | {"TAGWIRE_TRANSPORTS": "all", "TAGWIRE_DEVICES": "all"}
    (row,) = grep(
        "^  verbs +port", run(*with_devices(devices), "tagwire", "info", env=variables).stdout
    )
    assert ("libfabric's opx drives it" in row) == (provider == "opx")


def test_an_adapter_selects_no_software_provider(on_provider):
    variables = on_provider("tcp") | {"TAGWIRE_TRANSPORTS": "all"}
    rows = ofi_rows(*with_devices(adapter("efa")), **variables)
    assert "unusable: libfabric has no provider for this host" in rows
