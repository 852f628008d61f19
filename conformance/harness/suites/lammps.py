"""LAMMPS examples on 4 ranks, judged by their thermodynamic output.

Debian ships the examples without their reference logs, so each test makes one on ob1.
"""

import math
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import debian
from ..launch import Launcher, after
from ..model import Result, Suite
from ..process import Exit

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


def first_fault(run: Exit, reference: Exit) -> str | None:
    values, wanted = (thermo_values(it.log.read_text(errors="replace")) for it in (run, reference))
    if not values:
        return f"no completed run on {RANKS} ranks"
    if not all(map(math.isfinite, values)):
        return "a thermo value is not finite"
    if len(values) != len(wanted):
        return f"{len(values)} thermo values, but {len(wanted)} in {reference.log}"
    for value, expected in zip(values, wanted, strict=True):
        if not math.isclose(
            value, expected, rel_tol=RELATIVE_TOLERANCE, abs_tol=ABSOLUTE_TOLERANCE
        ):
            return f"thermo value {value}, but {expected} in {reference.log}"
    return None


class Lammps(Suite):
    def prepare(self) -> str:
        return debian.require("lammps", "lammps-examples")

    def tests(self) -> list[str]:
        return [f"n{RANKS}/{example}" for example in EXAMPLES]

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        for test in tests:
            reference = _run_example(test, self.route.stock(launcher.logs / "reference"))
            ended = _run_example(test, launcher)
            yield Result.of_job(test, ended, first_fault(ended, reference))


def _run_example(test: str, launcher: Launcher) -> Exit:
    example = test.partition("/")[2]
    with tempfile.TemporaryDirectory(prefix="tagwire-lammps-") as folder:
        shutil.copytree(EXAMPLES_FOLDER / example, folder, dirs_exist_ok=True)
        program = ["lmp", "-in", f"in.{example}", "-log", "none"]
        return launcher.run(test, RANKS, program, cwd=Path(folder), overdue=after(LIMIT))
