"""The Open MPI under test. MPICC and MPIRUN name it, and it is of series 4.1 or 5.0."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pytest

AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass(frozen=True)
class OpenMpi:
    mpicc: str
    mpirun: str
    series: str

    def mca_options(self, parameters: Mapping[str, str]) -> Iterator[str]:
        """mpirun's options for parameters that have the names which Open MPI 4.1 gives them."""
        for name, value in parameters.items():
            if self.series == "4.1":
                yield from ("--mca", name, value)
            elif name == "oob_tcp_if_include":
                continue  # This launcher refuses loopback, and on one host it connects to nothing.
            elif name == "btl_vader_single_copy_mechanism":
                yield from ("--mca", "smsc", "^cma")
            else:
                yield from ("--mca", name, value.replace("vader", "sm").replace("pt2pt", "rdma"))


def find_tool(variable: str, name: str) -> str:
    """Prefer Debian's Open MPI name, since the plain one may belong to MPICH."""
    command = os.environ.get(variable) or shutil.which(f"{name}.openmpi") or name
    if not shutil.which(command):
        raise pytest.UsageError(f"{command} is not on PATH: install Open MPI or set {variable}")
    return command


@functools.cache
def find_open_mpi() -> OpenMpi:
    mpicc, mpirun = find_tool("MPICC", "mpicc"), find_tool("MPIRUN", "mpirun")
    said = subprocess.run([mpicc, "--showme:version"], capture_output=True, text=True, check=False)
    series = re.search(r"Open MPI (\d+\.\d+)", said.stdout + said.stderr)
    if not series:
        raise pytest.UsageError(f"{mpicc} is not Open MPI's: set MPICC and MPIRUN")
    return OpenMpi(mpicc, mpirun, series[1])
