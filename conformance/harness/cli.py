"""The command line, and the course of a run: prepare, Tagwire, baseline, verdict."""

import argparse
import io
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from . import cache
from .launch import Launcher
from .model import Results, Status, Suite
from .process import HarnessError
from .report import Report
from .suites import SUITES

PROGRESS_SECONDS = 30.0
_SETUP_ERRORS = (HarnessError, OSError, subprocess.TimeoutExpired)


@dataclass(frozen=True)
class Options:
    suites: list[str]
    patterns: list[str]
    baseline_only: bool
    fresh: bool
    list_only: bool


def _parse_options() -> Options:
    parser = argparse.ArgumentParser(
        description="Run outside MPI test suites on stock ob1 or UCX, and on Tagwire. "
        "Whatever passes there must pass on Tagwire.",
        epilog=f"Builds, baselines and logs are kept in {cache.root()}.",
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    add(
        "-k",
        "--test",
        dest="patterns",
        action="append",
        default=[],
        metavar="PATTERN",
        help="run the test of this name, or else those whose names contain this shell pattern; "
        "may be repeated",
    )
    add("--baseline-only", action="store_true", help="run on the stock transport alone")
    add("--fresh", action="store_true", help="run on it again, ignoring cached results")
    add("--list", dest="list_only", action="store_true", help="name the tests and run none")
    options = Options(**vars(parser.parse_intermixed_args()))
    for name in options.suites:
        if name not in SUITES:
            parser.error(f"unknown suite {name!r}; the suites are {', '.join(SUITES)}")
    if not (options.baseline_only or options.list_only or shutil.which("tagwire")):
        parser.error("tagwire is not on PATH; use `make conformance`, or --baseline-only")
    return options


def _select(tests: Sequence[str], patterns: Sequence[str]) -> list[str]:
    if not patterns:
        return list(tests)
    exact = set(patterns).intersection(tests)
    globs = [f"*{pattern}*" for pattern in patterns if pattern not in exact]
    return [test for test in tests if test in exact or any(fnmatchcase(test, g) for g in globs)]


def _run_pass(suite: Suite, pml: str, tests: Sequence[str], launcher: Launcher) -> Results:
    print(f"{suite.name} on {pml}: {len(tests)} to run, logs in {launcher.logs}")
    results = {}
    started = reported = time.monotonic()
    for result in suite.run(tests, launcher):
        results[result.test] = result
        if result.status in (Status.FAILED, Status.TIMED_OUT):
            print(f"  {result.test}: {result.status} ({result.reason})")
        if time.monotonic() - reported > PROGRESS_SECONDS:
            reported = time.monotonic()
            print(f"  {len(results)} of {len(tests)} done")
    print(f"{suite.name} on {pml}: took {time.monotonic() - started:.0f} s")
    return results


def _baseline(suite: Suite, folder: Path, tests: Sequence[str], fresh: bool) -> Results:
    """Return the stock results for `tests`, running those that the cache lacks."""
    with cache.locked(suite.folder):
        known = cache.load_results(folder)
        wanted = [test for test in tests if fresh or test not in known]
        if wanted:
            known |= _run_pass(suite, suite.route.stock_name, wanted, suite.route.stock(folder))
            # Failure throughout means a broken machine, which would excuse every later regression.
            if any(known[test].status is Status.PASSED for test in wanted):
                cache.save_results(folder, known)
    return {test: known[test] for test in tests}


def _run_suite(suite: Suite, options: Options, logs: Path, report: Report) -> int:
    """Add one suite to `report`, and return how many of its tests were selected."""
    with cache.locked(suite.folder):
        version = suite.prepare()
    tests = _select(suite.tests(), options.patterns)
    if options.list_only:
        print("".join(f"{suite.name}: {test}\n" for test in tests), end="")
        return len(tests)
    if not tests and options.patterns and not options.suites:
        return 0
    folder = suite.folder / f"baseline-{suite.name}-{version}"
    if options.baseline_only:
        stock = _baseline(suite, folder, tests, options.fresh)
        report.add_baseline(suite.name, suite.route.stock_name, stock)
        return len(tests)
    tagwire = _run_pass(suite, "Tagwire", tests, suite.route.tagwire(logs))
    cache.save_results(logs, tagwire)
    # The stock side takes hours where ranks outnumber cores, so it gets only the tests that did not
    # pass. One that passed comes along, to show that the stock side can pass any.
    unasked = set([test for test in tests if tagwire[test].status is Status.PASSED][1:])
    stock = _baseline(suite, folder, [test for test in tests if test not in unasked], options.fresh)
    report.add_comparison(suite.name, stock, tagwire)
    return len(tests)


def _run(options: Options, report: Report) -> None:
    logs = cache.new_run_folder()
    selected = 0
    for name in dict.fromkeys(options.suites or SUITES):
        try:
            suite = SUITES[name].suite(name, cache.root())
            selected += _run_suite(suite, options, logs / name, report)
        except _SETUP_ERRORS as error:
            report.add_error(name, str(error))
    if selected == 0 and not report.failures:
        report.add_error("--test", "no test matches; --list names them")


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    options = _parse_options()
    # Jobs run in sessions of their own, so only an exception here will end them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    report = Report()
    try:
        _run(options, report)
    except _SETUP_ERRORS as error:
        report.add_error("set-up", str(error))
    except KeyboardInterrupt:
        report.add_error("run", "interrupted")
    if report.failures or not options.list_only:
        print(report.text())
    return 1 if report.failures else 0
