"""`tagwire status` on programs without an MPI. mpi-tests/test_status.py has the rest."""

import os
import pwd
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.machine import grep, run
from support.namespaces import private_namespaces
from support.status import running

HERE = Path(__file__).parent
# It connects to each worker, as `tagwire status` would if it did not keep to its user's.
ASK_ALL = r"""
import re, socket, sys
for name in set(re.findall(r"@(tagwire-status\S+)", open("/proc/net/unix").read())):
    asker = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    asker.connect("\0" + name)
    asker.settimeout(30)
    print(len(asker.recv(4096)))
"""


@pytest.fixture
def host():
    with private_namespaces() as inside:
        inside.run("ip", "link", "set", "lo", "up")
        yield inside


@pytest.fixture
def start(host, tree, cc):
    program = cc(HERE / "direct.c", *tree.flags())

    @contextmanager
    def started(case):
        variables = {"LD_LIBRARY_PATH": tree.lib}
        with running(host, lambda: host.run(program, case, env=variables, seconds=240)) as job:
            yield job

    return started


def test_without_a_job_it_says_so(host):
    assert host.run("tagwire", "status").text == "No job of yours uses Tagwire on this host."
    assert host.run("tagwire", "status", "--json").text == '{"format":1,"jobs":[]}'


def test_direct_users_have_their_names_and_their_deadlock(start):
    with start("wrong_tag") as job:
        text = job.status("deadlock")
        assert "secret" not in job.status("", "--json")
    parent, client = (rf"{name} \(process \d+\)" for name in ("parent", "client"))
    call = "in tagwire_receive_blocking"
    assert grep(
        rf"^  {parent}: waiting \d+ s {call} .*: receive from {client}, tag 7, 4 KiB$", text
    )
    assert grep(f"^deadlock: {parent} {call} waits for {client} {call}, .* for {parent}$", text)
    assert grep(f"^near miss: {parent} wants tag 7 from {client}, which has sent tag 8$", text)


def test_an_event_loop_answers_and_knows_of_a_dead_peer(start):
    with start("event_loop") as job:
        text = job.status("ended: client is dead")
    assert grep("parent .*: polling", text)
    assert grep("unexpected: from client, tag 1, 6 B", text)


@pytest.mark.slow
def test_a_long_queue_is_counted_and_cut_short(start):
    with start("flood") as job:
        assert len(job.status("deadlock").splitlines()) < 10
        (snapshot,) = job.processes()[0]["snapshots"]
    assert (len(snapshot["operations"]), snapshot["omitted"]) == (1 + 1000, 4000)


def test_libucp_answers(host, cc):
    program = cc(HERE / "ucp.c", "-lucp", "-Wno-unused")
    with running(host, lambda: host.run("tagwire", "run", program, seconds=240)) as job:
        text = job.status(r"near miss: .* wants tag 7 from anyone, and .* has sent tag 8")
    assert grep(r"polling.* \(ucp\+0x\w+\), with no new message", text)


def test_another_user_learns_nothing(start, tree, scratch):
    if os.geteuid() != 0:
        pytest.skip("it needs root, to be two users")
    nobody = pwd.getpwnam("nobody")
    setpriv = "setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"
    scratch.chmod(0o755)
    tagwire = shutil.copy(tree.tagwire, scratch)
    with start("wrong_tag") as job:
        job.status("client")
        assert "No job" in job.machine.run(*setpriv, tagwire, "status").stdout
        assert job.machine.run(*setpriv, "/usr/bin/python3", "-c", ASK_ALL).stdout == "0\n0\n"
        assert "0" not in job.machine.run("/usr/bin/python3", "-c", ASK_ALL).stdout.split()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        ("", "it is empty"),
        ("mpirun has failed", "not what `tagwire status --json` prints"),
        ('{"format":1,"jobs":[{"processes":[{"host"', "EOF"),
        ('{"format":2,"jobs":[]}', "its format is 2"),
    ],
)
def test_a_merge_of_something_else_is_refused(content, cause):
    if content is not None:
        Path("answer").write_text(content)
    merge = run("tagwire", "status", "--merge", "answer", check=False)
    assert (merge.status, merge.stdout) == (125, "")
    assert "cannot merge answer" in merge.stderr and cause in merge.stderr
