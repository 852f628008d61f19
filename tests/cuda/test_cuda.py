"""CUDA support, on the stand-in driver. `make gpu-check` packs the same program for a real one."""

import pytest
from support.build import ROOT, locked, make
from support.machine import run


@pytest.fixture(scope="session")
def cuda_tests(tree):
    # make cannot take a path that has a space, so it is given a link to the tree.
    link = ROOT / "build/cuda/tree"
    with locked(ROOT / "build/cuda/tree.lock"):
        if link.resolve() != tree.root:
            link.unlink(missing_ok=True)
            link.symlink_to(tree.root)
    make("CUDA_TREE=build/cuda/tree", "build/cuda/cuda-tests")
    return ROOT / "build/cuda/cuda-tests"


@pytest.fixture
def on_standin(tree, cuda_standin):
    return {"LD_LIBRARY_PATH": f"{cuda_standin}:{tree.lib}"}


@pytest.mark.parametrize("setting", ["default", "staged", "shm", "tcp"])
def test_cases(cuda_tests, on_standin, setting):
    run(cuda_tests, f"[{setting}]", env=on_standin, seconds=600)


def test_no_driver(cuda_tests, tree):
    run(cuda_tests, "no-driver", env={"LD_LIBRARY_PATH": tree.lib}, seconds=600)


def test_bandwidth(cuda_tests, on_standin):
    run(cuda_tests, "bandwidth", env=on_standin, seconds=600)


@pytest.mark.ptx
def test_nvidias_assembler_takes_every_kernel(cuda_tests, on_standin, tmp_path):
    run(
        cuda_tests,
        "every_kernel",
        "few_kernels",
        env=on_standin | {"CUDA_STANDIN_PTX_FOLDER": tmp_path},
    )
    kernels = sorted(tmp_path.glob("*.ptx"))
    assert len(kernels) == 37
    for kernel in kernels:
        for gpu in ["sm_60", "sm_90", "sm_120"]:
            options = ["--warning-as-error", f"--gpu-name={gpu}"]
            run(ROOT / "build/ptx/ptxas", *options, kernel, "-o", tmp_path / "kernel.cubin")


@pytest.mark.quick
def test_perf(tree, cuda_standin):
    options = ["--memory", "device", "--sizes", "8,1M", "--time", "1ms"]
    run(tree.tagwire, "perf", *options, env={"LD_LIBRARY_PATH": cuda_standin}, seconds=120)
