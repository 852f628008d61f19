"""Builds the wheel: maturin makes the Python package, and the install tree is added to it.

The setting `tree` names a tree that is built already. Without it `make` builds one, with the
components for the Open MPI that MPICC names, if there is one.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import maturin

# The static library would be most of the wheel.
LEFT_OUT = ("libtagwire.a",)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def build_tree() -> Path:
    found = "MPICC" in os.environ or any(
        shutil.which(name) for name in ("ompi_info", "mpicc.openmpi")
    )
    run("make", "all", *([] if found else ["MPICC=none"]))
    return Path("build/stage")


def write_forwarder(file: Path, target: str) -> None:
    """Makes an empty library that needs the target, which `dlsym` then searches too."""
    with tempfile.TemporaryDirectory() as folder:
        empty = ["cc", "-shared", "-nostdlib", "-x", "c", os.devnull, "-x", "none"]
        run(*empty, f"-Wl,-soname,{target}", "-o", f"{folder}/target.so")
        run(*empty, "-Wl,--no-as-needed,-rpath,$ORIGIN", f"{folder}/target.so", "-o", file)


def add_tree(tree: Path, package: Path) -> None:
    """A wheel holds no links, and two copies of a library would not share their state."""
    for source in tree.rglob("*"):
        file = package / source.relative_to(tree)
        if source.is_dir() or source.name in LEFT_OUT or source.match("libtagwire.so.*.*"):
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        if source.name == "libtagwire.so":
            file.write_text(f"INPUT({source.readlink()})\n")
        # The loader knows these two by their soname, so only one copy of each is ever loaded.
        elif source.is_symlink() and source.name not in ("libtagwire.so.0", "libtagwire-ucp.so"):
            write_forwarder(file, source.readlink().name)
        else:
            shutil.copy(source, file)
    for file in package.rglob("*"):
        if file.is_file() and file.read_bytes().startswith(b"\x7fELF"):
            run("strip", "--strip-debug", file)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = config_settings or {}
    tree = Path(settings["tree"]) if "tree" in settings else build_tree()
    with tempfile.TemporaryDirectory() as folder:
        name: str = maturin.build_wheel(folder, settings)
        run(sys.executable, "-m", "wheel", "unpack", "--dest", folder, Path(folder, name))
        [package] = Path(folder).glob("*/tagwire")
        add_tree(tree, package)
        run(sys.executable, "-m", "wheel", "pack", "--dest-dir", wheel_directory, package.parent)
    return name
