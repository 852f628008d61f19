"""Debian's HPC Challenge benchmark on 4 ranks, judged by its own verification."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from .. import debian
from ..launch import Launcher, after
from ..model import Result, Suite

RANKS = 4
LIMIT = 300.0
RESIDUAL_THRESHOLD = 16.0
INPUT = Path(__file__).parents[2] / "hpccinf.txt"

# The range that each field of the summary must lie in. Success alone would tolerate
# RandomAccess losing 1% of its updates.
BOUNDS = {
    "Success": (1.0, 1.0),
    "CommWorldProcs": (RANKS, RANKS),
    "PTRANS_residual": (0.0, RESIDUAL_THRESHOLD),
    "MPIRandomAccess_Errors": (0.0, 0.0),
    "MPIRandomAccess_LCG_Errors": (0.0, 0.0),
    "MPIFFT_maxErr": (0.0, 1e-12),
}


def first_fault(output: str) -> str | None:
    """Return what is wrong with the text of hpccoutf.txt, if anything."""
    summary = dict(re.findall(r"^(\w+)=(\S+)$", output, re.MULTILINE))
    for name, (low, high) in BOUNDS.items():
        if name not in summary:
            return f"the summary lacks {name}"
        if not low <= float(summary[name]) <= high:
            return f"{name}={summary[name]}"
    if not re.search(r"^\|\|Ax-b\|\|.*PASSED$", output, re.MULTILINE):
        return "HPL passed no residual check"
    failure = re.search(
        r".*(FAILED|Node\(s\) with error [1-9]|[1-9]\d* tests completed and failed).*", output
    )
    return failure[0].strip() if failure else None


class Hpcc(Suite):
    def prepare(self) -> str:
        return debian.require("hpcc")

    def tests(self) -> list[str]:
        return [f"n{RANKS}/hpcc"]

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        for test in tests:
            with tempfile.TemporaryDirectory(prefix="tagwire-hpcc-") as name:
                folder = Path(name)
                (folder / "hpccinf.txt").write_text(INPUT.read_text())
                (folder / "hpccoutf.txt").touch()
                ended = launcher.run(test, RANKS, ["hpcc"], cwd=folder, overdue=after(LIMIT))
                output = (folder / "hpccoutf.txt").read_text(errors="replace")
            with ended.log.open("a") as log:
                log.write(output)
            yield Result.of_job(test, ended, first_fault(output))
