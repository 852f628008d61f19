"""NIXL's UCX backend, between an initiator and a target in another process."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nixl
import numpy as np
import pytest
from nixl import _bindings
from peers import IS_TO_BE_ON_TAGWIRE, LENGTHS, PATIENCE, answer_from, noise, spawned, until

SIZE = 8 << 20
MODES = {
    "thread": (True, {}),
    "polled": (False, {}),
    "tcp": (True, {"UCX_TLS": "tcp"}),
    "lists": (True, {"NIXL_UCX_SGL_ENABLE": "1"}),
}
PEER_ERRORS = (_bindings.nixlRemoteDisconnectError, _bindings.nixlBackendError)


class Side:
    def __init__(self, name, has_thread):
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(enable_prog_thread=has_thread))
        self.memory = np.zeros(SIZE, np.uint8)
        self.start = self.memory.ctypes.data
        self.region = self.agent.register_memory([(self.start, SIZE, 0, "")], "DRAM")


def serve(pipe, has_thread):
    """Evaluates the initiator's expressions, and makes progress between them."""
    side, notes = Side("target", has_thread), []
    names = {**vars(side), "notes": notes, "noise": noise, "np": np}
    while True:
        notes += side.agent.get_new_notifs().get("initiator", [])
        if pipe.poll(0.01 if has_thread else 0):
            pipe.send(eval(pipe.recv(), names))


class Pair(Side):
    def __init__(self, has_thread, process, pipe):
        super().__init__("initiator", has_thread)
        self.process, self.pipe = process, pipe
        self.remote = self.ask("start")
        self.add_target()

    def ask(self, expression):
        self.pipe.send(expression)
        until(lambda: (self.agent.update_notifs(), self.pipe.poll(0.001))[1])
        return answer_from(self.pipe)

    def add_target(self):
        self.agent.add_remote_agent(self.ask("agent.get_agent_metadata()"))

    def fill(self):
        self.memory[:] = noise(SIZE, 1)
        self.ask(f"np.copyto(memory, noise({SIZE}, 2)), notes.clear()")

    def prepare(self, kind, pieces, note=b""):
        """Each piece is an offset, which is the same on both sides, and a length."""
        near, far = (
            self.agent.get_xfer_descs([(start + at, length, 0) for at, length in pieces], "DRAM")
            for start in (self.start, self.remote)
        )
        return self.agent.initialize_xfer(kind, near, far, "target", note)

    def wait(self, handle):
        until(lambda: self.agent.check_xfer_state(handle) != "PROC")
        assert self.agent.check_xfer_state(handle) == "DONE"

    def run(self, handle):
        self.agent.transfer(handle)
        self.wait(handle)

    def check(self, kind, pieces):
        """The pieces have arrived, and no other byte has changed."""
        near, far = noise(SIZE, 1), noise(SIZE, 2)
        source, destination = (far, near) if kind == "READ" else (near, far)
        for at, length in pieces:
            destination[at : at + length] = source[at : at + length]
        assert np.array_equal(self.memory, near)
        assert np.array_equal(self.ask("memory"), far)


@contextmanager
def connected(mode):
    has_thread, variables = MODES[mode]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        with spawned(serve, has_thread) as (process, pipe):
            pair = Pair(has_thread, process, pipe)
            yield pair
            # pytest may keep the pair, whose agent would go on polling beside the next one.
            del pair.agent


@pytest.fixture(scope="module", params=MODES)
def shared_pair(request):
    with connected(request.param) as pair:
        yield pair


@pytest.fixture
def pair(shared_pair):
    shared_pair.fill()
    return shared_pair


def test_the_library_is_the_one_under_test(pair):
    """Both libraries are mapped under `tagwire run`, but only one that is in use has a thread."""

    def has_thread():
        names = Path("/proc/self/task").glob("*/comm")
        return any(name.read_text().startswith("tagwire") for name in names)

    until(lambda: has_thread() == IS_TO_BE_ON_TAGWIRE)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("kind", ["READ", "WRITE"])
def test_transfer(pair, kind, length):
    pair.run(pair.prepare(kind, [(13, length)]))
    pair.check(kind, [(13, length)])


@pytest.mark.parametrize("kind", ["READ", "WRITE"])
def test_a_list_of_descriptors(pair, kind):
    pieces = [(at * 8192, 1 + at * 7) for at in range(1000)]
    pair.run(pair.prepare(kind, pieces))
    pair.check(kind, pieces)


@pytest.mark.parametrize("kind", ["READ", "WRITE"])
def test_a_choice_from_prepared_lists(pair, kind):
    pieces, chosen = [(at << 16, 16384) for at in range(64)], [40, 3, 4, 63]
    near, far = (
        pair.agent.prep_xfer_dlist(name, [(start + at, size, 0) for at, size in pieces], "DRAM")
        for name, start in (("NIXL_INIT_AGENT", pair.start), ("target", pair.remote))
    )
    pair.run(pair.agent.make_prepped_xfer(kind, near, chosen, far, chosen))
    pair.check(kind, [pieces[index] for index in chosen])


def test_many_transfers_are_in_flight_and_are_posted_again(pair):
    pieces = [(at << 17, 100_000) for at in range(64)]
    handles = [pair.prepare("WRITE", [piece]) for piece in pieces]
    for _ in range(3):
        for handle in handles:
            pair.agent.transfer(handle)
        for handle in handles:
            pair.wait(handle)
    pair.check("WRITE", pieces)


@pytest.mark.parametrize("kind", ["READ", "WRITE"])
def test_a_notification_follows_its_transfer(pair, kind):
    pair.run(pair.prepare(kind, [(0, SIZE)], b"moved"))
    assert until(lambda: pair.ask("notes")) == [b"moved"]
    pair.check(kind, [(0, SIZE)])


def test_notifications_keep_their_order(pair):
    notes = [bytes(noise(length, length)) for length in (1, 300, 9000, 70_000)] * 10
    for note in notes:
        pair.agent.send_notif("target", note)
    until(lambda: pair.ask("len(notes)") == len(notes))
    assert pair.ask("notes") == notes


def test_an_estimate_grows_with_the_length(pair):
    short, long = (pair.prepare("WRITE", [(0, length)]) for length in (8, SIZE))
    pair.run(short)
    (less, _, _), (more, _, _) = map(pair.agent.estimate_xfer_cost, (short, long))
    assert less < more < 1_000_000


def test_an_agent_reads_its_own_memory(pair):
    near, far = (
        pair.agent.get_xfer_descs([(pair.start + at, 9000, 0)], "DRAM") for at in (0, 9000)
    )
    pair.run(pair.agent.initialize_xfer("READ", near, far, "initiator"))
    assert np.array_equal(pair.memory[:9000], noise(SIZE, 1)[9000:18_000])


def test_a_peer_is_removed_and_added_again(pair):
    pair.agent.remove_remote_agent("target")
    pair.add_target()
    pair.run(pair.prepare("READ", [(0, 9000)]))
    pair.check("READ", [(0, 9000)])


@pytest.mark.parametrize("kind", ["READ", "WRITE"])
@pytest.mark.parametrize("mode", MODES)
def test_a_transfer_with_a_killed_peer_fails(mode, kind):
    with connected(mode) as pair:
        handle = pair.prepare(kind, [(0, SIZE)])
        pair.run(handle)
        pair.process.kill()
        pair.process.join()
        with pytest.raises(PEER_ERRORS):
            pair.run(handle)


def test_a_peer_is_killed_under_a_transfer():
    with connected("tcp") as pair:
        handle = pair.prepare("READ", [(0, SIZE)])
        pair.run(handle)
        os.kill(pair.process.pid, signal.SIGSTOP)
        os.waitpid(pair.process.pid, os.WUNTRACED)
        assert pair.agent.transfer(handle) == "PROC"
        pair.process.kill()
        with pytest.raises(PEER_ERRORS):
            pair.wait(handle)


def test_deep_binding_does_not_change_the_library():
    program = (
        "import os, test_nixl; side = test_nixl.Side('alone', False);"
        "test_nixl.test_the_library_is_the_one_under_test(side); os._exit(0)"
    )
    environment = os.environ | {"NIXL_UCX_DEEPBIND": "1", "PYTHONPATH": str(Path(__file__).parent)}
    subprocess.run([sys.executable, "-c", program], env=environment, timeout=PATIENCE, check=True)
