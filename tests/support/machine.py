"""Runs a command under a time limit. pytest shows each command and its output if the test fails."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.end_session import end_session

Word = str | int | Path
Variables = Mapping[str, Word]


def grep(pattern: str, text: str) -> list[str]:
    """The lines of the text in which the regular expression is found."""
    return [line for line in text.splitlines() if re.search(pattern, line)]


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def text(self) -> str:
        """The standard output, less its last newline."""
        return self.stdout.rstrip("\n")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class Machine:
    """A place to run commands: this machine, or the namespaces that `prefix` enters."""

    patience = 1  # --patience multiplies every time limit.

    def __init__(self, prefix: Sequence[Word] = ()) -> None:
        self.prefix = prefix

    def run(
        self,
        *command: Word,
        env: Variables | None = None,
        cwd: Path | None = None,
        seconds: int = 60,
        check: bool = True,
    ) -> Outcome:
        """Run a command with `env` added to the environment. With `check`, it must succeed.

        Running out of time always fails the test.
        """
        __tracebackhide__ = True
        words = [str(word) for word in (*self.prefix, *command)]
        variables = {name: str(value) for name, value in (env or {}).items()}
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        print("$", *settings, shlex.join(words), flush=True)
        seconds *= self.patience
        status, stdout, stderr = self._execute(words, variables, cwd or self.scratch, seconds)
        print(stdout + stderr, end="", flush=True)
        shown = shlex.join(map(str, command))
        if status is None:
            pytest.fail(f"no end after {seconds} s: {shown}")
        if check and status != 0:
            pytest.fail(f"exit status {status}: {shown}")
        return Outcome(status, stdout, stderr)

    @property
    def scratch(self) -> Path:
        """The folder that commands start in, and may write in."""
        return Path.cwd()

    def put(self, file: Path) -> Path:
        """Where this machine's commands find one of the test's files."""
        return file

    def two_cores(self) -> list[int]:
        """Each of pytest's workers gets another pair, where there are enough."""
        cores = sorted(os.sched_getaffinity(0))
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        return [cores[(2 * worker + index) % len(cores)] for index in range(2)]

    def _execute(
        self, words: list[str], variables: dict[str, str], cwd: Path, seconds: int
    ) -> tuple[int | None, str, str]:
        """The status, which is None after the time limit, and the two streams."""
        # Files, unlike pipes, need no reader and do not wait for a process that is left behind.
        with (
            tempfile.TemporaryFile("a+", errors="replace") as stdout,
            tempfile.TemporaryFile("a+", errors="replace") as stderr,
        ):
            process = subprocess.Popen(
                words,
                cwd=cwd,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
            status = None
            try:
                with suppress(subprocess.TimeoutExpired):
                    status = process.wait(seconds)
            finally:
                end_session(process)
            stdout.seek(0)
            stderr.seek(0)
            return status, stdout.read(), stderr.read()


THIS_MACHINE = Machine()
run = THIS_MACHINE.run
