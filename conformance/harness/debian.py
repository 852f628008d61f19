"""Debian's binary and source packages, through apt as the machine configures it."""

import os
import shutil
import subprocess
from pathlib import Path

from .process import BUILD_LIMIT, HarnessError, build_step, output_of


def installed_version(package: str) -> str | None:
    fields = output_of("dpkg-query", "-W", "-f", "${db:Status-Status} ${Version}\n", package)
    versions = (line.split()[1] for line in fields.splitlines() if line.startswith("installed "))
    return next(versions, None)


def require(*packages: str) -> str:
    """Install those of `packages` that are missing, and return the first one's version."""
    missing = [package for package in packages if installed_version(package) is None]
    if missing:
        print(f"Installing Debian packages: {' '.join(missing)}")
        _apt_as_root("update")
        _apt_as_root("install", "--yes", "--no-install-recommends", *missing)
    version = installed_version(packages[0])
    if version is None:
        raise HarnessError(f"apt-get did not install {packages[0]}")
    return version


def _apt_as_root(*arguments: str) -> None:
    command = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", *arguments]
    if os.geteuid() != 0:
        if shutil.which("sudo") is None:
            raise HarnessError("that needs root, and there is no sudo; ask an administrator")
        command.insert(0, "sudo")
    # A failed update of one repository need not matter: what follows it will tell.
    subprocess.run(command, timeout=BUILD_LIMIT, check=False)


def fetch_source(package: str, folder: Path) -> Path:
    """Download a source package into `folder`, and return its upstream tarball.

    apt runs with a private sources list and state, so this needs no deb-src line in /etc.
    """
    sources = _source_lines(package)
    if not sources:
        print("Updating apt's package lists")
        _apt_as_root("update")
        sources = _source_lines(package)
    if not sources:
        raise HarnessError(f"none of apt's repositories offers {package}")

    state = folder / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    (state / "sources.list.d").mkdir(exist_ok=True)
    (state / "sources.list").write_text("".join(sources))
    apt = [
        "apt-get",
        f"-oDir::Etc::SourceList={state}/sources.list",
        f"-oDir::Etc::SourceParts={state}/sources.list.d",
        f"-oDir::State::Lists={state}/lists",
        f"-oDir::Cache={state}",
    ]
    build_step([*apt, "update"], cwd=folder, log=folder / "apt-update.log")
    build_step([*apt, "source", "--download-only", package], cwd=folder, log=folder / "source.log")
    shutil.rmtree(state)
    tarball = min(folder.glob(f"{package}_*.orig.tar.*"), default=None)
    if tarball is None:
        raise HarnessError(f"the source package {package} has no upstream tarball")
    return tarball


def _source_lines(package: str) -> list[str]:
    """Return a deb-src line for each repository that offers the binary `package`."""
    lines = set()
    for row in output_of("apt-cache", "madison", package).splitlines():
        # A row reads: NAME | VERSION | URI SUITE/COMPONENT ARCHITECTURE Packages
        match row.rpartition("|")[2].split():
            case [uri, area, _, "Packages"]:
                suite, _, component = area.rpartition("/")
                lines.add(f"deb-src {uri} {suite} {component}\n")
    return sorted(lines)
