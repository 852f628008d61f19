"""Workers, and each thread's default one."""

from __future__ import annotations

import itertools
import os
import threading
import weakref
from collections.abc import Iterable

from ._endpoint import Endpoint
from ._group import Group
from ._lines import Lines
from ._listener import Listener
from ._memory import Blob, Region, bytes_of
from ._waiting import Waiter, blocking
from .errors import ClosedError
from .lib import _core

#: A socket address is `"host:port"`, or a host and a port.
Address = str | tuple[str, int]


def _text_of(address: Address) -> str:
    if isinstance(address, str):
        return address
    if not isinstance(address, tuple | list) or len(address) < 2 or not isinstance(address[0], str):
        raise TypeError(f'{address!r} is no socket address like "host:port" or ("host", port)')
    # The socket module gives an IPv6 address two more items.
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    return host.strip("[]"), int(port)


class Worker:
    """Sends and receives. Most programs need only the default one, of `connect` and `listen`.

    Each keyword is a setting, such as `transports="shm,self"`, and outranks its variable.
    Any thread may make blocking calls, and one event loop at a time may await it. A forked child
    cannot use it.
    """

    def __init__(self, name: str | None = None, **settings: object) -> None:
        self._core = _core.Worker(name, [(key, str(value)) for key, value in settings.items()])
        self._waiter = Waiter(self._core)
        self._lines: weakref.WeakValueDictionary[int, Lines] = weakref.WeakValueDictionary()
        self._unread: set[Lines] = set()
        self._message_numbers = itertools.count()
        self._is_closed = False
        _workers.add(self)

    def __del__(self) -> None:
        if hasattr(self, "_waiter"):
            self._waiter.release()

    @property
    def address(self) -> bytes:
        """What a peer passes to `endpoint`. It holds a secret: give it to peers alone."""
        return self._core.address()

    def endpoint(self, address: Blob) -> Endpoint:
        """Names the worker at an address, this one included. It connects on first use."""
        return Endpoint(self, self._core.endpoint(bytes_of(address)))

    async def connect(
        self, address: Address, *, client_id: int = 0, data: bytes = b"", secret: bytes = b""
    ) -> Endpoint:
        """Connects to a listener, and returns once it has accepted.

        The server sees `client_id`, and `data` of up to 256 bytes. `secret` is the listener's, and
        is never sent. Looking a host's name up blocks.
        """
        text = _text_of(address)
        endpoint = Endpoint(self, peer := self._core.connect(text, client_id, data, secret))
        try:
            endpoint.local_address, endpoint.peer_address = peer.local_port(), _host_and_port(text)
            await self._waiter.wait(peer.answer())
        except BaseException:
            endpoint.abort()
            raise
        return endpoint

    connect_blocking = blocking(connect)

    def listen(self, address: Address, *, secret: bytes = b"") -> Listener:
        """Listens on a socket address. Port zero means any."""
        return Listener(self, self._core.listen(_text_of(address), secret))

    def register(self, buffer: object, *, writable: bool = True) -> Region:
        """Exposes contiguous memory. The first region starts a thread, which serves the peers."""
        return Region(self._core.register(_core.Buffer(buffer), writable), writable)

    def group(self, members: Iterable[Endpoint], id: int = 0) -> Group:
        """Makes a group. Every member lists the same workers, itself included, in the same order.

        Groups that have two members in common need different ids.
        """
        return Group(self, self._core.group([member._peer for member in members], id))

    def close(self) -> None:
        """Ends every connection. What is pending raises `ClosedError`."""
        self._is_closed = True
        self._waiter.close(ClosedError("the worker is closed"))

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
_thread = threading.local()


def _leave_workers_to_parent() -> None:
    for worker in _workers:
        worker._is_closed = True
        worker._waiter.forget()


os.register_at_fork(after_in_child=_leave_workers_to_parent)


def default_worker() -> Worker:
    """Gives this thread's worker, which is made at first use, and again after it was closed."""
    worker: Worker | None = getattr(_thread, "worker", None)
    if worker is None or worker._is_closed:
        worker = _thread.worker = Worker()
    return worker


async def connect(
    address: Address, *, client_id: int = 0, data: bytes = b"", secret: bytes = b""
) -> Endpoint:
    """Calls `Worker.connect` on the default worker."""
    return await default_worker().connect(address, client_id=client_id, data=data, secret=secret)


connect_blocking = blocking(connect)


def listen(address: Address, *, secret: bytes = b"") -> Listener:
    """Calls `Worker.listen` on the default worker."""
    return default_worker().listen(address, secret=secret)
