"""The MPI libraries that the suites run on, and where they come from."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from . import debian
from .process import HarnessError, build_step

# The benchmark's peers lie there too.
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/mpi-peers"))
# conda-forge's wrappers name a compiler of its own.
COMPILERS = {"OMPI_CC": "gcc", "OSHMEM_CC": "gcc", "MPICH_CC": "gcc"}


@dataclass(frozen=True)
class Host:
    """Debian's packages, or else conda-forge's in `environment`."""

    family: str
    packages: tuple[str, ...]
    environment: Path | None = None

    def tool(self, name: str) -> str:
        if self.environment:
            return str(self.environment / "bin" / name)
        return f"{name}.{self.family}" if name.startswith("mpi") else name

    def link_flags(self) -> list[str]:
        return [f"-Wl,-rpath,{self.environment}/lib"] if self.environment else []

    def install(self) -> str:
        """Install what is missing, and return a name with the version."""
        if self.environment is None:
            return f"{self.family}-{debian.require(*self.packages)}"
        if not Path(self.tool("mpiexec")).exists():
            if shutil.which("micromamba") is None:
                raise HarnessError(f"installing {self.packages[0]} takes micromamba on PATH")
            PEERS.mkdir(parents=True, exist_ok=True)
            create = ["micromamba", "create", "-y", "-p", str(self.environment)]
            build_step([*create, "-c", "conda-forge", *self.packages], cwd=PEERS, log=PEERS / "log")
        return min((self.environment / "conda-meta").glob(f"{self.family}-[0-9]*.json")).stem


OPEN_MPI_4 = Host("openmpi", ("openmpi-bin", "libopenmpi-dev"))
OPEN_MPI_5 = Host("openmpi", ("openmpi=5", "ucx"), PEERS / "ompi5")
MPICH_4 = Host("mpich", ("mpich", "libmpich-dev"))
MPICH_5 = Host("mpich", ("mpich=5",), PEERS / "mpich5")
UCX = Host("ucx", ("libucx-dev",))
# A wheel brings its own UCX, and needs only the tools that make its network namespace.
WHEELS = Host("wheels", ("iproute2", "util-linux"))
