"""One tree with the components for Open MPI 4.1 (MPICC) and for conda-forge's 5.0.

Each series must take its own components alone, and the build must say what it lacks.
"""

import re
import shutil
from pathlib import Path

import pytest
from support.build import BUILD_SECONDS, CC, ROOT, Tree, make
from support.machine import grep, run
from support.open_mpi import OpenMpi

pytestmark = [pytest.mark.peers, pytest.mark.xdist_group("install")]
both_series = pytest.mark.parametrize("series", ["4.1", "5.0"])


@pytest.fixture(scope="module", autouse=True)
def environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_CC", CC)  # conda-forge's wrapper would call the compiler that built it.
        for name in ("OMPI_SOURCE", "OMPI_HEADERS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def mpis(open_mpi, pytestconfig):
    folder = pytestconfig.option.peers / "ompi5/bin"
    return {"4.1": open_mpi, "5.0": OpenMpi(f"{folder}/mpicc", f"{folder}/mpirun", "5.0")}


@pytest.fixture(scope="module")
def headers():
    """conda-forge's Open MPI has no internal headers."""
    return Path(run(ROOT / "scripts/ompi5-headers", seconds=BUILD_SECONDS).text)


@pytest.fixture(scope="module")
def both(mpis, headers, tmp_path_factory):
    tree = Tree(tmp_path_factory.mktemp("series"))
    install = ["install", "DESTDIR=", "LIBDIR=", f"PREFIX={tree.root}"]
    make(*install, f"MPICC={mpis['4.1'].mpicc}")
    assert [folder.name for folder in tree.lib.glob("tagwire/openmpi-*")] == ["openmpi-4.1"]
    make(*install, f"MPICC={mpis['5.0'].mpicc}", f"OMPI_HEADERS={headers}")
    return tree


@pytest.fixture
def report(cc, mpis):
    return lambda series: cc.using(mpis[series].mpicc)(Path(__file__).with_name("report.c"))


@pytest.fixture
def job(mpis, report):
    """`job(series, *options)` is the command of a job of one rank."""

    def command(series, *options):
        mca = mpis[series].mca_options({"btl": "self", "oob_tcp_if_include": "lo"})
        return [mpis[series].mpirun, "--allow-run-as-root", *mca, "-n", 1, *options, report(series)]

    return command


@pytest.fixture
def load(job):
    """`load(series, folder)` forces the component in that folder on a job."""

    def run_job(series, folder):
        path = f"OMPI_MCA_mca_base_component_path={folder}:SYSTEM_DEFAULT"
        return run(*job(series, "--mca", "pml", "tagwire", "-x", path), check=False)

    return run_job


@pytest.fixture
def build_for_5(mpis):
    return lambda *variables, check=False: make(
        "components", f"MPICC={mpis['5.0'].mpicc}", *variables, check=check
    )


def check_refused(outcome, message):
    assert outcome.status != 0
    assert grep(message, outcome.output)
    assert not grep("(?i)signal|segmentation", outcome.output)


def library_line(tree):
    return f"library={(tree.lib / 'libtagwire.so').resolve()}\n"


@both_series
def test_both_series_run_from_one_tree(both, job, series):
    assert run(both.tagwire, "run", *job(series)).output == library_line(both)


@both_series
def test_each_series_finds_its_own_behind_a_script_and_alone(
    both, mpis, report, on_loopback, series
):
    script = ["sh", "-c", '"$0" -n 1 "$1" && "$1"', mpis[series].mpirun, report(series)]
    assert run(both.tagwire, "run", *script).output == 2 * library_line(both)


def test_open_mpi_5_refuses_the_component_of_4(both, load):
    outcome = load("5.0", both.lib / "tagwire/openmpi-4.1")
    check_refused(outcome, "built for Open MPI 4.1, and Open MPI 5.0 has")


def test_open_mpi_4_refuses_the_component_of_5(both, load):
    outcome = load("4.1", both.lib / "tagwire/openmpi-5.0")
    check_refused(outcome, "built for Open MPI 5.0, and Open MPI 4.1 has")


def test_component_with_other_structs_is_refused(scratch, both, headers, build_for_5, load, job):
    # These are the headers of an Open MPI that was configured --without-ft.
    config = shutil.copytree(headers, scratch / "other") / "opal_config.h"
    config.write_text(re.sub("(?m)^(#define OPAL_ENABLE_FT_MPI) 1", r"\1 0", config.read_text()))
    folders = {"OMPI_HEADERS": "other", "PML_BUILD": "objects", "STAGE": "stage"}
    build_for_5(*(f"{name}={scratch / folder}" for name, folder in folders.items()), check=True)
    component = "lib/tagwire/openmpi-5.0"
    outcome = load("5.0", scratch / "stage" / component)
    check_refused(outcome, "another build of Open MPI 5.0, whose ompi_communicator_t has")

    misfit = Tree(shutil.copytree(both.root, scratch / "misfit", symlinks=True))
    shutil.rmtree(misfit.root / component)
    shutil.copytree(scratch / "stage" / component, misfit.root / component, symlinks=True)
    variables = {"TAGWIRE_LOG": "warn", "TAGWIRE_DEVICES": "lo"}
    said = run(misfit.tagwire, "run", *job("5.0"), env=variables).output
    assert "gets Tagwire's libucp, since this component was built for another build" in said


def test_build_says_that_headers_are_missing(build_for_5):
    check_refused(build_for_5(), "internal headers.*Set OMPI_SOURCE")


def test_build_says_that_a_tree_is_not_configured(build_for_5, headers):
    check_refused(build_for_5(f"OMPI_SOURCE={headers}"), "is not a configured source tree")


def test_build_says_that_headers_are_of_another_series(build_for_5, open_mpi):
    own = run(open_mpi.mpicc, "--showme:incdirs").stdout.split()[-1]
    check_refused(build_for_5(f"OMPI_HEADERS={own}"), r"are Open MPI 4\.1\.")


def test_build_says_that_headers_are_from_before_5_0_7(scratch, build_for_5, headers):
    early = shutil.copytree(headers, scratch / "early")
    with (early / "ompi/mca/pml/pml.h").open("a") as header:
        header.write("#undef OMPI_RELEASE_VERSION\n#define OMPI_RELEASE_VERSION 6\n")
    check_refused(build_for_5(f"OMPI_HEADERS={early}"), "are Open MPI 5.0.6's")


def test_build_says_that_mpicc_is_not_open_mpis(build_for_5):
    check_refused(build_for_5("MPICC=false"), "is missing or is not Open MPI's")
