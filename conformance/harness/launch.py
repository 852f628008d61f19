"""Starts MPI jobs on one PML, confined to this machine's loopback interface."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from .process import Command, Exit, supervise

MPICC = "mpicc.openmpi"
MPIRUN = "mpirun.openmpi"

_OPTIONS = (
    *("--oversubscribe", "--bind-to", "none"),
    *("--mca", "oob_tcp_if_include", "lo"),
    *("--mca", "btl_tcp_if_include", "lo"),
    # These components open network devices without regard to the two settings above.
    *("--mca", "btl", "^uct,openib,ofi,usnic"),
    *("--mca", "mtl", "^ofi"),
    *("--mca", "odls_base_sigkill_timeout", "0"),
)


@dataclass(frozen=True)
class Launcher:
    """`prefix` is the command up to mpirun's options. Each job leaves a log in `logs`."""

    prefix: tuple[str, ...]
    logs: Path

    @classmethod
    def ob1(cls, logs: Path) -> "Launcher":
        # Open MPI does not count spawned ranks when it decides whether to spin.
        yielding = ("--mca", "mpi_yield_when_idle", "1")
        # Debian turns off osc/pt2pt, without which some kinds of window cannot be made.
        windows = ("--mca", "osc", "^ucx")
        return cls((MPIRUN, "--mca", "pml", "ob1", *yielding, *windows), logs)

    @classmethod
    def tagwire(cls, logs: Path) -> "Launcher":
        return cls(("tagwire", "run", MPIRUN), logs)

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
        with tempfile.TemporaryDirectory(prefix="tagwire-", ignore_cleanup_errors=True) as scratch:
            return supervise(
                [*self.prefix, *as_root, *_OPTIONS, "-n", str(ranks), *program],
                cwd=cwd,
                log=self.logs / _log_name(job),
                environment={
                    "TMPDIR": scratch,
                    "OMP_NUM_THREADS": "1",
                    "OPENBLAS_NUM_THREADS": "1",
                    **(environment or {}),
                },
                overdue=overdue,
            )


def after(limit: float) -> Callable[[float], bool]:
    """Return an `overdue` test for a fixed limit in seconds."""
    return lambda elapsed: elapsed > limit


def _log_name(job: str) -> str:
    readable = re.sub(r"[^\w.]+", "-", job)[:80]
    return f"{readable}-{hashlib.sha256(job.encode()).hexdigest()[:6]}.log"
