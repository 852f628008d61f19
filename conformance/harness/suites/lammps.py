"""LAMMPS examples on 4 ranks, judged by their thermodynamic output.

Debian ships the examples without their reference logs, so the ob1 run is the reference.
"""

import math
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import debian
from ..launch import Launcher, after
from ..model import Result, Results, Status, Suite, time_limit

RANKS = 4
LIMIT = 300.0
EXAMPLES_FOLDER = Path("/usr/share/lammps/examples")
# melt exchanges halos alone; peptide adds distributed FFTs and bond constraints.
EXAMPLES = ("melt", "peptide")
# The terser of the two thermo styles prints four decimals.
RELATIVE_TOLERANCE = 1e-6
ABSOLUTE_TOLERANCE = 2e-4

_NUMBER = r"-?(?:\d+\.?\d*(?:e[-+]?\d+)?|nan|inf)"


def thermo_values(output: str) -> list[float]:
    """Return every thermodynamic quantity that a completed run printed, in order."""
    run = re.search(
        rf"^Per MPI rank memory.*?\n(.*)^Loop time of \S+ on {RANKS} procs",
        output,
        re.MULTILINE | re.DOTALL,
    )
    values: list[float] = []
    for line in run[1].splitlines() if run else []:
        if re.fullmatch(rf"(\s*{_NUMBER}\b){{6}}\s*", line):  # thermo_style one
            values += map(float, line.split())
        elif re.match(r"\w+\s*=", line):  # thermo_style multi
            values += map(float, re.findall(rf"=\s*({_NUMBER})", line))
    return values


def first_fault(values: Sequence[float], baseline: Result | None) -> str | None:
    if not values:
        return f"no completed run on {RANKS} ranks"
    if not all(map(math.isfinite, values)):
        return "a thermo value is not finite"
    if baseline is None or baseline.status is not Status.PASSED:
        return None
    if len(values) != len(baseline.values):
        return f"{len(values)} thermo values, but {len(baseline.values)} on ob1"
    for value, expected in zip(values, baseline.values, strict=True):
        if not math.isclose(
            value, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        ):
            return f"thermo value {value}, but {expected} in {baseline.log}"
    return None


class Lammps(Suite):
    def prepare(self) -> str:
        return debian.require("lammps", "lammps-examples")

    def tests(self) -> list[str]:
        return [f"n{RANKS}/{example}" for example in EXAMPLES]

    def run(self, tests: Sequence[str], launcher: Launcher, baseline: Results) -> Iterator[Result]:
        for test in tests:
            example = test.partition("/")[2]
            with tempfile.TemporaryDirectory(prefix="tagwire-lammps-") as folder:
                shutil.copytree(EXAMPLES_FOLDER / example, folder, dirs_exist_ok=True)
                ended = launcher.run(
                    test,
                    RANKS,
                    ["lmp", "-in", f"in.{example}", "-log", "none"],
                    cwd=Path(folder),
                    overdue=after(time_limit(LIMIT, baseline.get(test))),
                )
            values = thermo_values(ended.log.read_text(errors="replace"))
            result = Result.of_job(test, ended, first_fault(values, baseline.get(test)))
            yield replace(result, values=values)
