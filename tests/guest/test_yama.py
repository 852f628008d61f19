"""An ordinary user's paths, and who can read a rank, under each of Yama's scopes."""

from pathlib import Path

import pytest
from support.guest import IN_GUEST
from support.machine import grep

pytestmark = IN_GUEST
PTRACE_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"


@pytest.fixture
def job(guest, mpicc, open_mpi):
    """`job(text, *words)` runs three ranks, all of whose shared-memory paths must say `text`."""

    def run_job(text, *words):
        program = guest.put(mpicc(Path(__file__).with_name("yama_mpi.c")))
        options = ["--oversubscribe", "--mca", "btl", "self", "--mca", "smsc", "^cma", "-n", 3]
        variables = {"TAGWIRE_LOG": "info", "OMPI_MCA_oob_tcp_if_include": "lo"}
        launch = ["tagwire", "run", open_mpi.mpirun, *options, *words, program]
        log = guest.as_user(*launch, env=variables).output
        # Each rank has a path to the two others and their services, and each service one back.
        assert len(grep(f"path to .* is shm.*{text}", log)) >= 18
        assert grep("path to .* is .*shm", log) == grep(f"path to .* is .*shm.*{text}", log)

    return run_job


def info_says(guest, text, **variables):
    return grep(f"^  cma .*  {text}$", guest.as_user("tagwire", "info", env=variables).stdout)


class TestScope1:
    @pytest.fixture(autouse=True)
    def scope(self, guest):
        guest.write(PTRACE_SCOPE, 1)
        yield
        guest.write(PTRACE_SCOPE, 0)

    def test_c_api(self, guest, guest_program):
        guest.as_user(guest_program("yama_api"), 1)

    def test_info(self, guest):
        assert info_says(guest, "usable")

    def test_info_switched_off(self, guest):
        assert info_says(guest, "unusable: .*TAGWIRE_PTRACER is off", TAGWIRE_PTRACER=0)

    def test_mpirun_through_a_shell(self, job):
        """The shell stays between mpirun and the rank."""
        job(r"\+cma", "sh", "-c", '"$0"; exit $?')

    @pytest.mark.slow
    def test_mpirun_switched_off(self, job):
        job("TAGWIRE_PTRACER", "--mca", "pml_tagwire_ptracer", "off")

    @pytest.mark.slow
    def test_mpirun(self, job):
        job(r"\+cma")


class TestHigherScopes:
    @pytest.fixture(autouse=True, scope="class", params=[2, 3])
    def scope(self, guest, request):
        guest.write(PTRACE_SCOPE, request.param)
        yield request.param
        if request.param == 3:  # Only a boot leaves this scope.
            guest.shut_down()
        else:
            guest.write(PTRACE_SCOPE, 0)

    def test_c_api(self, guest, guest_program, scope):
        guest.as_user(guest_program("yama_api"), scope)

    def test_info(self, guest, scope):
        assert info_says(guest, f"unusable: kernel.yama.ptrace_scope is {scope}")

    @pytest.mark.slow
    def test_mpirun(self, job):
        job("ptrace_scope is above 1")
