"""The verdict: whatever passes on the stock transport must pass on Tagwire."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from .model import Result, Results, Status


class Verdict(StrEnum):
    PASSED = "passed"
    BOTH = "passed on both"
    ONLY_TAGWIRE = "only on Tagwire"
    NEITHER = "on neither"
    SKIPPED = "skipped"
    REGRESSED = "regressed"


def judge(known: Result | None, tagwire: Status) -> Verdict:
    """`known` is the stock result. A test that passes needs none."""
    if known is None:
        return Verdict.PASSED if tagwire is Status.PASSED else Verdict.REGRESSED
    stock = known.status
    if tagwire is Status.PASSED:
        return Verdict.BOTH if stock is Status.PASSED else Verdict.ONLY_TAGWIRE
    if stock is Status.PASSED:
        return Verdict.REGRESSED
    return Verdict.SKIPPED if tagwire is Status.SKIPPED else Verdict.NEITHER


@dataclass
class Report:
    passed: int = 0
    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add_baseline(self, suite: str, name: str, stock: Results) -> None:
        counts = Counter(result.status for result in stock.values())
        summary = ", ".join(f"{counts[status]} {status}" for status in Status)
        self._add_suite(suite, f"on {name}, {summary}", counts[Status.PASSED])

    def add_comparison(self, suite: str, stock: Results, tagwire: Results) -> None:
        verdicts = {test: judge(stock.get(test), tagwire[test].status) for test in tagwire}
        counts = Counter(verdicts.values())
        self.failures += [
            _regression(suite, tagwire[test])
            for test, verdict in verdicts.items()
            if verdict is Verdict.REGRESSED
        ]
        shown = (verdict for verdict in Verdict if counts[verdict] or verdict is Verdict.REGRESSED)
        summary = ", ".join(f"{counts[verdict]} {verdict}" for verdict in shown)
        passed = counts[Verdict.PASSED] + counts[Verdict.BOTH] + counts[Verdict.ONLY_TAGWIRE]
        self._add_suite(suite, summary, passed, explained=counts[Verdict.REGRESSED] > 0)

    def add_error(self, subject: str, message: str) -> None:
        self.failures.append(f"ERROR {subject}: {message}")

    def _add_suite(self, suite: str, summary: str, passed: int, explained: bool = False) -> None:
        self.lines.append(f"{suite}: {summary}")
        self.passed += passed
        if passed == 0 and not explained:
            self.add_error(suite, "no test passed, so the run shows nothing")

    def text(self) -> str:
        total = f"{self.passed} passed, {len(self.failures)} failed"
        return "\n".join(["", *self.failures, *self.lines, total])


def _regression(suite: str, result: Result) -> str:
    return (
        f"REGRESSION {suite}: {result.test}: {result.status} ({result.reason})\n"
        f"  repeat: {_repeat_command([suite, '--test', result.test])}\n"
        f"  log:    {result.log or 'none'}"
    )


def _repeat_command(arguments: Sequence[str]) -> str:
    settings = [
        f"{name}={shlex.quote(value)}"
        for name, value in sorted(os.environ.items())
        if name.startswith("TAGWIRE_")
    ]
    return " ".join([*settings, shlex.join([sys.argv[0], *arguments])])
