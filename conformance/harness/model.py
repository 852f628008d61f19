"""What a suite is, and what running one of its tests yields."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from .launch import Launcher, Route
from .process import Exit


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Result:
    test: str
    status: Status
    seconds: float = 0.0
    reason: str = ""
    log: str = ""

    @classmethod
    def of_job(cls, test: str, ended: Exit, fault: str | None) -> "Result":
        """Judge a job by how it ended, and then by the `fault` found in its output."""
        if ended.code is None:
            status, reason = Status.TIMED_OUT, ended.describe()
        elif ended.code != 0:
            status, reason = Status.FAILED, ended.describe()
        else:
            status, reason = (Status.FAILED, fault) if fault else (Status.PASSED, "")
        return cls(test, status, ended.seconds, reason, str(ended.log))


Results = Mapping[str, Result]


class Suite(ABC):
    """An outside suite. `folder` is its own part of the cache, and outlives the run."""

    def __init__(self, name: str, folder: Path, route: Route) -> None:
        self.name = name
        self.folder = folder
        self.route = route

    @abstractmethod
    def prepare(self) -> str:
        """Install, fetch and build whatever is missing, and return the suite's version."""

    @abstractmethod
    def tests(self) -> list[str]:
        """Name every test, in running order."""

    @abstractmethod
    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        """Yield one result for each of `tests`."""
