"""Runs commands under a time limit, and leaves none of their processes behind."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .end_session import end_session

POLL_SECONDS = 0.25
BUILD_LIMIT = 1800.0

Command = Sequence[str | Path]


class HarnessError(Exception):
    """A suite could not be fetched, built or started."""


@dataclass(frozen=True)
class Exit:
    """How a command ended. `code` is None if it ran out of time."""

    code: int | None
    seconds: float
    log: Path

    def describe(self) -> str:
        if self.code is None:
            return f"stopped after {self.seconds:.0f} s"
        return f"exit status {self.code}"


def supervise(
    command: Command,
    *,
    cwd: Path,
    log: Path,
    environment: Mapping[str, str],
    overdue: Callable[[float], bool],
) -> Exit:
    """Run `command` into `log` until it exits or `overdue(elapsed seconds)` is true."""
    log.parent.mkdir(parents=True, exist_ok=True)
    started = time.monotonic()
    with log.open("w") as output:
        print(f"$ cd {cwd} && {shlex.join(map(str, command))}", file=output, flush=True)
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    code = None
    try:
        while code is None and not overdue(time.monotonic() - started):
            with suppress(subprocess.TimeoutExpired):
                code = child.wait(POLL_SECONDS)
    finally:
        end_session(child)
    return Exit(code, time.monotonic() - started, log)


def build_step(
    command: Command,
    *,
    cwd: Path,
    log: Path,
    environment: Mapping[str, str] | None = None,
    check: bool = True,
) -> None:
    """Run a download or a build. Running out of time is an error even without `check`."""
    ended = supervise(
        command,
        cwd=cwd,
        log=log,
        environment=environment or {},
        overdue=lambda elapsed: elapsed > BUILD_LIMIT,
    )
    if ended.code is None or (check and ended.code != 0):
        raise HarnessError(f"{command[0]} failed ({ended.describe()}); see {log}")


def output_of(*command: str) -> str:
    """Return what a quick query prints, whatever its exit status."""
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False).stdout
