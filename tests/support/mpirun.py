"""Builds a program of mpi-tests/ and runs it as a job."""

import os
import pwd
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from support.build import ROOT, Compiler, Tree
from support.machine import THIS_MACHINE, Machine, Outcome, Variables, Word, run
from support.open_mpi import AS_ROOT, OpenMpi

SOURCES = ROOT / "mpi-tests"

SETTINGS: dict[str, dict[str, str]] = {
    "default": {},
    "shm": {"TAGWIRE_TRANSPORTS": "self,shm"},
    "cma": {"TAGWIRE_TRANSPORTS": "self,shm,cma", "TAGWIRE_SINGLE_COPY": "always"},
    "budget": {"TAGWIRE_UNEXPECTED_BUDGET": "64k"},
    "tcp": {"TAGWIRE_TRANSPORTS": "tcp,self", "TAGWIRE_DEVICES": "lo"},
    # Only the one-sided tests know this variable: see mpi-tests/rma.h.
    "mixed": {"MPI_TESTS_ODD_RANKS_ON_TCP": "1", "TAGWIRE_DEVICES": "lo"},
    "verbs": {"TAGWIRE_TRANSPORTS": "verbs,self"},
}


@dataclass(frozen=True)
class Mpirun:
    """The `mpirun` fixture. dataclasses.replace gives one for another machine."""

    tree: Tree
    open_mpi: OpenMpi
    mpicc: Compiler
    pml: str
    machine: Machine = THIS_MACHINE
    patience: int = 1
    # The MCA parameters of every job. By default they keep mpirun's own traffic on loopback.
    parameters: Mapping[str, str] = field(default_factory=lambda: {"oob_tcp_if_include": "lo"})

    def __call__(
        self,
        program: str,
        *arguments: Word,
        setting: str = "default",
        ranks: int = 2,
        env: Variables | None = None,
        mca: Mapping[str, str] | None = None,
        options: Sequence[Word] = (),
        wrapper: Sequence[Word] = (),
        descriptors: int | None = None,
        unprivileged: bool = False,
        seconds: int = 60,
        check: bool = True,
    ) -> Outcome:
        """Run mpi-tests/PROGRAM.c. It is given two cores, so five ranks outnumber them anywhere.

        `options` go to mpirun, and `wrapper` starts each rank. `descriptors` limits the whole job,
        mpirun included.
        """
        __tracebackhide__ = True
        binary = self.machine.put(self.build(program))
        parameters = {**self.parameters, **(mca or {})}
        command: list[Word] = ["taskset", "-c", ",".join(map(str, self.machine.two_cores()))]
        if descriptors:
            command += ["prlimit", f"--nofile={descriptors}"]
        if self.pml == "ob1":
            parameters |= ob1_parameters(program)
            options = [*options, "-x", "MPI_TESTS_ON_OB1=1"]
        elif unprivileged and os.geteuid() == 0:
            binary = Path(shutil.copy(binary, self.machine.scratch))
            command += [*self._tagwire_without_privilege(), "run"]
        else:
            command += ["tagwire", "run"]
        command += [self.open_mpi.mpirun, "--oversubscribe", "--bind-to", "none", *options]
        command += [*self.open_mpi.mca_options(parameters), "-n", ranks]
        command += [*wrapper, binary, *arguments]

        variables: dict[str, Word] = {**AS_ROOT, "TMPDIR": self.machine.scratch}
        if program != "confined":  # That one must see a job's usual use of /dev/shm.
            for btl in ("vader", "sm"):
                variables[f"OMPI_MCA_btl_{btl}_backing_directory"] = self.machine.scratch
        variables |= {**SETTINGS[setting], **(env or {})}
        return self.machine.run(
            *command, env=variables, seconds=seconds * self.patience, check=check
        )

    def build(self, program: str) -> Path:
        return self.mpicc(SOURCES / f"{program}.c", "-O2", "-rdynamic", "-ldl", "-lm")

    def _tagwire_without_privilege(self) -> list[Word]:
        """The command that runs a copy of `tagwire` as `nobody`, who gets the scratch folder.

        Where Open MPI lies in a folder that is closed to that user, it runs as root with no
        capabilities, which has the same limits.
        """
        nobody, scratch = pwd.getpwnam("nobody"), self.machine.scratch
        setpriv = [
            "setpriv",
            f"--reuid={nobody.pw_uid}",
            f"--regid={nobody.pw_gid}",
            "--clear-groups",
        ]
        launcher = shutil.which(self.open_mpi.mpirun) or ""
        if run(*setpriv, "test", "-x", launcher, check=False).status != 0:
            return ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "tagwire"]
        copy = Tree(scratch / "install")
        shutil.copytree(self.tree.tagwire.parent, copy.tagwire.parent)
        shutil.copytree(
            self.tree.lib, copy.lib, symlinks=True, ignore=shutil.ignore_patterns("*.a")
        )
        for path in [scratch, *scratch.rglob("*")]:
            os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
        return [*setpriv, "env", f"HOME={scratch}", copy.tagwire]


def ob1_parameters(program: str) -> dict[str, str]:
    """What stock Open MPI needs to pass a portable test."""
    parameters = {"btl": "self,vader", "pml": "ob1", "mpi_yield_when_idle": "1"}
    if program.startswith("rma_"):  # avx saturates sums of 8 and 16 bits.
        parameters |= {"osc": "sm,pt2pt", "op": "^avx"}
    if program == "session_lifetimes":  # Some stock OSC crashes after a second start.
        parameters["osc"] = "sm"
    if program == "truncation":  # ob1's single copy overruns a short buffer.
        parameters["btl_vader_single_copy_mechanism"] = "none"
    if program in ("spawn", "clients"):  # vader does not reach another job.
        parameters |= {"btl": "self,vader,tcp", "btl_tcp_if_include": "lo"}
    return parameters


def need_memory(gib: int) -> None:
    """Skip the test unless so much memory is free."""
    lines = Path("/proc/meminfo").read_text().splitlines()
    available = 1024 * next(int(it.split()[1]) for it in lines if it.startswith("MemAvailable:"))
    cgroup = Path("/sys/fs/cgroup/memory.max")
    if cgroup.exists() and (limit := cgroup.read_text().strip()) != "max":
        available = min(available, int(limit))
    if available < gib << 30:
        pytest.skip(f"it needs {gib} GiB of free memory")
