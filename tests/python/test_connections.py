"""Listeners, closing, and the lives of workers."""

import asyncio
import errno
import gc
import os
import pickle
import threading

import pytest
import tagwire
from tagwire import errors


async def test_a_server_sees_the_client_and_may_reject_it(new_worker):
    server, client = new_worker(), new_worker()
    listener = server.listen(("127.0.0.1", 0), secret=b"word")

    async def serve():
        async for request in listener:
            if request.client_id == 2**64 - 1:
                endpoint = request.accept()
                await endpoint.send(request.data + str(request.address).encode())
                await endpoint.close()
            else:
                request.reject("not you")

    serving = asyncio.create_task(serve())
    with pytest.raises(ConnectionRefusedError, match="not you"):
        await client.connect(listener.address, secret=b"word")
    with pytest.raises(errors.RejectedError):
        await client.connect(listener.address, client_id=2**64 - 1, secret=b"wrong")
    end = await client.connect(listener.address, client_id=2**64 - 1, data=b"me", secret=b"word")
    assert await end.recv() == b"me" + str(end.local_address).encode()
    with pytest.raises(errors.ClosedError):
        await end.recv()
    listener.close()
    await serving
    with pytest.raises(errors.UnreachableError):
        await client.connect(listener.address)


async def test_what_was_sent_before_a_close_arrives(connected):
    a, b = await connected()
    for index in range(3):
        await a.send(bytes([index]))
    await a.close()
    assert [await b.recv() for _ in range(3)] == [b"\0", b"\1", b"\2"]
    for call in (b.recv(), a.send(b"")):
        with pytest.raises(errors.ClosedError):
            await call
    assert a.closed and b.closed
    await b.close()


async def test_a_close_drops_what_is_unread(connected):
    a, b = await connected()
    sends = asyncio.gather(*(it.send(bytes(1 << 20)) for it in (a, b)), return_exceptions=True)
    await asyncio.sleep(0.01)
    await asyncio.gather(a.close(), b.close())
    assert [type(error) for error in await sends] == [errors.ClosedError] * 2


async def test_a_close_fails_its_own_receives_without_the_peers_answer(new_worker):
    server, client = new_worker(), new_worker()
    listener = server.listen("127.0.0.1:0")

    def serve():
        endpoint = listener.accept_blocking()
        endpoint.recv_blocking()
        return endpoint

    serving = asyncio.create_task(asyncio.to_thread(serve))
    a = await client.connect(listener.address)
    await a.send(b"")
    _idle = await serving
    receive, close = asyncio.create_task(a.recv()), asyncio.create_task(a.close())
    with pytest.raises(errors.ClosedError):
        await receive
    close.cancel()


async def test_closing_the_endpoint_to_oneself_does_nothing(new_worker):
    worker = new_worker()
    async with worker.endpoint(worker.address) as own:
        await own.send(b"kept")
    assert await own.recv() == b"kept"


async def test_an_abort_fails_the_peers_waits(connected):
    a, b = await connected()
    waits = asyncio.gather(b.recv(), b.send(bytes(1 << 20)), return_exceptions=True)
    await asyncio.sleep(0.01)
    a.abort()
    assert [type(error) for error in await waits] == [errors.PeerLostError] * 2


async def test_a_dropped_endpoint_closes_and_drops_what_is_unread(connected):
    a, b = await connected()
    send = asyncio.create_task(b.send(bytes(1 << 20)))
    await asyncio.sleep(0.01)
    del a
    gc.collect()
    for wait in (send, b.recv()):
        with pytest.raises(ConnectionError):
            await wait


async def test_closing_a_worker_ends_its_waits(connected):
    a, b = await connected()
    waits = [a.recv(), asyncio.to_thread(a.recv_blocking, 1), a.send(bytes(1 << 20))]
    waits = asyncio.gather(*waits, return_exceptions=True)
    await asyncio.sleep(0.05)
    a.worker.close()
    assert [type(error) for error in await waits] == [errors.ClosedError] * 3
    with pytest.raises(ConnectionError):
        await b.recv()


async def test_connections_leave_no_descriptors(new_worker):
    worker = new_worker()
    listener = worker.listen("127.0.0.1:0")
    counts = []
    for _ in range(50):
        a, b = await asyncio.gather(worker.connect(listener.address), listener.accept())
        await a.send(b"unread")
        await asyncio.gather(a.close(), b.close())
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] <= counts[5]


async def test_a_loop_lets_go_of_a_dropped_worker():
    counts = []
    for _ in range(5):
        worker = tagwire.Worker(devices="lo")
        own = worker.endpoint(worker.address)
        await asyncio.gather(own.recv(), own.send(bytes(1 << 20)))
        del worker, own
        await asyncio.sleep(0.01)
        gc.collect()
        counts.append(len(os.listdir("/proc/self/fd")))
    assert counts[-1] <= counts[1]


def test_a_loop_takes_its_worker_back(new_worker):
    worker, loop = new_worker(), asyncio.new_event_loop()
    own = worker.endpoint(worker.address)

    async def wait_a_little():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(own.recv(2), 0.01)

    receive = loop.create_task(own.recv(1))
    loop.run_until_complete(wait_a_little())
    asyncio.run(wait_a_little())
    loop.call_later(0.01, own.send_blocking, b"back", 1)
    assert loop.run_until_complete(asyncio.wait_for(receive, 10)) == b"back"
    loop.close()


def test_a_closed_loops_task_is_not_kept(new_worker):
    worker, loop = new_worker(), asyncio.new_event_loop()
    own = worker.endpoint(worker.address)
    loop.create_task(own.recv())
    loop.run_until_complete(asyncio.sleep(0.01))
    loop.close()

    async def echo():
        receive = asyncio.create_task(own.recv())
        await asyncio.sleep(0.01)
        gc.collect()
        await own.send(b"new")
        return await asyncio.wait_for(receive, 10)

    assert asyncio.run(echo()) == b"new"


def test_a_worker_serves_one_loop_after_another(new_worker):
    worker = new_worker()
    own = worker.endpoint(pickle.loads(pickle.dumps(worker.address)))

    async def echo():
        return (await asyncio.gather(own.recv(), own.send(bytes(1 << 20))))[0]

    assert asyncio.run(echo()) == asyncio.run(echo()) == bytes(1 << 20)


def test_blocking_calls_release_the_gil_and_time_out(new_worker):
    a, b = new_worker(), new_worker()
    to_b, to_a = a.endpoint(b.address), b.endpoint(a.address)
    with pytest.raises(TimeoutError), tagwire.timeout(0.02):
        to_b.recv_blocking()

    def echo(tag):
        for _ in range(20):
            to_a.send_blocking(to_a.recv_blocking(tag), tag)

    threads = [threading.Thread(target=echo, args=[tag], daemon=True) for tag in range(3)]
    for thread in threads:
        thread.start()
    with tagwire.timeout(60):
        for index in range(60):
            data = os.urandom(index**3)
            to_b.send_blocking(data, index % 3)
            assert to_b.recv_blocking(index % 3) == data
    for thread in threads:
        thread.join()


def test_socket_addresses_are_checked(new_worker):
    worker = new_worker()
    listener = worker.listen(("127.0.0.1", 0, 0, 0))
    with pytest.raises(errors.ResourceError, match="cannot listen") as caught:
        worker.listen(listener.address)
    assert caught.value.errno == pickle.loads(pickle.dumps(caught.value)).errno == errno.EADDRINUSE
    with pytest.raises(TypeError, match="7000 is no socket address"):
        worker.listen(7000)


def test_settings_are_checked():
    with pytest.raises(errors.InvalidSettingError, match="tpc"):
        tagwire.Worker(transports="tpc")
    with pytest.raises(ValueError, match="COLOUR"):
        tagwire.Worker(colour="red")
