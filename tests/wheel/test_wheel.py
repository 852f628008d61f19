"""Uses the wheel that `make wheel` built, as a new user would, where there is only loopback."""

import re
import shlex
import sys
import zipfile
from pathlib import Path

import pytest
from support.build import BUILD_SECONDS, ROOT, pkg_config
from support.machine import grep, run
from support.namespaces import private_namespaces

pytestmark = pytest.mark.wheel
HERE = Path(__file__).parent
BIN = ROOT / "build/python-env/bin"


@pytest.fixture(scope="module")
def wheel():
    [file] = ROOT.glob("build/dist/tagwire-*-cp310-abi3-manylinux_2_28_*.whl")
    return file


@pytest.fixture
def alone():
    with private_namespaces() as inside:
        inside.run("ip", "link", "set", "lo", "up")
        yield inside


def install(what, folder="a venv", python=sys.executable):
    run(python, "-m", "venv", folder)
    run(f"{folder}/bin/python", "-m", "pip", "install", "--quiet", what, seconds=2 * BUILD_SECONDS)
    return Path(folder, "bin").absolute()


def test_it_has_only_its_own_files_and_needs_an_old_c_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert {re.split("[/-]", name)[0] for name in archive.namelist()} == {"tagwire"}
        binaries = [
            archive.extract(it) for it in archive.namelist() if archive.read(it)[:4] == b"\x7fELF"
        ]
    versions = re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", *binaries).stdout)
    assert 17 <= max(map(int, versions)) <= 28


@pytest.mark.parametrize("version", ["3.10", "3.14"])
def test_the_oldest_and_newest_python(wheel, version, pytestconfig):
    folder = pytestconfig.option.peers / f"python{version}"
    if not folder.exists():
        run(
            "micromamba",
            "create",
            "-yq",
            "-p",
            folder,
            "-c",
            "conda-forge",
            f"python={version}",
            seconds=BUILD_SECONDS,
        )
    python = install(wheel, python=folder / "bin/python") / "python"
    assert run(python, ROOT / "examples/echo.py", env={"TAGWIRE_DEVICES": "lo"}).text.endswith(
        "1000000"
    )
    child = shlex.join([str(python), "-c", "import tagwire; print(tagwire.ucx.active())"])
    parent = f"import os, tagwire; tagwire.ucx.install(); os.system({child!r})"
    assert run(python, "-c", parent).text == "True"


@pytest.mark.parametrize("series", ["4.1", "5.0"])
def test_the_command_runs_an_mpi_job(wheel, series, alone, pytestconfig):
    folder = Path("/usr/bin") if series == "4.1" else pytestconfig.option.peers / "ompi5/bin"
    suffix = ".openmpi" if series == "4.1" else ""
    tagwire = install(wheel) / "tagwire"
    for source in ("examples/mpi_pingpong.c", "mpi-tests/rma_locks.c", "mpi-tests/collectives.c"):
        run(
            folder / f"mpicc{suffix}",
            ROOT / source,
            "-o",
            "job",
            "-lm",
            env={"OMPI_CC": "cc"},
        )
        job = [
            folder / f"mpirun{suffix}",
            "--allow-run-as-root",
            "--oversubscribe",
            "-n",
            4 if "rma" in source else 2,
            "./job",
        ]
        said = alone.run(tagwire, "run", *job, env={"TAGWIRE_LOG": "info"}, seconds=120).output
        assert grep("gets the component", said) and grep("path to rank 1 .* is shm", said)


def test_a_c_program_links_its_library(wheel):
    prefix = Path(
        run(install(wheel, "venv") / "python", "-c", "import tagwire; print(tagwire.PREFIX)").text
    )
    run("cc", ROOT / "examples/tagged.c", *pkg_config(prefix / "lib", "--cflags", "--libs"))
    assert grep("^tag 3: 42$", run("./a.out", env={"TAGWIRE_DEVICES": "lo"}).stdout)


def test_its_types_are_the_modules():
    run(BIN / "mypy", "--strict", ROOT / "examples/echo.py")
    run(BIN / "stubtest", "tagwire.lib._core")


@pytest.mark.parametrize("script", ["arrays.py", "dask_comms.py", "ucx_users.py"])
def test_with_other_packages(alone, script):
    variables = {"UCXPY_IFNAME": "lo", "TAGWIRE_LOG": "info"}
    said = alone.run(BIN / "python", HERE / script, env=variables, seconds=120)
    assert said.text.endswith("passed") and grep("^tagwire.* path to ", said.stderr)


@pytest.mark.parametrize("transports", ["all", "tcp"])
def test_dask(alone, transports):
    variables = {"TAGWIRE_TRANSPORTS": transports}
    said = alone.run(BIN / "python", HERE / "dask_jobs.py", "tagwire", env=variables, seconds=300)
    assert said.text == "passed"


def test_pip_installs_a_clone():
    python = install(f"git+file://{ROOT}") / "python"
    assert run(python, ROOT / "examples/echo.py", env={"TAGWIRE_DEVICES": "lo"}).text.endswith(
        "1000000"
    )
    assert "openmpi" in run(python.with_name("tagwire"), "info").text
