"""The suites, by the names that the command line takes."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..model import Suite
from .hpcc import Hpcc
from .lammps import Lammps
from .mpi4py import Mpi4py
from .mpich import Mpich

SUITES: dict[str, Callable[[str, Path], Suite]] = {
    "mpi4py": Mpi4py,
    "mpich-pt2pt": partial(Mpich, area="pt2pt"),
    "mpich-rma": partial(Mpich, area="rma"),
    "hpcc": Hpcc,
    "lammps": Lammps,
}
