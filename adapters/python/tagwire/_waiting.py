"""Waits for a worker's requests, on an event loop or by blocking.

Each operation is written once, as a coroutine. Its blocking twin runs that coroutine with a flag
set on the thread, under which a wait blocks and so never suspends.
"""

import asyncio
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Coroutine, Iterator
from time import monotonic
from typing import Any, ParamSpec, TypeVar

from .errors import Error, TimedOutError
from .lib import _core

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# A task polls for this many seconds before it suspends, which would take longer.
_SPIN = 50e-6
# Where polling does not pay, it is tried again after up to this many waits.
_MOST_SKIPS = 64
# A task whose operations never suspend still gives the loop a turn this often.
_LONGEST_TURN = 1e-3


class _Thread(threading.local):
    is_blocking = False
    deadline = math.inf


_thread = _Thread()


@contextlib.contextmanager
def timeout(seconds: float | None) -> Iterator[None]:
    """Limits this thread's blocking calls within the block, as `asyncio.timeout` limits awaits.

    The call that is waiting when the time is up is cancelled, and raises `TimedOutError`.
    """
    outer = _thread.deadline
    _thread.deadline = outer if seconds is None else min(outer, monotonic() + seconds)
    try:
        yield
    finally:
        _thread.deadline = outer


def blocking(
    operation: Callable[_Arguments, Coroutine[Any, Any, _Result]],
) -> Callable[_Arguments, _Result]:
    @functools.wraps(operation)
    def twin(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        outer = _thread.is_blocking
        try:
            _thread.is_blocking = True
            operation(*arguments, **keywords).send(None)
        except StopIteration as stop:
            result: _Result = stop.value
            return result
        finally:
            _thread.is_blocking = outer
        raise AssertionError("a blocking call has suspended")

    twin.__name__ += "_blocking"
    twin.__qualname__ += "_blocking"
    twin.__doc__ = f"Like `{operation.__name__}`, and blocks with the GIL released."
    return twin


class Waiter:
    """Makes a worker's progress from its event descriptor, and wakes the tasks that wait."""

    def __init__(self, core: _core.Worker) -> None:
        self._core = core
        self._descriptor = core.descriptor()
        self._loop: asyncio.AbstractEventLoop | None = None
        # A future gives False if another loop has taken the worker over.
        self._awaited: dict[_core.Request, asyncio.Future[bool]] = {}
        self._is_step_due = False
        self._turn_began = 0.0
        self._skips = self._skips_left = 0

    async def wait(self, request: _core.Request, is_limited: bool = True) -> None:
        """Returns once the request is ready, or raises its error."""
        if _thread.is_blocking:
            limit = _thread.deadline - monotonic() if is_limited else math.inf
            if not request.is_ready() and not request.wait(limit):
                raise TimedOutError("the time limit has passed")
        elif not request.is_ready() and not self._spin(request):
            await self._suspend(request)
        elif monotonic() - self._turn_began > _LONGEST_TURN:
            self._attach()
            await asyncio.sleep(0)
            self._turn_began = monotonic()
        request.check()

    def _spin(self, request: _core.Request) -> bool:
        if self._skips_left:
            self._skips_left -= 1
            return False
        is_ready = request.spin(_SPIN)
        self._skips = self._skips_left = 0 if is_ready else min(2 * self._skips + 1, _MOST_SKIPS)
        return is_ready

    async def _suspend(self, request: _core.Request) -> None:
        has_ended = False
        while not has_ended:
            loop = self._attach()
            future = self._awaited[request] = loop.create_future()
            self._step_soon(loop)
            try:
                has_ended = await future
            finally:
                self._awaited.pop(request, None)
                self._turn_began = monotonic()

    def _attach(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            if self._loop and self._loop.is_running():
                raise RuntimeError("the worker is awaited on another event loop, which still runs")
            self._detach()
            # The other loop's tasks take the worker back if it ever runs again.
            for future in self._take_waiting():
                future.set_result(False)
            loop.add_reader(self._core.descriptor(), self._step)
            self._loop, self._is_step_due = loop, False
            self._step_soon(loop)
        return loop

    def _detach(self) -> None:
        loop, self._loop = self._loop, None
        if loop and not loop.is_closed():
            loop.remove_reader(self._descriptor)

    def _step_soon(self, loop: asyncio.AbstractEventLoop) -> None:
        if not self._is_step_due:
            self._is_step_due = True
            loop.call_soon(self._step)

    def _step(self) -> None:
        """Runs until the worker is armed. After that its descriptor tells of any work."""
        self._is_step_due = False
        if not self._loop:
            return
        try:
            ready = self._core.poll(self._awaited)
            # The tasks that wake are likely to start more, so arming is put off.
            if ready or not self._core.arm(self._awaited):
                self._step_soon(self._loop)
        except Error as error:
            return self._fail_all(error)
        for request in ready:
            future = self._awaited.pop(request, None)
            if future and not future.done():
                future.set_result(True)

    def _fail_all(self, error: Error) -> None:
        self._detach()
        for future in self._take_waiting():
            future.set_exception(type(error)(*error.args))

    def _take_waiting(self) -> list[asyncio.Future[bool]]:
        futures, self._awaited = list(self._awaited.values()), {}
        return [it for it in futures if not it.done() and not it.get_loop().is_closed()]

    def release(self) -> None:
        """Has the loop let go of a worker that was dropped, which it would keep open."""
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._detach)

    def forget(self) -> None:
        """A forked child leaves the worker, and the loop's registrations, to its parent."""
        self._loop = None
        self._awaited.clear()
        self._core.forget()

    def close(self, error: Error) -> None:
        """Fails the tasks that wait, and then closes the worker, whose descriptor the loop has."""

        def finish() -> None:
            self._fail_all(error)
            self._core.close()

        loop = self._loop
        if loop and loop.is_running() and loop is not asyncio._get_running_loop():
            loop.call_soon_threadsafe(finish)
        else:
            finish()
