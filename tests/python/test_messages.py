"""Messages between two workers on one event loop."""

import array
import asyncio
import contextlib
import gc
import os
import pickle
import sys
import time
import weakref

import pytest
import tagwire
from tagwire import errors

LONG = 3 << 20
LENGTHS = [0, 1, 5000, 200_000, LONG]


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_any_length(connected):
    a, b = await connected()
    for data in map(os.urandom, LENGTHS):
        assert (await asyncio.gather(a.send(data), b.recv()))[1] == data
        buffer = bytearray(len(data) + 1)
        assert (await asyncio.gather(a.recv_into(buffer), b.send(data)))[0] == len(data)
        assert buffer == data + b"\0"


async def test_receives_take_their_turns_by_tag(connected):
    a, b = await connected()
    messages = [(index % 3 << 62, os.urandom(LENGTHS[index % 4])) for index in range(40)]
    receives = [asyncio.create_task(b.recv(tag)) for tag, _ in messages]
    await asyncio.gather(*(a.send(data, tag) for tag, data in messages))
    assert await asyncio.gather(*receives) == [data for _, data in messages]


async def test_a_message_that_does_not_fit_stays(connected):
    a, b = await connected()
    await a.send(b"12345")
    with pytest.raises(errors.TruncatedError, match="5 bytes"):
        await b.recv_into(bytearray(4))
    assert await b.recv() == b"12345"


async def test_strides_are_followed(connected):
    a, b = await connected()
    numbers, target = array.array("i", range(100_000)), array.array("i", bytes(400_000))
    await asyncio.gather(a.send(memoryview(numbers)[::-2]), b.recv_into(memoryview(target)[::2]))
    assert target[::2] == numbers[::-2] and not any(target[1::2])


async def test_frames(connected):
    a, b = await connected()
    many = [os.urandom(index * 37 % 6000) for index in range(500)]
    for frames in ([], [b""], [*map(os.urandom, LENGTHS), memoryview(b"abcdef")[::2]], many):
        _, got = await asyncio.gather(a.send_frames(frames), b.recv_frames())
        assert got == frames and not any(frame.readonly for frame in got)


async def test_frames_outlast_an_allocator_that_fails(connected):
    a, b = await connected()
    sent = asyncio.create_task(a.send_frames([b"short", pickle.PickleBuffer(bytes(LONG))]))
    with pytest.raises(errors.TruncatedError):
        await b.recv_frames(allocate=lambda length, _: bytearray(length - 1))
    short, long = await b.recv_frames(allocate=lambda length, _: array.array("B", b"\1" * length))
    assert (short, long) == (b"short", array.array("B", bytes(LONG)))
    await sent


@pytest.mark.parametrize("form", ["recv", "recv_into", "recv_frames"])
async def test_a_cancelled_receive_loses_nothing(connected, form):
    a, b = await connected()
    cancelled = 0
    for turns in range(12):
        data = os.urandom([100, 8 * LONG][turns % 2])
        buffer = bytearray(len(data))
        arguments = [buffer] if form == "recv_into" else []
        receive = asyncio.create_task(getattr(b, form)(*arguments))
        send = asyncio.create_task(a.send_frames([data]) if form == "recv_frames" else a.send(data))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not receive.done():
            await cancel(receive)
            cancelled += 1
            buffer[:] = bytes(len(data))
            receive = getattr(b, form)(*arguments)
        got = await receive
        assert {"recv": got, "recv_into": buffer}.get(form, got) in (data, [data])
        await send
    assert cancelled > 1


@pytest.mark.parametrize("cancels", [1, 2])
@pytest.mark.parametrize("step", [1, 2])
async def test_a_cancelled_receive_into_a_longer_buffer_loses_nothing(connected, step, cancels):
    a, b = await connected()
    data, cancelled = os.urandom(LONG), 0
    for turns in range(1, 9):
        receive = asyncio.create_task(b.recv_into(memoryview(bytearray(3 * LONG))[::step]))
        send = asyncio.create_task(a.send(data))
        for _ in range(turns):
            await asyncio.sleep(0)
        for _ in range(cancels):
            receive.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([receive])
        if receive.cancelled():
            cancelled += 1
            assert await b.recv() == data
        else:
            assert receive.result() == LONG
        await send
    assert cancelled


async def test_a_cancelled_receive_outlasts_its_endpoint(new_worker):
    a, b = new_worker(transports="tcp"), new_worker(transports="tcp")
    to_b, data = a.endpoint(b.address), os.urandom(8 * LONG)
    for turns in range(12):
        receive = asyncio.create_task(b.endpoint(a.address).recv())
        send = asyncio.create_task(to_b.send(data))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not receive.done():
            await cancel(receive)
            del receive
            gc.collect()
            assert await b.endpoint(a.address).recv() == data
        await send


def test_a_send_may_be_withdrawn_at_any_point_of_its_receive(new_worker):
    """Another thread's progress could take the withdrawal in after any call of the receive."""
    a, b = new_worker(), new_worker()
    to_b, to_a = a.endpoint(b.address), b.endpoint(a.address)

    def progress():
        for endpoint in [to_b, to_a] * 2:
            with pytest.raises(TimeoutError), tagwire.timeout(0.002):
                endpoint.recv_blocking(1)

    def count_down(_, event, __):
        nonlocal calls_left
        if event == "c_return" and (calls_left := calls_left - 1) == 0:
            send.close()
            progress()
            to_b.send_blocking(b"next")

    async def check():
        nonlocal calls_left, send
        await asyncio.gather(to_b.send(b""), to_a.recv())
        for calls in range(1, 12):
            calls_left, send = calls, to_b.send(bytes(LONG))
            send.send(None)
            progress()
            sys.setprofile(count_down)
            try:
                message = to_a.recv_blocking()
            finally:
                sys.setprofile(None)
            assert message in (bytes(LONG), b"next")
            if calls_left <= 0 and message != b"next":
                assert to_a.recv_blocking() == b"next"
            send.close()

    calls_left = send = None
    with tagwire.timeout(30):
        asyncio.run(check())


@pytest.mark.parametrize("form", ["recv", "recv_into", "recv_frames"])
def test_ctrl_c_at_any_point_of_a_receive_leaves_the_tag_usable(new_worker, form):
    worker = new_worker()
    own = worker.endpoint(worker.address)
    frames, arguments = [b"data", bytes(5000)], [bytearray(4)] if form == "recv_into" else []

    def interrupt(_, event, __):
        nonlocal calls_left
        if event in ("call", "c_return") and (calls_left := calls_left - 1) == 0:
            raise KeyboardInterrupt

    def send():
        own.send_frames_blocking(frames) if form == "recv_frames" else own.send_blocking(b"data")

    receive = getattr(own, f"{form}_blocking")
    for calls in range(1, 100):
        calls_left = calls
        with tagwire.timeout(5):
            send()
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                receive(*arguments)
                sys.setprofile(None)
            send()
            assert receive(*arguments) in (b"data", 4, frames)


async def test_a_cancelled_send_keeps_its_data_until_it_is_withdrawn(connected):
    a, b = await connected()
    data = array.array("B", bytes(LONG))
    alive, send = weakref.ref(data), asyncio.create_task(a.send(data))
    await asyncio.sleep(0.01)
    with pytest.raises(BufferError):
        data.append(1)
    await cancel(send)
    del data, send
    for _ in range(500):
        await asyncio.sleep(0.01)
        if gc.collect() >= 0 and not alive():
            break
    assert not alive()
    await a.send(b"next")
    assert await b.recv() == b"next"


async def test_a_receive_gets_past_messages_that_fill_the_budget(connected):
    a, b = await connected(unexpected_budget="1MiB")
    sends = asyncio.gather(*(a.send(bytes(20_000), 1) for _ in range(300)), a.send(b"last", 2))
    assert await b.recv(2) == b"last"
    for _ in range(300):
        assert len(await b.recv(1)) == 20_000
    await sends


async def test_a_busy_task_lets_others_run(connected):
    a, b = await connected()
    other = asyncio.create_task(asyncio.sleep(0.01))
    deadline = time.monotonic() + 10
    while not other.done():
        assert time.monotonic() < deadline
        await a.send(b"x")
        await b.recv()


async def test_an_idle_wait_sleeps(connected):
    a, b = await connected()
    receive = asyncio.create_task(b.recv())
    await asyncio.sleep(0.05)
    before = time.thread_time()
    await asyncio.sleep(0.5)
    assert time.thread_time() - before < 0.1
    await a.send(b"late")
    assert await receive == b"late"


async def test_bad_input_is_named(connected):
    a, _ = await connected()
    for call, error, words in [
        (a.send("text"), TypeError, "a str gives no memory"),
        (a.send_frames([b"fine", None]), TypeError, "NoneType"),
        (a.send(b"", tag=-1), ValueError, "tag -1"),
        (a.recv_into(b"constant"), errors.InvalidArgumentError, "read-only"),
    ]:
        with pytest.raises(error, match=words):
            await call
