"""The cache folder: builds, baselines and the logs of recent runs."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from .model import Result, Results, Status

KEPT_RUNS = 20


def root() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base).absolute() / "tagwire/conformance"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create `folder`, and keep other runs from building or recording in it meanwhile."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another run that is using {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def emptied(folder: Path) -> Path:
    """Return `folder`, rid of whatever an earlier attempt left there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def new_run_folder() -> Path:
    """Name a folder for this run's logs, and delete those of the oldest runs."""
    runs = root() / "runs"
    for old in sorted(runs.glob("*"))[:-KEPT_RUNS]:
        shutil.rmtree(old, ignore_errors=True)
    return runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def load_results(folder: Path) -> dict[str, Result]:
    try:
        records = json.loads((folder / "results.json").read_text())
    except FileNotFoundError:
        return {}
    return {each["test"]: Result(**{**each, "status": Status(each["status"])}) for each in records}


def save_results(folder: Path, results: Results) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / "results.draft"
    draft.write_text(json.dumps([asdict(result) for result in results.values()], indent=1))
    draft.replace(folder / "results.json")
