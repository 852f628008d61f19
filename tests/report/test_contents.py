"""What a report says of jobs whose traffic and late ranks are known."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.build import ROOT
from support.machine import run

HERE = Path(__file__).parent
slow = pytest.mark.slow
# job.c has a rank sleep for twice as long.
LATE_SECONDS = 0.06


@pytest.fixture(params=["component", pytest.param("ucx", marks=slow), "mpich"])
def on_any_mpi(request, launch, cc, open_mpi):
    """The command that runs job.c on three ranks, for each way into Tagwire."""
    if request.param == "mpich":
        return ["mpirun.mpich", "-n", 3, cc.using("mpicc.mpich")(HERE / "job.c", "-pthread")]
    options = ["--ucx"] if request.param == "ucx" else []
    return [*options, *launch(3), request.getfixturevalue("job")]


def calls(report):
    return {call["name"]: call for call in report["calls"]}


def check_late_ranks(report):
    waits = {(it["rank"], it["call"], it["late_rank"]): it["seconds"] for it in report["waits"]}
    for wait in [
        (0, "MPI_Recv", 1),
        (0, "MPI_Waitall", 2),
        (2, "MPI_Ssend", 0),
        (0, "MPI_Allreduce", 1),
        (2, "MPI_Allreduce", 1),
        (1, "MPI_Bcast", 0),
        (2, "MPI_Bcast", 0),
    ]:
        assert waits.get(wait, 0) > LATE_SECONDS, (wait, waits)
    assert waits.get((1, "MPI_Allreduce", 0), 0) < waits[0, "MPI_Allreduce", 1]
    times = [rank["time"] for rank in report["ranks"]]
    assert all(it["late_seconds"] <= it["mpi_seconds"] <= it["run_seconds"] for it in times)
    lost, caused = (sum(it[key] for it in times) for key in ("late_seconds", "caused_seconds"))
    assert lost == pytest.approx(caused)


def test_traffic_is_counted_to_the_byte(report_of, on_any_mpi):
    report = report_of(*on_any_mpi, "traffic")
    traffic = report["traffic"]
    assert traffic["messages"]["bytes"] == [[0, 255, 1000], [0, 0, 0], [1000, 0, 0]]
    assert traffic["messages"]["count"] == [[0, 8, 1], [0, 0, 0], [1, 0, 0]]
    assert traffic["collectives"]["bytes"] == [[0, 204, 304], [10124, 0, 10304], [124, 204, 0]]
    assert traffic["one_sided"]["bytes"] == [[0, 512, 0], [0, 0, 0], [64, 0, 0]]
    assert traffic["carried"]["bytes"][0][1] >= 255
    sizes = [(it["least"], it["most"], it["count"]) for it in report["sizes"]["messages"]]
    assert sizes == [*((1 << it, (2 << it) - 1, 1) for it in range(8)), (512, 1023, 2)]
    counts = {name: call["count"] for name, call in calls(report).items()}
    assert (counts["MPI_Send"], counts["MPI_Allreduce"], counts["MPI_Win_fence"]) == (8, 3, 6)
    named = {it["name"]: it["bytes"] for it in report["communicators"]}
    assert (named["in order"], named["reversed"]) == (1000, 1000)
    assert [0, 1] in [pair for path in report["paths"] for pair in path["pairs"]]


def test_late_ranks_are_named(report_of, on_any_mpi):
    check_late_ranks(report_of(*on_any_mpi, "late"))


def test_a_long_transfer_is_no_lateness(report_of, launch, job):
    receive = calls(report_of(*launch(2), job, "transfer"))["MPI_Recv"]
    assert receive["seconds"] > 0 == receive["late_seconds"]


@slow
def test_a_sample_of_the_waits_gives_their_sum(report_of, launch, job):
    report = report_of(*launch(2), job, "many")
    (lost,) = (
        it["seconds"]
        for it in report["waits"]
        if (it["rank"], it["call"]) == (0, "MPI_Sendrecv_replace")
    )
    assert lost == pytest.approx(float(report["stdout"]), rel=0.15)
    assert any("sample" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("transports", "path", "remedy"),
    [
        ("tcp,self", "tcp", "Add shm"),
        pytest.param("shm,self", "shm", "have cma", marks=slow),
    ],
)
def test_a_fallback_comes_with_its_remedy(report_of, launch, job, transports, path, remedy):
    variables = {"TAGWIRE_TRANSPORTS": transports, "TAGWIRE_DEVICES": "lo"}
    found = report_of(*launch(2), job, "halo", env=variables)["paths"][0]
    assert (found["name"], found["fallback"], found["pairs"]) == (path, True, [[0, 1]])
    assert "TAGWIRE_TRANSPORTS" in found["reason"] and remedy in found["remedy"]


def test_threads_lose_no_count(report_of, launch, job):
    report = report_of(*launch(2), job, "threads", env={"TAGWIRE_WORKERS": 2})
    assert report["traffic"]["messages"]["count"] == [[0, 600], [600, 0]]
    assert calls(report)["MPI_Wait"]["count"] == 1200
    assert [(it["time"]["threads"], len(it["workers"])) for it in report["ranks"]] == [(4, 2)] * 2


@slow
def test_spawned_ranks_are_a_second_job(report_of, launch, job):
    report = report_of(*launch(1), job, "spawn")
    assert [rank["label"] for rank in report["ranks"]] == ["1:0", "2:0", "2:1"]
    assert report["traffic"]["carried"]["bytes"][0][2] >= 50000
    assert any("between MPI jobs" in note for note in report["notes"])


@slow
def test_a_scripts_jobs_share_a_report_that_is_there_after_each(report_of, launch, job, cc):
    mpich = cc.using("mpicc.mpich")(HERE / "job.c", "-pthread")
    first, second = " ".join(map(str, [*launch(2), job])), f"mpirun.mpich -n 2 {mpich}"
    script = f"tagwire run {first} halo && test -s r.json && {second} halo && {second} halo"
    assert [it["ranks"] for it in report_of("sh", "-c", script)["jobs"]] == [2, 2, 2]


@slow
def test_jobs_of_mpich_that_start_at_once_stay_apart(report_of, cc):
    mpich = cc.using("mpicc.mpich")(HERE / "job.c", "-pthread")
    names = "abcd"
    for name in names:
        Path(name).symlink_to(mpich)
    script = " & ".join(f"mpirun.mpich -n 3 ./{name} halo" for name in names) + " & wait"
    ranks = report_of("sh", "-c", script)["ranks"]
    assert len(ranks) == 12 and len({(it["job"], it["program"]) for it in ranks}) == 4


def test_a_program_without_mpi_has_traffic_and_paths(report_of, tree, cc):
    program = cc(ROOT / "examples/tagged.c", *tree.flags())
    report = report_of(program, env={"LD_LIBRARY_PATH": tree.lib})
    assert report["calls"] == [] and all(it["time"] is None for it in report["ranks"])
    assert sum(map(sum, report["traffic"]["carried"]["bytes"])) > 0
    assert report["paths"][0]["name"].startswith("shm")
    assert any("without MPI_Init" in note for note in report["notes"])


def test_a_weak_reference_finds_only_what_the_mpi_has(report_of, launch, mpicc):
    program, library = (mpicc(HERE / "weak.c", "-ldl", *it) for it in ([], ["-shared", "-fPIC"]))
    assert report_of(*launch(1), program, library)["stdout"] == "1010"


def test_a_libucp_worker_that_is_never_destroyed_is_reported(report_of, cc):
    report = report_of(cc(ROOT / "tests/ucp/loading/untidy.c", "-lucp", "-lucs"), 0)
    assert report["traffic"]["carried"]["bytes"] == [[8]]


@slow
def test_a_profiler_still_sees_its_calls(report_of, launch, job, mpicc):
    profiler = mpicc(HERE / "profiler.c", "-shared", "-fPIC")
    report = report_of(*launch(2), "env", f"LD_PRELOAD={profiler}", job, "halo")
    assert report["stdout"].count("the profiler saw") == calls(report)["MPI_Bcast"]["count"] == 2


@slow
@pytest.mark.parametrize("binding", ["mpi", "mpi_f08"])
@pytest.mark.parametrize("mpi", ["openmpi", "mpich"])
def test_fortran(report_of, launch, mpi, binding):
    if not shutil.which("gfortran"):
        pytest.skip("it needs gfortran")
    run(f"mpif90.{mpi}", "-cpp", f"-DBINDING={binding}", HERE / "ring.f90", "-o", "ring")
    report = report_of(f"mpirun.{mpi}", "-n", 2, "./ring")
    assert report["traffic"]["messages"]["bytes"] == [[0, 400], [0, 0]]
    assert {name: it["count"] for name, it in calls(report).items()} == {
        "MPI_Send": 1,
        "MPI_Recv": 1,
        "MPI_Allreduce": 2,
    }


@slow
def test_mpi4py(report_of):
    python = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else sys.executable
    if run(python, "-c", "import mpi4py", check=False).status:
        pytest.skip("it needs Debian's python3-mpi4py")
    script = """if True:
        import time
        from mpi4py import MPI
        world = MPI.COMM_WORLD
        MPI.File.Open(world, "data", MPI.MODE_CREATE | MPI.MODE_WRONLY).Close()
        if world.rank == 0:
            time.sleep(0.2)
            world.send(bytes(5000), dest=1)
        else:
            assert world.recv() == bytes(5000)
    """
    report = report_of("mpirun.openmpi", "-n", 2, python, "-c", script)
    assert 5000 < report["traffic"]["messages"]["bytes"][0][1] < 5100
    assert calls(report)["MPI_Mprobe"]["late_seconds"] > LATE_SECONDS


@slow
def test_two_hosts_share_neither_files_nor_a_clock(report_of, network, open_mpi, job, monkeypatch):
    if run("unshare", "--user", "--map-root-user", "--time", "true", check=False).status:
        pytest.skip("the kernel refuses time namespaces")
    for name in [it for it in os.environ if it.endswith(("_if_include", "_DEVICES"))]:
        monkeypatch.delenv(name)
    network.wire("wire0", "192.0.2.1/24", "192.0.2.2/24")
    Path("out").mkdir()
    Path("r.json").symlink_to("out/r.json")
    far = f"nsenter --net={network.far.file} unshare --uts --mount --time --monotonic 5000 --fork"
    steps = f"hostname far && mount -t tmpfs none {Path.cwd()}/out"
    Path("agent").write_text(f'#!/bin/sh\nshift\nexec {far} sh -c "{steps} && $*"\n')
    Path("agent").chmod(0o755)
    options = ["--mca", "plm_rsh_agent", Path.cwd() / "agent", "--oversubscribe", "-n", 3]
    hosts = ["--host", "192.0.2.1:1,192.0.2.2:2", "--bind-to", "none"]
    report = report_of(open_mpi.mpirun, *options, *hosts, job, "late", machine=network.near)
    check_late_ranks(report)
    assert [it["host"] == "far" for it in report["ranks"]] == [False, True, True]
    assert any(it["name"] == "tcp" and [0, 1] in it["pairs"] for it in report["paths"])
    assert any("clocks" in note for note in report["notes"])
