"""Device buffers, on stand-ins for the CUDA driver and for another accelerator.

With --gpu they run on the machine's own CUDA driver.
"""

from pathlib import Path

import pytest
from programs import SHM_AND_TCP
from support.build import ROOT
from support.machine import grep, run


@pytest.mark.parametrize(("setting", "ranks"), [("default", 5), ("budget", 2), ("tcp", 2)])
@pytest.mark.parametrize("program", ["device_messages", "device_windows"])
def test_cuda(mpirun, cuda_driver, program, setting, ranks):
    mpirun(program, setting=setting, ranks=ranks, env=cuda_driver)


STOCK_COLLECTIVES = {"TAGWIRE_COLLECTIVES": "off"}


@pytest.mark.parametrize("more", [{}, STOCK_COLLECTIVES], ids=["own", "stock"])
def test_calls_that_open_mpi_carries_out(mpirun, cuda_driver, more):
    mpirun("device_calls", ranks=3, env=cuda_driver | more)


def test_calls_that_are_found_by_dlsym(mpirun, cuda_driver):
    (line,) = grep(r"libmpi\.so", run("ldd", mpirun.build("device_calls")).stdout)
    libmpi = line.split()[2]
    if "ompi_file_open" not in run("readelf", "--relocs", "--wide", libmpi).stdout:
        pytest.skip("this libmpi binds its own symbols")
    mpirun("device_calls", libmpi, env=cuda_driver)


@pytest.mark.parametrize(
    ("way", "ranks", "more"),
    [
        pytest.param("kernels", 3, {}, id="kernels"),
        pytest.param("kernels", 2, {"TAGWIRE_CUDA": "staged"}, id="no-ipc"),
        pytest.param(
            "kernels", 4, {"MPI_TESTS_THREADS": "1", "TAGWIRE_WORKERS": "2"}, id="threads"
        ),
        pytest.param("wrong", 2, {}, id="wrong-kernel", marks=pytest.mark.standin),
        pytest.param("fault", 3, {"TAGWIRE_CUDA": "staged"}, id="fault", marks=pytest.mark.standin),
        pytest.param("no-driver", 3, {}, id="one-rank-without-a-driver"),
        pytest.param("host", 2, STOCK_COLLECTIVES, id="stock"),
    ],
)
def test_reductions(mpirun, cuda_driver, way, ranks, more):
    env = cuda_driver | more
    output = mpirun("device_reductions", way, ranks=ranks, env=env).output
    assert output.count("results differ from the host's") == (way == "wrong")


@pytest.mark.series5
def test_cuda_in_a_session(mpirun, cuda_driver):
    mpirun("device_session", env=cuda_driver)


@pytest.mark.series5
@pytest.mark.standin
@pytest.mark.parametrize("setting", SHM_AND_TCP)
def test_another_accelerator(mpirun, mpicc, scratch, setting):
    # The stand-in is a component, and needs the internal headers that Tagwire's were built with.
    headers = ROOT / "build/openmpi-5.0/compile"
    assert headers.exists(), "build the components for this Open MPI first: make ompi5"
    source = Path(__file__).with_name("mca_accelerator_standin.c")
    component = mpicc(source, "-O2", "-shared", "-fPIC", f"@{headers}", name=f"{source.stem}.so")
    # Open MPI looks for a user's components below HOME.
    Path(".openmpi").mkdir()
    Path(".openmpi/components").symlink_to(component.parent)
    mpirun("accelerator", setting=setting, env={"HOME": scratch, "OMPI_MCA_accelerator": "standin"})
