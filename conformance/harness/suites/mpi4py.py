"""mpi4py's whole test suite at 1, 2 and 3 ranks.

One job runs many tests, through mpi4py_driver.py. It ends at the first test that fails,
crashes or hangs, and a new job takes up the rest, so no test inherits another's wreckage.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from .. import cache, debian
from ..hosts import COMPILERS
from ..launch import Launcher, Route, after
from ..model import Result, Status, Suite
from ..process import HarnessError, build_step

VERSION = "4.1.2"
RANK_COUNTS = (1, 2, 3)
TEST_LIMIT = 60.0
START_LIMIT = 120.0
# On any PML, an mpirun that has served many spawns is liable to hang in a later one, so
# each test that spawns gets a job to itself.
SPAWNING = ("/test_spawn.", "/test_util_pool.TestProcessPool.")
DRIVER = Path(__file__).resolve().parents[2] / "mpi4py_driver.py"
# Stands for the clean end of the job, after its last test.
FINALIZE = "MPI_Finalize"


class Journal:
    """The files in which a job's ranks record that they began, and then each test's outcome."""

    def __init__(self, folder: Path, ranks: int) -> None:
        self._paths = [folder / f"rank-{rank}" for rank in range(ranks)]
        self._step = 0
        self._step_began = time.monotonic()
        for path in self._paths:
            path.touch()

    def overdue(self, _elapsed: float) -> bool:
        """Tell whether the slowest rank has spent too long on its present step."""
        step = min(path.read_bytes().count(b"\n") for path in self._paths)
        if step > self._step:
            self._step, self._step_began = step, time.monotonic()
        return time.monotonic() - self._step_began > (TEST_LIMIT if step else START_LIMIT)

    def began(self) -> bool:
        return all(path.stat().st_size > 0 for path in self._paths)

    def outcomes(self, tests: Sequence[str]) -> Iterator[Result]:
        """Yield the results of the leading `tests` that every rank finished, or one failed."""
        by_rank = [path.read_text().split("\n")[1:-1] for path in self._paths]
        for index, test in enumerate(tests):
            records = [json.loads(lines[index]) for lines in by_rank if index < len(lines)]
            results = [Result(test, Status(status), *rest) for status, *rest in records]
            failed = [result for result in results if result.status is Status.FAILED]
            if failed:
                yield failed[0]
            if failed or len(results) < len(by_rank):
                return
            # Some tests skip on the ranks that have no part in them.
            yield max(results, key=lambda result: (result.status is Status.PASSED, result.seconds))


class Mpi4py(Suite):
    def __init__(self, name: str, folder: Path, route: Route) -> None:
        super().__init__(name, folder, route)
        self._build = folder / f"build-{VERSION}"
        self._python = self._build / "venv/bin/python"
        self._source = self._build / f"mpi4py-{VERSION}"
        self._index = self._build / "tests.json"

    def prepare(self) -> str:
        if not (self._index.exists() and self._python.exists()):
            self._fetch_and_build()
            tests = [test for ranks in RANK_COUNTS for test in self._discover(ranks)]
            self._index.write_text(json.dumps(tests))
        return VERSION

    def _fetch_and_build(self) -> None:
        debian.require("gcc")
        if sys.base_prefix == "/usr":
            debian.require("python3-dev", "python3-venv")
        print(f"{self.name}: fetching and building in {self._build}")
        build = cache.emptied(self._build)
        pip = [str(self._python), "-m", "pip"]
        steps = {
            "venv": [sys.executable, "-m", "venv", "venv"],
            "download": [*pip, "download", "--no-binary=mpi4py", f"mpi4py=={VERSION}"],
            "unpack": ["tar", "-xf", f"{self._source}.tar.gz"],
            # Some tests skip without cffi or setuptools.
            "install": [*pip, "install", str(self._source), "numpy", "cffi", "setuptools"],
        }
        # Optimising the bindings would only lengthen the build.
        mpicc = self.route.host.tool("mpicc")
        environment = COMPILERS | {
            "MPI4PY_BUILD_MPICC": shutil.which(mpicc) or mpicc,
            "CFLAGS": "-O0 -g0",
            "LDFLAGS": " ".join(self.route.host.link_flags()),
            # A wheel from the cache would be for another MPI.
            "PIP_NO_CACHE_DIR": "1",
        }
        for name, command in steps.items():
            build_step(command, cwd=build, log=build / f"{name}.log", environment=environment)

    def _discover(self, ranks: int) -> list[str]:
        listing = self._build / f"listing-{ranks}.json"
        ended = replace(self.route, on_ucx=False).stock(self._build).run(
            f"list-{ranks}",
            ranks,
            [self._python, DRIVER, "list", listing],
            cwd=self._source,
            overdue=after(START_LIMIT),
        )
        if ended.code != 0:
            raise HarnessError(f"cannot list the tests ({ended.describe()}); see {ended.log}")
        return [f"n{ranks}/{name}" for name in [*json.loads(listing.read_text()), FINALIZE]]

    def tests(self) -> list[str]:
        return list(json.loads(self._index.read_text()))

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        for ranks in RANK_COUNTS:
            pending = [test for test in tests if test.startswith(f"n{ranks}/")]
            while pending:
                results = self._run_job(ranks, _next_job(pending), launcher)
                yield from results
                pending = pending[len(results) :]

    def _run_job(self, ranks: int, tests: Sequence[str], launcher: Launcher) -> list[Result]:
        """Run `tests` until one goes wrong, and return the results so far: at least one."""
        cases = [test for test in tests if not test.endswith(f"/{FINALIZE}")]
        with tempfile.TemporaryDirectory(prefix="tagwire-mpi4py-") as name:
            folder = Path(name)
            (folder / "plan.json").write_text(json.dumps([c.partition("/")[2] for c in cases]))
            journal = Journal(folder, ranks)
            ended = launcher.run(
                f"from {tests[0]}",
                ranks,
                [self._python, DRIVER, "run", folder],
                cwd=self._source,
                overdue=journal.overdue,
                # Spawned pool workers import the test modules too.
                environment={"PYTHONPATH": str(self._source / "test")},
            )
            if not journal.began():
                raise HarnessError(f"the job did not start ({ended.describe()}); see {ended.log}")
            results = list(journal.outcomes(cases))

        if not any(result.status is Status.FAILED for result in results):
            if len(results) < len(cases):
                results.append(Result.of_job(cases[len(results)], ended, "the job exited early"))
            elif len(cases) < len(tests):
                results.append(replace(Result.of_job(tests[-1], ended, None), seconds=0.0))
            elif ended.code != 0:
                results[-1] = Result.of_job(cases[-1], ended, None)
        return [replace(result, log=str(ended.log)) for result in results]


def _next_job(pending: Sequence[str]) -> Sequence[str]:
    shared = takewhile(lambda test: not any(mark in test for mark in SPAWNING), pending)
    return list(shared) or pending[:1]
