"""Python packages that ship their own UCX: UCXX, Dask's backend on it, and NIXL.

The wheels are installed in a virtual environment, and pytest runs in a network namespace with
loopback alone. One job runs many tests. It ends at the first that fails, crashes or hangs, and a
new job takes up the rest.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import cache, debian
from ..launch import Launcher, Route
from ..model import Result, Status, Suite
from ..process import Exit, HarnessError, build_step, supervise

HERE = Path(__file__).resolve().parents[2]
OWN_TESTS = HERE / "package_tests"
TEST_LIMIT = 180.0
PYTEST = ("pytest==9.*", "pytest-asyncio==1.*", "pytest-rerunfailures")
# This test of distributed-ucxx needs a GPU but does not skip without one: it waits for minutes.
LEFT_OUT = "::test_ucx_config_w_env_var["


@dataclass(frozen=True)
class Wheels:
    """`bare` are installed without what they depend on."""

    version: str
    whole: tuple[str, ...]
    bare: tuple[str, ...] = ()


UCXX = Wheels(
    "0.52",
    ("ucxx-cu12==0.52.*", "distributed-ucxx-cu12==0.52.*", "pandas", "pyarrow", "jsonschema"),
)
# NIXL asks for PyTorch, and for its builds for two versions of CUDA. Host memory needs neither.
NIXL = Wheels("1.5.2", ("numpy",), bare=("nixl==1.5.2", "nixl-cu12==1.5.2"))


class Journal:
    """The file that pytest_journal.py writes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._size = 0
        self._grown = time.monotonic()
        path.touch()

    def overdue(self, _elapsed: float) -> bool:
        if (size := self.path.stat().st_size) > self._size:
            self._size, self._grown = size, time.monotonic()
        return time.monotonic() - self._grown > TEST_LIMIT

    def _lines(self) -> list[str]:
        return self.path.read_text().split("\n")[:-1]

    def collected(self) -> list[str]:
        return list(json.loads(self._lines()[0])) if self._lines() else []

    def results(self) -> list[Result]:
        records = map(json.loads, self._lines()[1:])
        return [Result(test, Status(status), *rest) for test, status, *rest in records]


class WheelSuite(Suite):
    """`files` matches test files of our own, unless `shipped` names a folder of them in a wheel."""

    def __init__(
        self,
        name: str,
        folder: Path,
        route: Route,
        wheels: Wheels,
        files: str = "test_*.py",
        shipped: str | None = None,
    ) -> None:
        super().__init__(name, folder, route)
        self._wheels, self._files, self._shipped = wheels, files, shipped
        self._build = folder / f"build-{wheels.version}"

    def _root(self) -> Path:
        if self._shipped is None:
            return OWN_TESTS
        return min(self._build.glob("venv/lib/python*/site-packages")) / self._shipped

    def prepare(self) -> str:
        stamp = self._build / "installed"
        if not stamp.exists():
            self._install()
            stamp.touch()
        # The stock side's results hold only for the tests that gave them.
        sources = b"".join(path.read_bytes() for path in sorted(self._root().glob("*.py")))
        return f"{self._wheels.version}-{hashlib.sha256(sources).hexdigest()[:8]}"

    def _install(self) -> None:
        if sys.base_prefix == "/usr":
            debian.require("python3-venv")
        print(f"{self.name}: installing in {self._build}")
        build = cache.emptied(self._build)
        pip = ["venv/bin/python", "-m", "pip", "install", "--only-binary=:all:"]
        steps = {
            "venv": [sys.executable, "-m", "venv", "venv"],
            "install": [*pip, *PYTEST, *self._wheels.whole],
        }
        if self._wheels.bare:
            steps["install-bare"] = [*pip, "--no-deps", *self._wheels.bare]
        for name, command in steps.items():
            build_step(command, cwd=build, log=build / f"{name}.log")

    def _pytest(
        self, job: str, arguments: Sequence[str | Path], launcher: Launcher
    ) -> tuple[Exit, list[str], list[Result]]:
        """Return how pytest ended, the tests that it collected, and the results that it gave."""
        root, programs = self._root(), self._build / "venv/bin"
        options = ["-c", f"{OWN_TESTS}/pytest.ini", f"--rootdir={root}", f"--confcutdir={root}"]
        with tempfile.TemporaryDirectory(prefix="tagwire-", ignore_cleanup_errors=True) as scratch:
            journal = Journal(Path(scratch) / "journal")
            ended = supervise(
                [
                    HERE / "loopback-only",
                    *launcher.wrapper,
                    programs / "pytest",
                    *options,
                    *arguments,
                ],
                cwd=Path(scratch),
                log=launcher.log_of(job),
                environment={
                    **launcher.environment,
                    "CONFORMANCE_JOURNAL": str(journal.path),
                    "CONFORMANCE_LIBRARY": "tagwire" if launcher.wrapper else "ucx",
                    "PATH": f"{programs}:{os.environ['PATH']}",
                    "PYTHONDONTWRITEBYTECODE": "1",
                    "PYTHONPATH": str(HERE),
                    "TMPDIR": scratch,
                    "UCXPY_IFNAME": "lo",
                },
                overdue=journal.overdue,
            )
            return ended, journal.collected(), journal.results()

    def tests(self) -> list[str]:
        arguments: list[str | Path] = ["--collect-only", *sorted(self._root().glob(self._files))]
        ended, tests, _ = self._pytest(
            f"list {self.name}", arguments, self.route.stock(self._build)
        )
        if ended.code != 0:
            raise HarnessError(f"cannot list the tests ({ended.describe()}); see {ended.log}")
        return [test for test in tests if LEFT_OUT not in test]

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        pending = list(tests)
        while pending:
            results = self._run_job(pending, launcher)
            yield from results
            finished = {result.test for result in results}
            pending = [test for test in pending if test not in finished]

    def _run_job(self, tests: Sequence[str], launcher: Launcher) -> list[Result]:
        """Run `tests` until one goes wrong, and return the results so far: at least one."""
        arguments = ["--exitfirst", *(f"{self._root()}/{test}" for test in tests)]
        ended, order, results = self._pytest(f"from {tests[0]}", arguments, launcher)
        if sorted(order) != sorted(tests):
            raise HarnessError(f"the job did not start ({ended.describe()}); see {ended.log}")
        if not any(result.status is Status.FAILED for result in results):
            if len(results) < len(order):
                results.append(Result.of_job(order[len(results)], ended, "the job exited early"))
            # NIXL crashes on its own UCX as Python exits, so only Tagwire answers for the exit.
            elif ended.code != 0 and launcher.wrapper:
                results[-1] = Result.of_job(order[-1], ended, None)
        return [replace(result, log=str(ended.log)) for result in results]
