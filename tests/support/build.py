"""The checkout, the install tree under test, and the building of test programs."""

import fcntl
import hashlib
import json
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.machine import Outcome, Word, run

SUPPORT = Path(__file__).resolve().parent
ROOT = SUPPORT.parents[1]
CC = os.environ.get("CC") or "cc"
# build.mk reads the same file.
CFLAGS = (*(SUPPORT / "cflags").read_text().split(), "-iquote", str(SUPPORT))
BUILD_SECONDS = 1800


@dataclass(frozen=True)
class Tree:
    """An install tree, such as build/stage."""

    root: Path

    @property
    def tagwire(self) -> Path:
        return self.root / "bin/tagwire"

    @property
    def lib(self) -> Path:
        return self.root / "lib"

    def flags(self) -> list[str]:
        """What a C program needs to compile and link with this tree's library."""
        return pkg_config(self.lib, "--cflags", "--libs")


def pkg_config(lib: Path, *options: str) -> list[str]:
    found = run("pkg-config", *options, "tagwire", env={"PKG_CONFIG_PATH": lib / "pkgconfig"})
    return shlex.split(found.stdout)


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Makes pytest's workers take turns."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def make(*arguments: Word, check: bool = True) -> Outcome:
    """Run make in the checkout."""
    with locked(ROOT / "build/tests.lock"):
        jobs = len(os.sched_getaffinity(0))
        return run(
            "make", "-s", "-j", jobs, "-C", ROOT, *arguments, seconds=BUILD_SECONDS, check=check
        )


def unit_tests(target: str = "--lib") -> Path:
    """Build the library's own tests, or those that `--test=NAME` names, and return the program."""
    cargo = "cargo", "test", "--locked", target, "--no-run", "--message-format=json"
    built = run(*cargo, cwd=ROOT, seconds=BUILD_SECONDS).stdout
    (tests,) = filter(None, (json.loads(line).get("executable") for line in built.splitlines()))
    return Path(tests)


@dataclass(frozen=True)
class Compiler:
    """Builds a C file with the tests' flags, once in a run however many tests ask for it."""

    command: Word
    folder: Path

    def __call__(self, source: Path, *flags: Word, name: str | None = None) -> Path:
        """Return the program, which is alone in its folder and by default has the source's name."""
        words = [self.command, *CFLAGS, source, *flags]
        digest = hashlib.sha256(repr([words, name]).encode()).hexdigest()[:8]
        folder = self.folder / f"{source.stem}-{digest}"
        program = folder / (name or source.stem)
        with locked(self.folder / f"{folder.name}.lock"):
            if not program.exists():
                folder.mkdir(exist_ok=True)
                run(*words, "-o", program, seconds=BUILD_SECONDS)
        return program

    def using(self, command: Word) -> "Compiler":
        """The same with another compiler or wrapper."""
        return Compiler(command, self.folder)
