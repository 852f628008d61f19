"""Takes batches of cases.c from each contender in turn.

A virtual machine's two cores move between near and far caches from minute to minute, which
changes latency threefold. So only batches taken at a like cache-line time are compared.
"""

import re
from collections.abc import Iterable

from field import BARE, BY_HAND, Field, Job, Mpi, output_of

LIKE_LINE = 1.12
ENOUGH_BATCHES = 15
MOST_ROUNDS = 10

Batches = dict[str, list[tuple[float, float]]]  # contender -> (time, cache-line time)


def run(command: list[str]) -> list[tuple[str, float, float]] | None:
    """(case, time, line) for each batch during which the cores stayed put; None on a failure."""
    if not (printed := output_of(command)):
        return None
    rows = re.findall(r"^(\w+:\d+) ([\d.]+) (\d+) (\d+)$", printed, re.MULTILINE)
    return [
        (case, float(time), (int(before) + int(after)) / 2)
        for case, time, before, after in rows
        if alike(int(before), int(after))
    ]


def alike(one: float, other: float) -> bool:
    return max(one, other) <= min(one, other) * LIKE_LINE


def at_like_line(batches: Batches) -> tuple[float, dict[str, list[float]]]:
    """The cache-line time at which the scarcest contender has most batches, and all times there."""

    def near(line: float) -> dict[str, list[float]]:
        return {
            who: [time for time, at in taken if alike(at, line)] for who, taken in batches.items()
        }

    lines = {at for taken in batches.values() for _, at in taken}
    line = max(lines, key=lambda at: sorted(map(len, near(at).values())), default=0.0)
    return line, near(line)


def enough(batches: Batches) -> bool:
    return all(len(times) >= ENOUGH_BATCHES for times in at_like_line(batches)[1].values())


def take(
    cases: Iterable[str], job: Job, field: Field, programs: dict[Mpi, str]
) -> dict[str, Batches] | None:
    """Each case's batches; None where a run failed."""
    batches: dict[str, Batches] = {case: {who: [] for who in field} for case in cases}
    for done in range(MOST_ROUNDS):
        wanted = [case for case in batches if done < 3 or not enough(batches[case])]
        for who, (mpi, launch) in field.items() if wanted else ():
            options = ["--threads"] * job.threads + [f"--{who}"] * (who in (BARE, BY_HAND))
            rows = run([*launch, programs[mpi], *options, *wanted])
            if rows is None:
                return None
            for case, time, line in rows:
                batches[case][who].append((time, line))
    return batches
