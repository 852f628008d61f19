"""The emulated guest of tests/guest/boot, as a machine that tests run commands on.

The two sides share a folder. For each command the test writes a script there, and
tests/guest/serve runs it and writes back the output and the status.
"""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from support.build import ROOT, Tree
from support.end_session import end_session
from support.machine import Machine, Outcome, Variables, Word

# All of these tests go to one worker, and so share one boot.
IN_GUEST = [pytest.mark.guest, pytest.mark.xdist_group("guest")]
TIMED_OUT = 124
AS_USER = ("setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups")


class Guest(Machine):
    """The `guest` fixture. It boots when it is first given a command, and runs them as root."""

    def __init__(self, tree: Tree, folder: Path) -> None:
        super().__init__()
        self._tree = tree
        self._share = folder / "share"
        self._log = folder / "console"
        self._boot: subprocess.Popen[bytes] | None = None

    @property
    def scratch(self) -> Path:
        return Path("/run/tmp")

    @property
    def lib(self) -> Path:
        """The guest's copy of the tree's libraries, which is on its LD_LIBRARY_PATH."""
        return self.scratch / "tree/lib"

    def put(self, file: Path) -> Path:
        """Copy a file into the guest, where an ordinary user may have no way into the checkout."""
        self._start()
        shutil.copy(file, self._share / "file")
        copy = self.scratch / "files" / file.name
        self.run("install", "-D", "/run/job/file", copy)
        return copy

    def two_cores(self) -> list[int]:
        return [0, 1]

    def as_user(self, *command: Word, env: Variables | None = None) -> Outcome:
        __tracebackhide__ = True
        return self.run(*AS_USER, *command, env=env, seconds=300)

    def write(self, file: str, value: Word) -> None:
        """Set a value in /proc or /sys."""
        self.run("sh", "-c", 'echo "$1" >"$2"', "sh", value, file)

    def shut_down(self) -> None:
        if self._boot:
            end_session(self._boot)
            self._boot = None

    def _start(self) -> subprocess.Popen[bytes]:
        if not self._boot:
            shutil.rmtree(self._share, ignore_errors=True)
            self._share.mkdir()
            serve = shlex.join([str(ROOT / "tests/guest/serve"), str(self._tree.root)])
            limit = {"GUEST_SECONDS": str(3600 * self.patience)}
            with self._log.open("w") as log:
                self._boot = subprocess.Popen(
                    [ROOT / "tests/guest/boot", serve, self._share],
                    cwd=ROOT,
                    env=limit | os.environ.copy(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        return self._boot

    def _execute(
        self, words: list[str], variables: dict[str, str], cwd: Path, seconds: int
    ) -> tuple[int | None, str, str]:
        boot, share = self._start(), self._share
        settings = [f"{name}={value}" for name, value in variables.items()]
        limited = ["timeout", "--kill-after", "5", str(seconds), "env", "-C", str(cwd)]
        (share / "ended").unlink(missing_ok=True)
        (share / "draft").write_text(shlex.join([*limited, *settings, *words]))
        (share / "draft").rename(share / "next")
        # The guest's limit, GUEST_SECONDS, bounds this wait.
        while not (share / "ended").exists():
            if boot.poll() is not None:
                self.shut_down()
                pytest.fail(f"the guest has ended: {self._log.read_text(errors='replace')}")
            time.sleep(0.05)
        ended, stdout, stderr = (
            (share / name).read_text(errors="replace") for name in ("ended", "stdout", "stderr")
        )
        return None if int(ended) == TIMED_OUT else int(ended), stdout, stderr
