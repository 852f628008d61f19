"""The programs and settings that several of these modules go through."""

# These run on every uniform setting and rank count. None relies on eager buffering.
PORTABLE = (
    "send_modes",
    "sizes",
    "ordering",
    "truncation",
    "aftermath",
    "persistent",
    "probe",
    "cancel",
    "lifetimes",
    "completion",
    "datatypes",
    "random_datatypes",
    "typemaps",
    "collectives",
    "coll_reductions",
    "coll_lifetimes",
    "coll_threads",
    "intercomm",
    "spawn",
    "threads",
    "overlap",
    "rma_windows",
    "rma_sync",
    "rma_operations",
    "rma_datatypes",
    "rma_contention",
)
# The same for what Open MPI 5 added.
PORTABLE_MPI4 = ("session_comms", "partitioned")

# The settings of tests/support/mpirun.py that all ranks share, and that need no adapter.
UNIFORM = ("default", "shm", "cma", "budget", "tcp")
SHM_AND_TCP = ("default", "tcp")
RANK_COUNTS = (2, 5)
