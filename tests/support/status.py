"""Asks `tagwire status` about a program that runs meanwhile."""

import json
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from support.machine import Machine, Outcome, Word


@dataclass(frozen=True)
class Running:
    machine: Machine
    job: Future[Outcome]

    def until(self, pattern: str, read: Callable[[], str]) -> str:
        """Give the first text in which the pattern is found."""
        __tracebackhide__ = True
        deadline = time.monotonic() + 60 * Machine.patience
        while not re.search(pattern, text := read()):
            if self.job.done() or time.monotonic() > deadline:
                pytest.fail(f"{pattern!r} never appeared")
            time.sleep(0.4)
        return text

    def status(self, pattern: str, *arguments: Word) -> str:
        __tracebackhide__ = True
        return self.until(pattern, lambda: self.machine.run("tagwire", "status", *arguments).stdout)

    def processes(self) -> list[Any]:
        (job,) = json.loads(self.status("", "--json"))["jobs"]
        return list(job["processes"])


@contextmanager
def running(machine: Machine, start: Callable[[], Outcome]) -> Iterator[Running]:
    """The program must end once there is a file `done`, as until_told.h has it."""
    with ThreadPoolExecutor(1) as pool:
        try:
            yield Running(machine, pool.submit(start))
        finally:
            Path("done").touch()
