"""Starts MPI jobs on one transport, confined to this machine's loopback interface."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .hosts import OPEN_MPI_4, Host
from .process import Command, Exit, supervise

_OPTIONS = (
    *("--oversubscribe", "--bind-to", "none"),
    *("--mca", "btl_tcp_if_include", "lo"),
    # These components open network devices without regard to that setting.
    *("--mca", "btl", "^uct,openib,ofi,usnic"),
    *("--mca", "mtl", "^ofi"),
    *("--mca", "odls_base_sigkill_timeout", "0"),
)
_HYDRA_OPTIONS = ("-launcher", "fork", "-iface", "lo")

# Open MPI 5's launcher refuses this, and has no traffic of its own within a host.
_OPTIONS_OF_4 = ("--mca", "oob_tcp_if_include", "lo")

# Open MPI does not count spawned ranks when it decides whether to spin.
_YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}
# Debian turns off osc/pt2pt, without which some kinds of window cannot be made.
_ON_OB1 = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_osc": "^ucx"}
# Open MPI takes UCX for shared memory and TCP only when it is told to.
_ON_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_osc": "sm,ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}
# MPICH would keep the traffic within a host on its own shared memory, and never call libucp.
_ALL_THROUGH_UCX = {"MPIR_CVAR_CH4_NETMOD": "ucx", "MPIR_CVAR_NOLOCAL": "1"}
ON_LOOPBACK = {"UCX_NET_DEVICES": "lo"}


@dataclass(frozen=True)
class Route:
    """An MPI, and whether Tagwire takes the place of UCX in it or of ob1."""

    host: Host
    on_ucx: bool

    @property
    def stock_name(self) -> str:
        return "UCX" if self.on_ucx else "ob1"

    def stock(self, logs: Path) -> "Launcher":
        choices = _ON_UCX | _ALL_THROUGH_UCX | ON_LOOPBACK if self.on_ucx else _ON_OB1
        return Launcher(self.host, (), _YIELDING | choices, logs)

    def tagwire(self, logs: Path) -> "Launcher":
        if self.on_ucx:
            choices = _ALL_THROUGH_UCX | ON_LOOPBACK
            return Launcher(self.host, ("tagwire", "run", "--ucx"), choices, logs)
        return Launcher(self.host, ("tagwire", "run"), {}, logs)


@dataclass(frozen=True)
class Launcher:
    """`wrapper` goes before the command. Each job leaves a log in `logs`."""

    host: Host
    wrapper: tuple[str, ...]
    environment: Mapping[str, str]
    logs: Path

    def log_of(self, job: str) -> Path:
        readable = re.sub(r"[^\w.]+", "-", job)[:80]
        return self.logs / f"{readable}-{hashlib.sha256(job.encode()).hexdigest()[:6]}.log"

    def run(
        self,
        job: str,
        ranks: int,
        program: Command,
        *,
        cwd: Path,
        overdue: Callable[[float], bool],
        environment: Mapping[str, str] | None = None,
    ) -> Exit:
        as_root = ("--allow-run-as-root",) if os.geteuid() == 0 else ()
        options: tuple[str, ...]
        options = (*as_root, *_OPTIONS) if self.host.family == "openmpi" else _HYDRA_OPTIONS
        options += _OPTIONS_OF_4 if self.host is OPEN_MPI_4 else ()
        with tempfile.TemporaryDirectory(prefix="tagwire-", ignore_cleanup_errors=True) as scratch:
            return supervise(
                [*self.wrapper, self.host.tool("mpiexec"), *options, "-n", str(ranks), *program],
                cwd=cwd,
                log=self.log_of(job),
                environment={
                    "TMPDIR": scratch,
                    "OMP_NUM_THREADS": "1",
                    "OPENBLAS_NUM_THREADS": "1",
                    **self.environment,
                    **(environment or {}),
                },
                overdue=overdue,
            )


def after(limit: float) -> Callable[[float], bool]:
    """Return an `overdue` test for a fixed limit in seconds."""
    return lambda elapsed: elapsed > limit
