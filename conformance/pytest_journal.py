"""A pytest plugin that records each test's outcome at once, so that a crash or a hang loses none.

CONFORMANCE_JOURNAL names the file. Its first line lists the collected tests, and each later one has
a test's status, seconds and reason.
"""

import json
import os
from pathlib import Path
from typing import Any

_phases: list[Any] = []


def _record(entry: object) -> None:
    with Path(os.environ["CONFORMANCE_JOURNAL"]).open("a") as journal:
        print(json.dumps(entry), file=journal)


def pytest_collection_finish(session: Any) -> None:  # noqa: ANN401
    _record([item.nodeid for item in session.items])


def pytest_runtest_logreport(report: Any) -> None:  # noqa: ANN401
    _phases.append(report)
    if report.when != "teardown":
        return
    worst = max(_phases, key=lambda phase: (phase.failed, phase.skipped))
    reason = "" if worst.passed else worst.longreprtext.strip().rpartition("\n")[2]
    _record([report.nodeid, worst.outcome, sum(phase.duration for phase in _phases), reason])
    _phases.clear()
