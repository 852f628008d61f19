"""The command's behaviour with --report: the file, the job's status, and jobs that go wrong."""

import json
import os
import select
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support.machine import run

RUN = ("tagwire", "run", "--report")
NOTHING = 'tagwire: no report was written to "r.txt": no process of the job was seen'


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("r.pdf", "must end in .txt, .json or .html"),
        ("absent/r.txt", "its folder does not exist"),
        ("folder.html", "it is a folder"),
        ("pipe.json", "it is no regular file"),
        ("loop.txt", "symbolic links"),
        ("/proc/sys/r.txt", ""),
    ],
)
def test_a_bad_file_is_refused_before_the_job_starts(name, why):
    Path("folder.html").mkdir()
    os.mkfifo("pipe.json")
    Path("loop.txt").symlink_to("loop.txt")
    refusal = run(*RUN, name, "touch", "started", check=False)
    assert refusal.status == 125 and name in refusal.stderr and why in refusal.stderr
    assert sorted(os.listdir()) == ["folder.html", "loop.txt", "pipe.json"]


def test_a_job_without_tagwire_keeps_its_status_and_leaves_no_old_report():
    Path("r.txt").write_text("of yesterday")
    ended = run(*RUN, "r.txt", "sh", "-c", "exit 3", check=False)
    assert ended.status == 3 and ended.stderr.startswith(NOTHING)
    assert os.listdir() == []


def test_a_command_that_is_not_found_gets_one_line():
    ended = run(*RUN, "r.txt", "./absent", check=False)
    assert ended.status == 127 and len(ended.stderr.splitlines()) == 1


def test_the_job_is_the_process_that_was_started_and_has_no_child():
    script = "read -r children </proc/$$/task/$$/children; echo $$ $children; exec sleep 30"
    command = [*RUN, "r.txt", "sh", "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as it:
        said = it.stdout.readline()
        it.terminate()
        _, errors = it.communicate(timeout=30)
    assert (said, it.returncode) == (f"{it.pid}\n", -signal.SIGTERM)
    assert NOTHING in errors


def test_nothing_is_loaded_without_the_option():
    assert "libtagwire-report" not in run("tagwire", "run", "cat", "/proc/self/maps").stdout
    assert "libtagwire-report" in run(*RUN, "r.txt", "cat", "/proc/self/maps").stdout


def test_the_collector_hears_only_the_jobs_processes():
    command = [*RUN, "r.txt", "sh", "-c", "echo $TAGWIRE_REPORT_COLLECTOR; read -r line"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as it:
        greeting, secret, _, port, *_ = it.stdout.readline().split("/")
        for line, is_answered in [(f"{'0' * 32}end", 0), (f"{secret}{{", 0), (f"{secret}time", 1)]:
            with socket.create_connection(("127.0.0.1", int(port)), timeout=30) as link:
                assert link.recv(32).decode() == greeting
                link.sendall(f"{line}\n".encode())
                assert len(link.recv(8)) == 8 * is_answered
        assert it.communicate("\n", timeout=30)[1].startswith(NOTHING)


def test_strangers_cannot_use_up_threads_and_the_launchers_settings_count():
    Path("mpirun").write_text("#!/bin/sh\necho $TAGWIRE_REPORT_COLLECTOR; read -r line\n")
    Path("mpirun").chmod(0o755)
    settings = "-x TAGWIRE_DEVICES=lo -x TAGWIRE_TCP_PORTS=21000-21099".split()
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*RUN, "r.txt", "./mpirun", *settings], text=True, **pipes) as it:
        port = int(it.stdout.readline().split("/")[3])
        assert 21000 <= port <= 21099
        assert f"0100007F:{port:04X} " in Path("/proc/net/tcp").read_text()
        *served, late = (socket.create_connection(("127.0.0.1", port), 30) for _ in range(129))
        assert all(link.recv(32) for link in served)
        assert select.select([late], [], [], 0.2)[0] == []
        served.pop().close()
        assert late.recv(32)
        for link in [*served, late]:
            link.close()
        it.communicate("\n", timeout=30)


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("abort", "(1) called MPI_Abort"),
        pytest.param("exit", "(1) ended without MPI_Finalize", marks=pytest.mark.slow),
    ],
)
def test_a_failed_job_has_a_report_that_says_so(launch, job, how, said):
    ended = run(*RUN, "r.json", *launch(2), job, "fail", how, check=False)
    report = json.loads(Path("r.json").read_text())
    assert ended.status == 7 and said in ended.stderr and "(0) left no record" in ended.stderr
    assert not report["complete"] and said in report["warnings"][0]
    assert [rank["time"] is None for rank in report["ranks"]] == [True, False]


@pytest.mark.slow
def test_a_rank_that_is_killed_in_finalize_has_its_record(launch, job):
    ended = run(*RUN, "r.json", *launch(2), job, "fail", "late", check=False)
    report = json.loads(Path("r.json").read_text())
    assert "(0) never returned from MPI_Finalize" in ended.stderr and not report["complete"]
    assert [rank["time"] is None for rank in report["ranks"]] == [False, True]


@pytest.mark.slow
def test_a_killed_job_has_no_report(launch, job):
    Path("r.html").write_text("of yesterday")
    ended = run(*RUN, "r.html", *launch(2), job, "fail", "kill", check=False)
    assert ended.status == 128 + signal.SIGKILL and "2 processes left no record" in ended.stderr
    assert not Path("r.html").exists()


@pytest.mark.slow
def test_a_rank_without_the_recorder_holds_nobody_up(launch, job):
    bare = ["-n", 1, "env", "-u", "TAGWIRE_REPORT_COLLECTOR", job, "halo"]
    ended = run(*RUN, "r.txt", *launch(1), job, "halo", ":", *bare)
    assert "(1) never reached" in ended.stderr and "WARNING" in Path("r.txt").read_text()


@pytest.mark.slow
def test_a_job_on_another_pml_is_not_taken_for_tagwires(launch, job):
    words = " ".join(map(str, [*launch(2), "--mca pml ob1 --mca btl self,tcp", job, "halo"]))
    ended = run(*RUN, "r.txt", "sh", "-c", words, env={"OMPI_MCA_btl_tcp_if_include": "lo"})
    assert "2 ranks (0, 1) did not use Tagwire" in ended.stderr
    assert "WARNING: 2 ranks (0, 1) did not use Tagwire" in Path("r.txt").read_text()


@pytest.mark.slow
def test_a_file_that_cannot_be_written_at_the_end_is_told(launch, job):
    Path("out").mkdir()
    words = " ".join(map(str, ["rmdir out &&", *launch(2), job, "halo"]))
    ended = run(*RUN, "out/r.txt", "sh", "-c", words)
    assert 'cannot write the report to "out/r.txt"' in ended.stderr


@pytest.mark.parametrize(
    "file", ["r.txt", "r.HTML", pytest.param("r.json", marks=pytest.mark.slow)]
)
def test_names_stay_text(launch, job, file):
    name = r"</script><b>\033[2J\n\377&"
    words = " ".join(map(str, [*RUN, file, *launch(2), job, "halo"]))
    run("sh", "-c", f'exec {words} "$(printf "$0")"', name)
    text = Path(file).read_text(encoding="utf-8")
    shown = r"</script><b>\u{1b}[2J\n\xff&"
    if file == "r.json":
        assert shown in [it["name"] for it in json.loads(text)["communicators"]]
    elif file == "r.txt":
        assert text.count(shown) == 2
        assert all(it in text for it in ("Time by rank", "Late ranks", "Traffic", "Paths"))
    else:
        assert text.count(r"&lt;/script&gt;&lt;b&gt;\u{1b}[2J\n\xff&amp;") == 3
        assert text.count("</script>") == 2
    assert "\x1b" not in text
