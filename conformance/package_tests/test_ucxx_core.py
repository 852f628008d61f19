"""UCXX's requests and settings, with two workers in one process."""

import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from peers import LENGTHS, PATIENCE, noise, until
from ucxx import exceptions
from ucxx._lib import libucxx as core
from ucxx._lib.arr import Array


class Pair:
    def __init__(self, is_by_listener):
        self.workers = near, far = [core.UCXWorker(core.UCXContext()) for _ in range(2)]
        if not is_by_listener:
            self.near = core.UCXEndpoint.create_from_worker_address(near, far.address, True)
            self.far = core.UCXEndpoint.create_from_worker_address(far, near.address, True)
            return
        requests = []
        self.listener = core.UCXListener.create(worker=far, port=0, cb_func=requests.append)
        self.near = core.UCXEndpoint.create(near, "127.0.0.1", self.listener.port, True)
        self.until(lambda: requests)
        self.far = self.listener.create_endpoint_from_conn_request(requests[0], True)

    def until(self, condition):
        return until(lambda: [worker.progress() for worker in self.workers] and condition())

    def finish(self, *requests):
        self.until(lambda: all(request.completed for request in requests))
        for request in requests:
            request.check_error()


@pytest.fixture(params=["listener", "address"])
def pair(request):
    return Pair(request.param == "listener")


@pytest.mark.parametrize("length", LENGTHS)
def test_a_stream_joins_what_is_sent_in_pieces(pair, length):
    pieces, room = [noise(length, seed) for seed in range(3)], np.empty(3 * length, np.uint8)
    sends = [pair.near.stream_send(Array(piece)) for piece in pieces]
    pair.finish(*sends, pair.far.stream_recv(Array(room)))
    assert np.array_equal(room, np.concatenate(pieces))


@pytest.mark.parametrize("length", LENGTHS)
def test_a_probe_gives_the_length_and_the_message(pair, length):
    data, tag, worker = noise(length), core.UCXXTag(7), pair.workers[1]
    send = pair.near.tag_send(Array(data), tag=tag)
    assert pair.until(lambda: worker.tag_probe(tag)).length == length
    found, room = worker.tag_probe(tag, remove=True), np.empty(length, np.uint8)
    assert not worker.tag_probe(tag)
    pair.finish(send, worker.tag_recv_with_handle(Array(room), found))
    assert np.array_equal(room, data)


def test_a_mask_leaves_bits_out_of_the_match(pair):
    data, room = noise(8), np.empty(8, np.uint8)
    mask = core.UCXXTagMask(0xFF00)
    receive = pair.far.tag_recv(Array(room), tag=core.UCXXTag(0x1200), tag_mask=mask)
    pair.finish(receive, pair.near.tag_send(Array(data), tag=core.UCXXTag(0x1234)))
    assert np.array_equal(room, data)


def test_a_receive_is_cancelled(pair):
    room = bytearray(1)
    receive = pair.far.tag_recv(Array(room), tag=core.UCXXTag(0))
    pair.far.close_blocking()
    with pytest.raises(exceptions.UCXCanceledError):
        pair.finish(receive)


def test_a_close_reaches_the_peers_callback():
    pair, heard = Pair(is_by_listener=True), SimpleNamespace(calls=0)

    def count():
        heard.calls += 1

    data, room, tag = noise(8), np.empty(8, np.uint8), core.UCXXTag(0)
    pair.finish(pair.near.tag_send(Array(data), tag=tag), pair.far.tag_recv(Array(room), tag=tag))
    pair.far.set_close_callback(count)
    pair.near.close_blocking()
    pair.until(lambda: heard.calls)
    with pytest.raises(exceptions.UCXConnectionResetError):
        pair.far.raise_on_error()
    assert heard.calls == 1


def test_defaults_are_read_back():
    config = core.UCXContext().config
    assert config["TLS"] == os.environ.get("UCX_TLS", "all")
    assert config["ZCOPY_THRESH"] == "auto"
    assert len(config) > 50


def test_an_option_outranks_the_environment(monkeypatch):
    monkeypatch.setenv("UCX_SEG_SIZE", "2M")
    assert core.UCXContext().config["SEG_SIZE"] == "2M"
    assert core.UCXContext({"SEG_SIZE": "3M"}).config["SEG_SIZE"] == "3M"


@pytest.mark.parametrize(
    ("name", "value"), [("SEG_SIZE", "large"), ("RNDV_SCHEME", "best"), ("NO_SUCH_OPTION", "1")]
)
def test_a_bad_option_is_refused(name, value):
    with pytest.raises(exceptions.UCXInvalidParamError):
        core.UCXContext({name: value})


def test_a_misspelt_transport_fails_at_the_start():
    with pytest.raises(exceptions.UCXNoDeviceError, match="No such device"):
        core.UCXContext({"TLS": "tpc"})


def test_log_lines_go_through_libucs():
    done = subprocess.run(
        [sys.executable, "-c", "import ucxx; ucxx.libucxx.UCXContext()"],
        env=os.environ | {"UCXX_LOG_LEVEL": "info"},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    assert "UCXX INFO  UCXX_LOG_LEVEL: INFO" in done.stdout
