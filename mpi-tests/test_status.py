"""`tagwire status` on the jobs of stuck.c, and the notice of a deadlock.

Each job has namespaces of its own, so that the command finds no other test's.
"""

import re
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from support.machine import grep
from support.namespaces import private_namespaces
from support.status import running

NOTICE = "this job is deadlocked"
# It lets a test read what the ranks print while they run.
KEEP_ERRORS = ["sh", "-c", 'exec "$@" 2>>errors', "sh"]
slow = pytest.mark.slow


@pytest.fixture
def start(mpirun):
    mpirun.build("stuck")
    Path("errors").touch()

    @contextmanager
    def started(case, **options):
        with private_namespaces() as host:
            host.run("ip", "link", "set", "lo", "up")
            launch = replace(mpirun, machine=host)
            options = {"wrapper": KEEP_ERRORS, "check": False, "seconds": 240, **options}
            with running(host, lambda: launch("stuck", case, **options)) as job:
                yield job

    return started


def errors():
    return Path("errors").read_text(errors="replace")


def assert_lines(text, patterns):
    for pattern in patterns:
        assert grep(pattern, text), f"no line has {pattern!r} in:\n{text}"


RECEIVE = r"waiting \d+ s.* in MPI_Recv \(stuck\+0x\w+\): receive from"
# Each case has its ranks, and lines of its diagnosis. The first of those is the last to come true.
DEADLOCKS = {
    "wrong_tag": (
        3,
        r"^deadlock: rank 0 in MPI_Finalize waits for rank 1 in MPI_Recv, which waits for rank 0$",
        rf"^  rank 1: {RECEIVE} rank 0, tag 7, halo\?\[2J<�, 4 B$",
        r"^      unexpected: from rank 0, tag 8, halo.*, 16 B$",
        r"^  ranks 0,2: waiting .* in MPI_Finalize",
        r"^near miss: rank 1 wants tag 7 from rank 0, which has sent tag 8$",
    ),
    "ring": (
        20,
        r"^deadlock: 20 wait in a cycle: rank 0 in MPI_Recv -> rank 1 in MPI_Recv -> .* -> rank 0$",
        r"^stuck, job \S+: 20 ranks on ",
        rf"^  ranks 0-19: {RECEIVE} rank own\+1, tag 5, MPI_COMM_WORLD, 4 B$",
    ),
    "synchronous_sends": (
        2,
        r"^deadlock: rank 0 in MPI_Ssend waits for rank 1 in MPI_Ssend, which waits for rank 0$",
        r"^  rank 0: .*: send to rank 1, tag 3, MPI_COMM_WORLD, 4 B$",
    ),
    "any_source": (
        3,
        r"^deadlock: rank 0 in MPI_Recv waits for rank 1",
        rf"^  rank 0: {RECEIVE} any sender, any tag,",
        rf"^  ranks 1-2: {RECEIVE} rank 0, any tag,",
    ),
    "wrong_communicator": (
        2,
        r"^deadlock: rank 0 in MPI_Finalize waits for rank 1 in MPI_Probe",
        r"^near miss: rank 1 wants tag 7 from rank 0 on rows, which has sent "
        r"tag 7 on MPI_COMM_WORLD$",
    ),
    "requests": (
        2,
        r"^deadlock: rank 0 in MPI_Waitall waits for rank 1 in MPI_Waitany",
        r"^  rank 1: .*: receive from rank 0, tag 0, [^;]*; receive from rank 0, tag 1, [^;]*$",
        r"^      posted: receive from rank 0, tag 2, [^;]*$",
    ),
    "skipped_barrier": (
        4,
        r"^deadlock: rank 0 in MPI_Barrier waits for rank 3 in MPI_Finalize",
        r"^collective: rank 3 has not reached the MPI_Barrier on MPI_COMM_WORLD "
        r"in which ranks 0-2 wait$",
    ),
    "different_collectives": (
        2,
        r"^deadlock: rank 0 in MPI_Bcast waits for rank 1 in MPI_Reduce",
        r"^mismatch: as collective 1 on MPI_COMM_WORLD, rank 0 entered "
        r"MPI_Bcast with root 1, but rank 1 entered MPI_Reduce",
    ),
    "skipped_dup": (
        3,
        r"^deadlock: rank 0 in MPI_Finalize waits for rank 1 in MPI_Comm_dup",
        r"^collective: rank 0 has not reached the MPI_Comm_dup on "
        r"MPI_COMM_WORLD in which ranks 1-2",
    ),
    "absent_root": (
        4,
        r"^deadlock: rank 0 in MPI_Bcast waits for rank 2 in MPI_Finalize",
        r"^collective: rank 2 has not reached the MPI_Bcast",
    ),
    "buffered_sends": (
        2,
        r"^deadlock: rank 0 in MPI_Buffer_detach waits for rank 1 in MPI_\w+, wh",
    ),
    "waiting_reader": (
        3,
        r"^deadlock: rank 1 in MPI_Recv waits for rank 2 in MPI_Win_lock, which waits for rank 1$",
        r"^      holding: shared lock of rank 0 in window counter$",
        r"^lock: rank 1 holds the lock of rank 0 in window counter, for which "
        r"ranks? (0,)?2 waits?$",
    ),
}


@pytest.mark.parametrize(
    ("case", "setting"),
    [
        pytest.param(
            case, setting, marks=[] if (case, setting) == ("wrong_tag", "default") else slow
        )
        for case in DEADLOCKS
        for setting in ("default", "tcp")
    ],
)
def test_a_deadlock_is_explained_when_asked_and_once_unasked(start, case, setting):
    ranks, *lines = DEADLOCKS[case]
    with start(case, ranks=ranks, setting=setting) as job:
        job.until(NOTICE, errors)
        assert_lines(job.status(lines[0][1:-1]), lines)
        everything = job.status("", "--json")
        assert "secret" not in everything and "<" not in everything
    assert errors().count(NOTICE) == 1
    assert_lines(errors(), lines)


@slow
def test_a_single_rank_can_deadlock(start):
    with start("ring", ranks=1) as job:
        job.until("deadlock: rank 0 in MPI_Recv waits for itself", errors)


WAITS = {
    "late_ranks": (
        6,
        r"collective: ranks 1-3 have not reached the MPI_Allreduce on "
        r"MPI_COMM_WORLD in which ranks 0,4-5 wait",
        r"^  rank 1: computing$",
        r"^  rank 2: stopped by a signal$",
        r"^late: ranks 0,3-5 wait for rank 1, which is computing$",
    ),
    "busy_holder": (
        3,
        r"lock: rank 1 holds the lock of rank 0 in window counter, for which ranks 0,2 wait",
        r"^  ranks 0,2: waiting .* in MPI_Win_lock .*: exclusive lock of rank 0 in window counter$",
    ),
    "in_turn": (3, r"late: .* for rank 1, which is computing"),
    "way_out": (3, r"late: rank 0 waits for rank 2, which is computing"),
    "polling": (
        2,
        r"near miss: rank 1 wants tag 1 from rank 0, which has sent tag 2",
        r"^  rank 1: polling in MPI_Test .*, with no new message for \d+ s$",
    ),
}


@pytest.mark.parametrize(
    "case", [pytest.param(it, marks=[] if it == "late_ranks" else slow) for it in WAITS]
)
def test_a_wait_that_may_end_is_explained_and_is_no_deadlock(start, case):
    ranks, *lines = WAITS[case]
    with start(case, ranks=ranks) as job:
        job.status(lines[0])
        text = job.status(lines[-1].strip("^$"))
        assert_lines(text, lines)
        assert "deadlock" not in text
        assert ("near miss" in text) == (case == "polling")
        for process in job.processes():
            job.machine.run("kill", "-CONT", process["pid"])


@slow
def test_some_ranks_can_deadlock_while_another_computes(start):
    with start("any_of_two", ranks=3) as job:
        job.status("deadlock: rank 1 in MPI_Recv waits for rank 2 in MPI_Recv")


@slow
def test_waits_that_never_sleep_are_explained(start):
    with start("ring_with_window", mca={"osc": "sm"}) as job:
        job.status(r"rank 1: waiting .*: receive from rank 0(.|\n)*deadlock: rank 0 in MPI_Recv")


@slow
def test_each_thread_answers_and_threads_prove_no_deadlock(start):
    with start("waiting_threads", env={"TAGWIRE_WORKERS": 2}) as job:
        text = job.status("deadlock: .*, unless another thread")
        assert_lines(text, ["from rank 0, tag 5", "from rank 0, tag 6"])
        job.status(r"waiting ([89]|\d\d) s")
    assert NOTICE not in errors()


@slow
@pytest.mark.parametrize("setting", ["default", "tcp"])
@pytest.mark.parametrize("case", ["long_waits", "rescuing_thread", "generalized_request"])
def test_a_long_wait_prints_nothing(mpirun, case, setting):
    assert mpirun("stuck", case, ranks=3, setting=setting, seconds=120).output == ""


@slow
@pytest.mark.parametrize("setting", ["default", "tcp"])
@pytest.mark.parametrize("case", ["working", "uneven"])
def test_asking_neither_disturbs_nor_accuses_a_job(start, case, setting):
    with start(case, ranks=4, setting=setting, check=True) as job:
        job.status("4 ranks")
        for _ in range(20):
            assert not re.search("deadlock|miss|mismatch", job.status(""))
        Path("enough").touch()
        job.job.result()
    assert errors() == ""


@slow
def test_the_hosts_answers_merge_and_a_deadlock_across_them_is_printed(across_hosts, network):
    Path("errors").touch()
    with running(network.near, lambda: across_hosts("stuck", "ring", wrapper=KEEP_ERRORS)) as job:
        job.until("deadlock: 4 wait in a cycle", errors)
        near = job.status("2 of 4 ranks")
        assert_lines(near, ["^unseen: ranks 1,3: on other hosts", "rank 0: .* from rank 1, tag 5"])
        assert "deadlock" not in near
        for host in network.hosts:
            answer = host.run("tagwire", "status", "--json").stdout
            Path(f"{host.file.name}.json").write_text(answer)
        job.status("deadlock: 4 wait in a cycle", "--merge", "near.json", "far.json", "near.json")


@slow
def test_the_manuals_command_for_several_hosts(start, open_mpi):
    with start("ring", ranks=12) as job:
        job.status("deadlock")
        launch = '"$0" --allow-run-as-root --oversubscribe -n 3'
        ask, merge = "tagwire status --json", "tagwire status --merge"
        commands = [f"{launch} sh -c '{ask} >status.$$.json' && {merge} status.*.json"]
        if open_mpi.series == "4.1":
            commands.append(f"{launch} --tag-output {ask} | {merge}")
        for command in commands:
            merged = job.machine.run("sh", "-c", command, open_mpi.mpirun).stdout
            assert_lines(merged, ["12 ranks on", "^deadlock: 12 wait in a cycle"])
