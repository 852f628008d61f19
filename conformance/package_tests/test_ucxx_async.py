"""UCXX's asyncio interface, against a server in another process."""

import asyncio
import gc
import pickle
import socket

import numpy as np
import pytest
import ucxx
from peers import IS_TO_BE_ON_TAGWIRE, LENGTHS, PATIENCE, answer_from, noise, spawned
from ucxx import exceptions

HOST = "127.0.0.1"


@pytest.fixture(autouse=True)
def new_context():
    yield
    gc.collect()
    ucxx.reset()


def soon(awaitable):
    return asyncio.wait_for(awaitable, PATIENCE)


async def obey(ep):
    """Carries out a client's orders, each of which is a verb and a length."""
    while True:
        verb, length = pickle.loads(await ep.recv_obj())
        if verb == "tag":
            room = np.empty(length, np.uint8)
            await ep.recv(room)
            await ep.send(room)
        elif verb == "am":
            await ep.am_send(await ep.am_recv())
        elif verb == "multi":
            await ep.send_multi(await ep.recv_multi())
        elif verb == "reversed":
            for tag in reversed(range(length)):
                await ep.send(noise(100, tag), tag=tag)
        elif verb == "close":
            return await ep.close()
        elif verb == "abort":
            return ep.abort()


def serve(pipe):
    async def serve_client(ep):
        try:
            await obey(ep)
        except exceptions.UCXError:
            ep.abort()

    async def main():
        listener = ucxx.create_listener(serve_client, connect_timeout=PATIENCE)
        pipe.send((listener.port, bytes(ucxx.get_worker_address())))
        await asyncio.sleep(30 * PATIENCE)

    asyncio.run(main())


@pytest.fixture(scope="module")
def port():
    with spawned(serve) as (_, pipe):
        yield answer_from(pipe)[0]


def connect(port):
    return ucxx.create_endpoint(HOST, port, connect_timeout=PATIENCE)


async def order(ep, verb, length=0):
    await soon(ep.send_obj(pickle.dumps((verb, length))))


async def check_echo(ep, length, seed=0):
    room = np.empty(length, np.uint8)
    await order(ep, "tag", length)
    await soon(ep.send(noise(length, seed)))
    await soon(ep.recv(room))
    assert np.array_equal(room, noise(length, seed))


def closing_of(ep):
    closed, loop = asyncio.Event(), asyncio.get_running_loop()
    ep.set_close_callback(lambda: loop.call_soon_threadsafe(closed.set))
    return closed


async def test_the_library_is_the_one_under_test():
    assert ("Tagwire" in ucxx.get_ucp_context_info()) == IS_TO_BE_ON_TAGWIRE
    assert "posix" in ucxx.get_active_transports()


@pytest.mark.parametrize("length", [0, *LENGTHS])
@pytest.mark.parametrize("mode", ["thread", "thread-polling", "polling", "blocking"])
async def test_tagged_echo(port, mode, length):
    ucxx.init(progress_mode=mode)
    ep = await connect(port)
    await check_echo(ep, length)
    await ep.close()


@pytest.mark.parametrize("length", LENGTHS)
async def test_active_message_echo(port, length):
    ep = await connect(port)
    await order(ep, "am")
    await soon(ep.am_send(noise(length)))
    assert bytes(await soon(ep.am_recv())) == bytes(noise(length))
    await ep.close()


@pytest.mark.parametrize("count", [1, 5, 250])
async def test_many_buffers_echo(port, count):
    buffers = [noise(LENGTHS[at % 4], at) for at in range(count)]
    ep = await connect(port)
    await order(ep, "multi")
    await soon(ep.send_multi(buffers))
    assert list(map(bytes, await soon(ep.recv_multi()))) == list(map(bytes, buffers))
    await ep.close()


async def test_tags_match_in_any_order(port):
    ep = await connect(port)
    await order(ep, "reversed", 20)
    room = np.empty(100, np.uint8)
    for tag in range(20):
        await soon(ep.recv(room, tag=tag))
        assert np.array_equal(room, noise(100, tag))
    await ep.close()


async def test_a_long_message_is_truncated(port):
    ep = await connect(port)
    await order(ep, "reversed", 1)
    with pytest.raises(exceptions.UCXMessageTruncatedError):
        await soon(ep.recv(bytearray(10), tag=0))
    ep.abort()


async def test_a_listener_serves_many_clients_at_once(port):
    eps = await asyncio.gather(*(connect(port) for _ in range(20)))
    await asyncio.gather(*(check_echo(ep, 70_000, seed) for seed, ep in enumerate(eps)))
    await asyncio.gather(*(ep.close() for ep in eps))


async def test_a_process_is_its_own_client():
    listener = ucxx.create_listener(obey)
    ep = await connect(listener.port)
    closed = closing_of(ep)
    await check_echo(ep, 70_000)
    await order(ep, "close")
    await soon(closed.wait())
    listener.close()


async def test_a_port_in_use_is_refused(port):
    with pytest.raises(exceptions.UCXBusyError):
        ucxx.create_listener(obey, port)


async def test_a_port_without_a_listener_is_an_error():
    with socket.socket() as unused:
        unused.bind((HOST, 0))
        with pytest.raises(exceptions.UCXError):
            await connect(unused.getsockname()[1])


@pytest.mark.parametrize("verb", ["close", "abort"])
async def test_closing_tells_the_peer(port, verb):
    ep = await connect(port)
    closed = closing_of(ep)
    pending = asyncio.ensure_future(ep.recv(bytearray(1), tag=9))
    await order(ep, verb)
    await soon(closed.wait())
    with pytest.raises(exceptions.UCXCanceledError):
        await soon(pending)
    assert not ep.alive


@pytest.mark.parametrize("verb", ["close", "abort"])
async def test_a_dropped_rendezvous_tells_its_sender(port, verb):
    ep = await connect(port)
    unmatched = asyncio.ensure_future(ep.send(noise(3 << 20), tag=9))
    await asyncio.sleep(0.2)
    assert not unmatched.done()
    await order(ep, verb)
    with pytest.raises((exceptions.UCXConnectionResetError, exceptions.UCXCanceledError)):
        await soon(unmatched)
    ep.abort()


async def test_closing_cancels_a_receive(port):
    ep = await connect(port)
    pending = asyncio.ensure_future(ep.recv(bytearray(1)))
    await asyncio.sleep(0.1)
    ep.abort()
    with pytest.raises(exceptions.UCXCanceledError):
        await soon(pending)


async def test_a_killed_peer_closes_the_endpoint():
    with spawned(serve) as (process, pipe):
        ep = await connect(answer_from(pipe)[0])
        closed = closing_of(ep)
        await check_echo(ep, 300)
        process.kill()
        await soon(closed.wait())
        with pytest.raises(exceptions.UCXError):
            await soon(ep.send(noise(1)))


async def test_a_dead_workers_address_is_unreachable():
    with spawned(serve) as (_, pipe):
        address = ucxx.get_ucx_address_from_buffer(answer_from(pipe)[1])
    with pytest.raises(exceptions.UCXError, match=r"unreachable|Endpoint timeout"):
        ep = await ucxx.create_endpoint_from_worker_address(address)
        for _ in range(100):
            await soon(ep.send(noise(1), tag=0, force_tag=True))
            await asyncio.sleep(0.1)
