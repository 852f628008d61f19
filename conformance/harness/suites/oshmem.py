"""shmem.c, on Open MPI's OSHMEM."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..hosts import COMPILERS
from ..launch import Launcher, after
from ..model import Result, Suite
from ..process import build_step

SOURCE = Path(__file__).resolve().parents[2] / "shmem.c"
LIMIT = 60.0


class Oshmem(Suite):
    def prepare(self) -> str:
        host = self.route.host
        flags = ["-O2", "-Wall", "-Wextra", "-Werror", *host.link_flags()]
        build_step(
            [host.tool("oshcc"), *flags, SOURCE, "-o", "shmem"],
            cwd=self.folder,
            log=self.folder / "build.log",
            environment=COMPILERS,
        )
        return str(SOURCE.stat().st_mtime_ns)

    def tests(self) -> list[str]:
        return ["n1", "n2", "n4"]

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        for test in tests:
            ended = launcher.run(
                test,
                int(test[1:]),
                ["./shmem"],
                cwd=self.folder,
                overdue=after(LIMIT),
                # With Open MPI 4.1's memory hooks, the run on UCX crashes.
                environment={"OMPI_MCA_memory": "^patcher"},
            )
            fault = None if "all is well" in ended.log.read_text() else "it did not reach its end"
            yield Result.of_job(test, ended, fault)
