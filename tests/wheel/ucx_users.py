"""UCXX and NIXL after `tagwire.ucx.install()`, here and in a spawned process."""

import asyncio
import multiprocessing

import numpy as np
import tagwire


def client(port):
    import ucxx

    async def talk():
        endpoint = await ucxx.create_endpoint("127.0.0.1", port)
        await endpoint.send(np.full(1 << 20, tagwire.ucx.active()))
        await endpoint.recv(np.empty(1))

    asyncio.run(talk())


async def main():
    import nixl
    import ucxx

    nixl.nixl_agent("agent", nixl.nixl_agent_config(backends=["UCX"]))
    accepted = asyncio.Future()
    listener = ucxx.create_listener(accepted.set_result)
    process = multiprocessing.get_context("spawn").Process(target=client, args=[listener.port])
    process.start()
    endpoint, data = await accepted, np.empty(1 << 20, bool)
    await endpoint.recv(data)
    await endpoint.send(np.empty(1))
    await asyncio.to_thread(process.join)
    assert data.all() and tagwire.ucx.active() and process.exitcode == 0
    print("passed")


if __name__ == "__main__":
    tagwire.ucx.install()
    asyncio.run(main())
