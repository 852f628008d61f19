"""Jobs on libfabric: on its tcp and shm providers, on the shim, and in the guest on verbs."""

from dataclasses import replace

import pytest
from programs import PORTABLE, RANK_COUNTS
from support.guest import IN_GUEST
from support.ofi import PROVIDERS, with_devices

slow = pytest.mark.slow
QUICK = {("tcp", "send_modes", 2), ("shm", "ordering", 2), ("cxi", "probe", 2)}
# The guest's one boot has an hour for all of its tests, so it runs only these.
IN_THE_GUEST = ("send_modes", "sizes", "ordering", "collectives", "rma_sync", "rma_operations")
LOGGED = {"TAGWIRE_LOG": "info"}


@pytest.mark.parametrize(
    ("provider", "program", "ranks"),
    [
        pytest.param(*job, marks=() if job in QUICK else slow)
        for provider in PROVIDERS
        for program in PORTABLE
        for ranks in (RANK_COUNTS if provider == "tcp" else (2,))
        for job in [(provider, program, ranks)]
    ],
)
def test_portable(mpirun, on_provider, provider, program, ranks):
    mpirun(program, ranks=ranks, env=on_provider(provider))


@slow
@pytest.mark.parametrize("provider", ["tcp", "efa"])
@pytest.mark.parametrize(
    ("command", "ranks"),
    [("rma_passive", 5), ("rma_errors", 3), ("interval_timer 1000", 2), ("remapped", 2)],
)
def test_promise(mpirun, on_provider, provider, command, ranks):
    mpirun(*command.split(), ranks=ranks, env=on_provider(provider))


@slow
@pytest.mark.parametrize("provider", ["tcp", "efa"])
@pytest.mark.parametrize("program", ["device_messages", "device_windows"])
def test_cuda(mpirun, on_provider, cuda_standin, provider, program):
    mpirun(program, env=on_provider(provider) | {"LD_LIBRARY_PATH": cuda_standin})
    if provider == "efa":
        assert "device" in on_provider.seen()


def test_a_failed_trial_leaves_tcp(mpirun, on_provider):
    failing = {"OFI_SHIM_SENDS": "fail", "TAGWIRE_TRANSPORTS": "ofi,tcp,self"}
    output = mpirun("probe", env=on_provider("opx") | failing | LOGGED).output
    assert "is tcp (" in output and "opx on lo does not reach it: a send has failed" in output


@slow
@pytest.mark.parametrize(
    ("provider", "reason"),
    [("shm", "the providers differ"), ("none", "at the peer, libfabric has no provider")],
)
def test_a_rank_on_another_provider_gets_tcp(mpirun, on_provider, provider, reason):
    script = f'[ "$OMPI_COMM_WORLD_RANK" = 0 ] || export FI_PROVIDER={provider}; exec "$@"'
    env = on_provider("tcp") | {"TAGWIRE_TRANSPORTS": "ofi,tcp,self"} | LOGGED
    output = mpirun("probe", env=env, wrapper=["sh", "-c", script, "sh"]).output
    assert "is tcp (" in output and reason in output


@slow
def test_an_adapter_needs_no_setting(mpirun, on_provider):
    env = on_provider("cxi") | {"TAGWIRE_TRANSPORTS": "^shm"} | LOGGED
    output = mpirun("probe", env=env, wrapper=with_devices("mkdir -p cxi/cxi0")).output
    assert "is ofi (cxi on lo)" in output


@slow
def test_a_repeated_frame_ends_its_connection(mpirun, on_provider):
    job = mpirun("ordering", env=on_provider("opx") | {"OFI_SHIM_SENDS": "repeat"}, check=False)
    assert job.status != 0 and "was cut off: it sent a frame" in job.output


@slow
def test_shared_memory_comes_first(mpirun, on_provider):
    env = on_provider("tcp") | {"TAGWIRE_TRANSPORTS": "shm,ofi,self"} | LOGGED
    assert "ofi (" not in mpirun("probe", env=env).output


@slow
@pytest.mark.parametrize("program", IN_THE_GUEST)
@pytest.mark.parametrize(
    "provider", [pytest.param(f"verbs;ofi_{it}", id=it, marks=IN_GUEST) for it in ("rxm", "rxd")]
)
def test_in_the_guest(mpirun, guest, provider, program):
    env = {"TAGWIRE_TRANSPORTS": "ofi,self", "FI_PROVIDER": provider} | LOGGED
    env["FI_UNIVERSE_SIZE"] = "16"  # By default ofi_rxm asks for a longer queue than rxe has.
    output = replace(mpirun, machine=guest, patience=10)(program, env=env).output
    assert f"is ofi ({provider} on rxe" in output
