"""The suites, by the names that the command line takes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..hosts import MPICH_4, MPICH_5, OPEN_MPI_4, OPEN_MPI_5, UCX, WHEELS
from ..launch import Route
from ..model import Suite
from .hpcc import Hpcc
from .lammps import Lammps
from .mpi4py import Mpi4py
from .mpich import Mpich
from .oshmem import Oshmem
from .ucx_examples import UcxExamples
from .wheels import NIXL, UCXX, WheelSuite

_KINDS: dict[str, Callable[[str, Path, Route], Suite]] = {
    "mpi4py": Mpi4py,
    "mpich-pt2pt": partial(Mpich, area="pt2pt"),
    "mpich-rma": partial(Mpich, area="rma"),
    "mpich-coll": partial(Mpich, area="coll"),
    "mpich-comm": partial(Mpich, area="comm"),
    "hpcc": Hpcc,
    "lammps": Lammps,
    "oshmem": Oshmem,
    "examples": UcxExamples,
    "ucxx": partial(WheelSuite, wheels=UCXX, files="test_ucxx_*.py"),
    "ucxx-distributed": partial(WheelSuite, wheels=UCXX, shipped="distributed_ucxx/tests"),
    "nixl": partial(WheelSuite, wheels=NIXL, files="test_nixl.py"),
}


@dataclass(frozen=True)
class Plan:
    """A kind of suite on a route. Those of one source and one host share a build."""

    kind: str
    route: Route

    def suite(self, name: str, cache: Path) -> Suite:
        source = self.kind.partition("-")[0]
        return _KINDS[self.kind](name, cache / self.route.host.install() / source, self.route)


_MPICH = ("mpich-pt2pt", "mpich-rma")
_ON_UCX = {
    "ucx": (UCX, ("examples",)),
    "ucx-wheel": (WHEELS, ("ucxx", "ucxx-distributed", "nixl")),
    "ucx-ompi4": (OPEN_MPI_4, ("oshmem", "mpi4py")),
    "ucx-ompi5": (OPEN_MPI_5, ("oshmem", "mpi4py")),
    "ucx-mpich4": (MPICH_4, _MPICH),
    "ucx-mpich5": (MPICH_5, _MPICH),
}

SUITES = {
    kind: Plan(kind, Route(OPEN_MPI_4, on_ucx=False))
    for kind in ("mpi4py", *_MPICH, "mpich-coll", "mpich-comm", "hpcc", "lammps")
} | {
    f"{prefix}-{kind.removeprefix('mpich-')}": Plan(kind, Route(host, on_ucx=True))
    for prefix, (host, kinds) in _ON_UCX.items()
    for kind in kinds
}
