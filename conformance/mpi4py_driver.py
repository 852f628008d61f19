"""Runs inside each rank, from the top of mpi4py's source tree.

    list FILE     write the ids of all tests to FILE, as JSON
    run FOLDER    run the ids in FOLDER/plan.json, recording outcomes in FOLDER/rank-N

A record is one line of JSON: [status, seconds, reason]. An empty line precedes the first.
"""

import faulthandler
import importlib
import json
import signal
import socket
import sys
import time
import unittest
from collections.abc import Iterable, Iterator
from pathlib import Path

WORLD = importlib.import_module("mpi4py.MPI").COMM_WORLD


def flatten(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from flatten(item)
        else:
            yield item


def discover(modules: Iterable[str]) -> dict[str, unittest.TestCase]:
    loader = unittest.TestLoader()
    suite = unittest.TestSuite(loader.discover("test", f"{module}.py") for module in modules)
    if loader.errors:
        print(*loader.errors, sep="\n", file=sys.stderr, flush=True)
        WORLD.Abort(1)
    return {case.id(): case for case in flatten(suite)}


def run_case(case: unittest.TestCase) -> tuple[str, str]:
    """Run one test with its fixtures, and return its status and the reason."""
    result = unittest.TestResult()
    unittest.TestSuite([case]).run(result)
    for _, trace in result.errors + result.failures:
        print(f"rank {WORLD.rank}: {trace}", file=sys.stderr, flush=True)
        return "failed", f"rank {WORLD.rank}: {trace.strip().splitlines()[-1][:200]}"
    if not result.wasSuccessful():
        return "failed", "unexpected success"
    # A skipped subtest is listed as an object of its own, and leaves its test passed.
    skips = [reason for skipped, reason in result.skipped if skipped is case or not result.testsRun]
    return ("skipped", skips[0]) if skips else ("passed", "")


def run_plan(folder: Path) -> None:
    plan = json.loads((folder / "plan.json").read_text())
    cases = discover(sorted({name.partition(".")[0] for name in plan}))
    with (folder / f"rank-{WORLD.rank}").open("a", buffering=1) as journal:
        print(file=journal)
        for name in plan:
            # With the ranks in step, a crash or hang falls on the test that caused it.
            WORLD.Barrier()
            if WORLD.rank == 0:
                print(name, file=sys.stderr, flush=True)
            started = time.monotonic()
            status, reason = run_case(cases.pop(name))
            print(json.dumps([status, time.monotonic() - started, reason]), file=journal)
            if status == "failed":
                WORLD.Abort(1)
        WORLD.Barrier()


def main() -> None:
    action, path = sys.argv[1:]
    faulthandler.register(signal.SIGTERM, chain=True)
    # The test of MPI_Comm_join listens on this name, which must stay on loopback.
    socket.gethostname = lambda: "localhost"
    if action == "run":
        run_plan(Path(path))
    else:
        names = list(discover(["test_*"]))
        if WORLD.rank == 0:
            Path(path).write_text(json.dumps(names))


if __name__ == "__main__":
    main()
