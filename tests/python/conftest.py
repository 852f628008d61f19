"""Runs a test that is a coroutine on a new event loop, under a time limit."""

import asyncio
import inspect

import pytest
from support.machine import Machine


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    test = pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names})
    asyncio.run(asyncio.wait_for(test, 60 * Machine.patience))
    return True


@pytest.fixture
def new_worker():
    """`new_worker(**settings)` gives a worker on loopback, which is closed after the test."""
    import tagwire

    made = []

    def make(**settings):
        made.append(tagwire.Worker(devices="lo", **settings))
        return made[-1]

    yield make
    for worker in made:
        worker.close()


@pytest.fixture(params=["all", "tcp"])
def connected(request, new_worker):
    """`await connected()` gives both ends of a connection, each on a worker of its own."""

    async def connect(**settings):
        server, client = (new_worker(transports=request.param, **settings) for _ in range(2))
        with server.listen("127.0.0.1:0") as listener:
            return await asyncio.gather(client.connect(listener.address), listener.accept())

    return connect
