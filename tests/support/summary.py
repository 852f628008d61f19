"""Whether a job that was started as a user would start it used Tagwire, by what it says."""

from support.machine import Outcome, Variables, Word, grep, run
from support.open_mpi import AS_ROOT

# These keep the jobs of every MPI on loopback, and let them have more ranks than there are cores.
ON_LOOPBACK = AS_ROOT | {
    "TAGWIRE_DEVICES": "lo",
    "UCX_NET_DEVICES": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# Some builds of MPICH use UCX only between hosts. These options of Hydra's make up two.
TWO_HYDRA_HOSTS = ("-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1,127.0.0.2", "-n", "2")


def on_tagwire(printed: str, *command: Word, env: Variables | None = None) -> Outcome:
    """The command must print that, send on Tagwire, and say only the summary that shows it."""
    job = run(*command, env={"TAGWIRE_SUMMARY": "on", **(env or {})})
    assert job.text == printed
    assert grep(r"^(?!tagwire: (rank|process) \d).", job.stderr) == []
    assert "sent to" in job.stderr
    return job


def off_tagwire(printed: str, reason: str, *command: Word, env: Variables | None = None) -> None:
    """The command must print that, and give the reason in one line."""
    job = run(*command, env=env)
    assert job.text == printed
    assert job.stderr == f"tagwire: this job did not use Tagwire: {reason}\n"


def after_eval(lines: str) -> list[str]:
    """A prefix that runs a command from a shell which has evaluated what `tagwire env` printed."""
    return ["bash", "-ec", 'eval "$0"; exec "$@"', lines]
