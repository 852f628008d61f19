"""One folder of MPICH's test/mpi, from Debian's source package, built on the route's MPI."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .. import cache, debian
from ..hosts import COMPILERS
from ..launch import Launcher, Route, after
from ..model import Result, Status, Suite
from ..process import build_step

# testlist.dtp, which configure generates, holds the derived-datatype cases.
TESTLISTS = ("testlist", "testlist.dtp")
DEFAULT_LIMIT = 60.0

CONFIGURE = (
    "./configure",
    "--disable-cxx",
    "--disable-fortran",
    "--disable-shared",
    "--disable-dependency-tracking",
    # The suite's helpers name MPI-1 symbols that Open MPI's header hides by default.
    "CFLAGS=-O2 -DOMPI_OMIT_MPI1_COMPAT_DECLS=0 -DOMPI_REMOVED_USE_STATIC_ASSERT=0",
)
MAKE = ("make", f"-j{len(os.sched_getaffinity(0))}")
_step = partial(build_step, environment=COMPILERS)


@dataclass
class Entry:
    """A testlist line: PROGRAM RANKS [KEY=VALUE...]."""

    program: str
    ranks: int
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    limit: float = DEFAULT_LIMIT
    gibibytes: float = 0.0

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Entry":
        entry = cls(words[0], int(words[1]))
        # xfail= marks MPICH's own known failures, so those entries run like any other.
        for word in words[2:]:
            key, _, value = word.partition("=")
            if key == "arg":
                entry.arguments.append(value)
            elif key == "env":
                variable, _, setting = value.partition("=")
                entry.environment[variable] = setting
            elif key == "timeLimit":
                entry.limit = float(value)
            elif key == "mem":
                entry.gibibytes = float(value)
        return entry

    def name(self) -> str:
        settings = (f"{variable}={value}" for variable, value in self.environment.items())
        return " ".join([f"n{self.ranks}/{self.program}", *self.arguments, *settings])


class Mpich(Suite):
    def __init__(self, name: str, folder: Path, route: Route, area: str) -> None:
        super().__init__(name, folder, route)
        self._build = folder / "build"
        self._programs = self._build / "test/mpi" / area

    def prepare(self) -> str:
        stamp = self._build / "version"
        if not stamp.exists():
            stamp.write_text(self._fetch_and_configure())
        if not (built := self._programs / "built").exists():
            print(f"{self.name}: building in {self._programs}")
            # Programs that call a function which the MPI lacks do not link, and count as skipped.
            _step([*MAKE, "-k"], cwd=self._programs, log=self._programs / "make.log", check=False)
            built.touch()
        return stamp.read_text()

    def _fetch_and_configure(self) -> str:
        """Do what every folder of the suite needs, and return the source's version."""
        debian.require("gcc", "make", "xz-utils")
        print(f"{self.name}: fetching and configuring in {self._build}")
        build = cache.emptied(self._build)
        tarball = debian.fetch_source("mpich", build)
        build_step(
            ["tar", "-xf", tarball, "--strip-components=1", "--wildcards", "*/test/mpi"],
            cwd=build,
            log=build / "unpack.log",
        )
        top = self._programs.parent
        host = self.route.host
        configure = [
            *CONFIGURE,
            *["--enable-strictmpi"] * (host.family != "mpich"),
            *(f"{variable}={host.tool('mpicc')}" for variable in ("CC", "MPICC")),
            f"MPIEXEC={host.tool('mpiexec')}",
            f"LDFLAGS={' '.join(host.link_flags())}",
        ]
        _step(configure, cwd=top, log=build / "configure.log")
        for library in ("dtpools", "util"):
            _step(MAKE, cwd=top / library, log=build / f"{library}.log")
        return tarball.name.removeprefix("mpich_").partition(".orig.")[0]

    def _entries(self) -> dict[str, Entry]:
        lists = (self._programs / name for name in TESTLISTS)
        lines = (line for path in lists if path.exists() for line in path.read_text().splitlines())
        rows = (line.partition("#")[0].split() for line in lines)
        return {entry.name(): entry for entry in map(Entry.parse, filter(None, rows))}

    def tests(self) -> list[str]:
        return list(self._entries())

    def run(self, tests: Sequence[str], launcher: Launcher) -> Iterator[Result]:
        entries = self._entries()
        for test in tests:
            yield self._run_entry(entries[test], launcher)

    def _run_entry(self, entry: Entry, launcher: Launcher) -> Result:
        test = entry.name()
        if not (self._programs / entry.program).exists():
            log = str(self._programs / "make.log")
            return Result(test, Status.SKIPPED, reason="does not build on this MPI", log=log)
        if entry.gibibytes * 2**30 > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            return Result(test, Status.SKIPPED, reason=f"needs {entry.gibibytes} GiB of memory")

        ended = launcher.run(
            test,
            entry.ranks,
            [f"./{entry.program}", *entry.arguments],
            cwd=self._programs,
            overdue=after(entry.limit),
            environment=entry.environment,
        )
        printed = [line.strip() for line in ended.log.read_text(errors="replace").splitlines()]
        fault = None if "No Errors" in printed else 'did not print "No Errors"'
        return Result.of_job(test, ended, fault)
