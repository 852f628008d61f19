"""What Dask expects of a comm and a listener, beyond what its jobs show."""

import asyncio
import contextlib
import os
import resource
import socket

import numpy as np
from distributed import Scheduler, Worker
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize


async def connected():
    accepted = asyncio.Queue()
    async with listen("tagwire://127.0.0.1:0", accepted.put) as listener:
        return await connect(listener.contact_address), await accepted.get()


async def workers_share_a_range_of_ports():
    options = {"host": "127.0.0.1", "port": "9200:9210"}
    async with (
        Scheduler(protocol="tagwire", host="127.0.0.1", dashboard_address="127.0.0.1:0") as it,
        Worker(it.address, **options) as first,
        Worker(it.address, **options) as second,
    ):
        assert (first.port, second.port) == (9200, 9201)


async def both_sides_close_with_long_messages_unread():
    comms = await connected()
    for comm in comms:
        await comm.write({"data": to_serialize(np.ones(1 << 20))})
    await asyncio.gather(*(comm.close() for comm in comms))


async def a_comm_is_open_until_all_is_read():
    a, b = await connected()
    await a.write("last")
    await a.close()
    await asyncio.sleep(0.2)
    assert not b.closed() and await b.read() == "last"
    with contextlib.suppress(CommClosedError):
        await b.read()
    assert b.closed()


async def a_listener_outlasts_a_lack_of_descriptors():
    async with listen("tagwire://127.0.0.1:0", lambda comm: comm.close()) as listener:
        limits, caller, held = resource.getrlimit(resource.RLIMIT_NOFILE), socket.socket(), []
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
        with caller:
            with contextlib.suppress(OSError):
                while True:
                    held.append(os.dup(1))
            caller.connect(listener.get_host_port())
            # The library reports a shortage only once it has lasted.
            await asyncio.sleep(12)
        for descriptor in held:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        await (await connect(listener.contact_address)).close()


for check in (
    workers_share_a_range_of_ports,
    both_sides_close_with_long_messages_unread,
    a_comm_is_open_until_all_is_read,
    a_listener_outlasts_a_lack_of_descriptors,
):
    asyncio.run(asyncio.wait_for(check(), 25))
print("passed")
