"""Jobs under `srun --mpi=pmix`. Slurm's daemons run in namespaces of their own, on loopback."""

import os
from pathlib import Path

import pytest
from support.build import ROOT
from support.machine import grep, run
from support.namespaces import private_namespaces
from support.summary import after_eval

pytestmark = [
    pytest.mark.slurm,
    pytest.mark.skipif(os.geteuid() != 0, reason="Slurm's daemons need root"),
]
SRUN = ("srun", "--mpi=pmix", "-n", "2", "./pingpong")
SUMMARY = {"TAGWIRE_SUMMARY": "on"}
CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture
def cluster(tree, mpicc, scratch, monkeypatch):
    Path("pingpong").symlink_to(mpicc(ROOT / "examples/mpi_pingpong.c"))
    Path("spool").mkdir()
    Path("slurm.conf").write_text(CONFIGURATION.format(folder=scratch))
    monkeypatch.setenv("SLURM_CONF", f"{scratch}/slurm.conf")
    with private_namespaces() as inside:
        inside.run("ip", "link", "set", "lo", "up")
        # Slurm resolves nothing on a host whose only address is 127.0.0.1.
        inside.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        inside.run("hostname", "localhost")
        inside.run("mungekey", "--keyfile", "munge.key")
        files = [f"--{kind}-file={scratch}/munged" for kind in ("pid", "log", "seed")]
        files += [f"--key-file={scratch}/munge.key", f"--socket={scratch}/munge.socket"]
        # Each daemon gets a session of its own at once, or it would be ended with its command.
        for daemon in (["munged", "--force", *files], ["slurmctld"], ["slurmd"]):
            inside.run("setsid", "--fork", "--wait", *daemon)
        yield inside
    for log in scratch.glob("*.log"):
        print(log.read_text())


def test_a_job_runs_on_the_lines_of_env(cluster, open_mpi):
    shell = after_eval(run("tagwire", "env", "--mpi", open_mpi.mpirun).stdout)
    job = cluster.run(*shell, *SRUN)
    assert "intact" in job.stdout
    assert job.stderr == ""
    job = cluster.run(*shell, *SRUN, env=SUMMARY)
    assert grep("rank 0 .* sent to rank 1 .* by shm", job.output)


def test_run_serves_srun_past_its_export_option(cluster):
    job = cluster.run("tagwire", "run", *SRUN, env=SUMMARY)
    assert grep("rank 0 .* sent to rank 1", job.output)
    printenv = ["printenv", "LD_PRELOAD"]
    job = cluster.run("tagwire", "run", "srun", "--export=ALL,LD_PRELOAD=libm.so.6", *printenv)
    assert job.text == f"{run('tagwire', 'run', *printenv).text}:libm.so.6"


def test_another_pml_gets_one_line(cluster):
    script = f"export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader; {' '.join(SRUN)}"
    job = cluster.run("tagwire", "run", "sh", "-c", script)
    assert len(grep("did not use Tagwire", job.stderr)) == 1
