"""The MPI libraries that the benchmarks time, and how each is launched."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/mpi-peers"))
STANDIN = HERE.parent / "build/cuda/standin"
BARE, BY_HAND = "bare", "by-hand"  # these contenders give cases.c the option of their name
LEVEL = 0.95  # where the peers are at the hardware's or the kernel's limit: level, within noise


@dataclass(frozen=True, kw_only=True)
class Job:
    ranks: int = 2
    tcp: bool = False
    ofi: bool = False  # on libfabric's tcp provider, and the only peer is Open MPI's mtl/ofi
    threads: bool = False
    one_sided: bool = False
    collective: bool = False  # Open MPI's optional collective components are peers too
    bare: bool = False  # the only peer is the loop of bare.h
    by_hand: bool = False  # a peer is Tagwire under a program that packs its own data
    driver: bool = False  # Tagwire finds a CUDA driver, and the only peer is Tagwire without one


@dataclass(frozen=True)
class Mpi:
    name: str
    mpicc: str
    mpirun: str
    libraries: Path | None = None


OMPI4 = Mpi("ompi4", "mpicc.openmpi", "mpirun.openmpi")
OMPI5 = Mpi("ompi5", f"{PEERS}/ompi5/bin/mpicc", f"{PEERS}/ompi5/bin/mpirun", PEERS / "ompi5/lib")
MPICH5 = Mpi(
    "mpich5", f"{PEERS}/mpich5/bin/mpicc", f"{PEERS}/mpich5/bin/mpiexec", PEERS / "mpich5/lib"
)


def build(mpi: Mpi, folder: Path) -> str:
    program = str(folder / mpi.name)
    rpath = [f"-Wl,-rpath,{mpi.libraries}"] if mpi.libraries else []
    subprocess.run(
        [mpi.mpicc, "-O3", "-w", "-pthread", str(HERE / "cases.c"), "-o", program, *rpath],
        env=os.environ | {"OMPI_CC": "gcc", "MPICH_CC": "gcc"},
        check=True,
    )
    return program


Field = dict[str, tuple[Mpi, list[str]]]


def contenders(job: Job, subject: Mpi | None) -> Field:
    """Each contender's MPI and launch command. All network traffic stays on loopback."""

    def open_mpi(mpi: Mpi, **mca: str) -> list[str]:
        placing = ["--bind-to", "core"] if job.ranks == 2 else ["--oversubscribe"]
        flags = [word for key, value in mca.items() for word in ("--mca", key, value)]
        return [mpi.mpirun, "--allow-run-as-root", "-n", str(job.ranks), *placing, *flags]

    ucx = ["env", "UCX_NET_DEVICES=lo", f"UCX_TLS={'tcp' if job.tcp else 'sm'},self"]
    found = {}
    for mpi, local in ((OMPI4, "vader"), (OMPI5, "sm")):
        found[f"{mpi.name}/ob1"] = (
            mpi,
            open_mpi(
                mpi,
                pml="ob1",
                osc="^ucx",
                btl=f"self,{'tcp' if job.tcp else local}",
                btl_tcp_if_include="lo",
            ),
        )
        found[f"{mpi.name}/ucx"] = (
            mpi,
            ucx
            + open_mpi(
                mpi, pml="ucx", osc="ucx", btl="self", pml_ucx_tls="any", pml_ucx_devices="any"
            ),
        )
    if job.collective:
        found["ompi4/sm"] = (OMPI4, found["ompi4/ob1"][1] + ["--mca", "coll_sm_priority", "100"])
        found["ompi5/han"] = (OMPI5, found["ompi5/ob1"][1] + ["--mca", "coll_han_priority", "100"])
        ucc = ["--mca", "coll_ucc_enable", "1", "--mca", "coll_ucc_priority", "100"]
        found["ompi5/ucc"] = (OMPI5, found["ompi5/ucx"][1] + ucc)
    fabric = ["env", "FI_PROVIDER=tcp", "FI_TCP_IFACE=lo"]
    if job.ofi:
        mtl = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": "tcp;ofi_rxm"}
        found = {"ompi4/ofi": (OMPI4, fabric + open_mpi(OMPI4, btl="self", **mtl))}
    elif job.bare:
        found = {BARE: found["ompi4/ob1"]}
    elif job.ranks == 2:  # MPICH never yields, so with more ranks than cores it takes minutes
        found["mpich5"] = (
            MPICH5,
            [
                *ucx,
                f"MPIR_CVAR_NOLOCAL={int(job.tcp)}",
                MPICH5.mpirun,
                "-n",
                "2",
                "-bind-to",
                "core",
            ],
        )
    if subject:
        transports = ["env", "TAGWIRE_TRANSPORTS=tcp,self", "TAGWIRE_DEVICES=lo"] if job.tcp else []
        if job.ofi:
            transports = [*fabric, "TAGWIRE_TRANSPORTS=ofi,self", "TAGWIRE_DEVICES=lo"]
        osc = {"osc": "tagwire"} if job.one_sided else {}
        found["tagwire"] = (
            subject,
            [*transports, "tagwire", "run", *open_mpi(subject, pml="tagwire", btl="self", **osc)],
        )
        _, launch = found["tagwire"]
        if job.by_hand:
            found[BY_HAND] = (subject, launch)
        if job.driver:
            found = {
                "no driver": (subject, ["env", "TAGWIRE_CUDA=off", *launch]),
                "tagwire": (subject, ["env", f"LD_LIBRARY_PATH={STANDIN}", *launch]),
            }
    return found


def like_for_like(job: Job, mpi: Mpi) -> Field:
    """One command, with and without Tagwire's libucp."""
    name = mpi.name if mpi is MPICH5 else f"{mpi.name}/ucx"
    _, launch = contenders(job, None)[name]
    if mpi is MPICH5:
        launch = [word.replace("NOLOCAL=0", "NOLOCAL=1") for word in launch]
    return {name: (mpi, launch), "tagwire": (mpi, ["tagwire", "run", "--ucx", *launch])}


def output_of(command: list[str], seconds: int = 30, folder: Path | None = None) -> str | None:
    """What a job printed; None after a failure, which is reported."""
    with subprocess.Popen(
        command,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as job:
        try:
            printed, errors = job.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            printed, errors = None, f"no end in {seconds} s\n" + job.communicate()[1]
    if job.returncode or printed is None:
        print(f"failed ({job.returncode}): {' '.join(command)}\n{errors[:400]}", file=sys.stderr)
        return None
    return printed
