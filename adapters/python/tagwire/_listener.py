"""Listeners, and the clients that wait for an answer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._endpoint import Endpoint
from ._waiting import blocking
from .errors import ClosedError
from .lib import _core

if TYPE_CHECKING:
    from ._worker import Worker


class ConnectionRequest:
    """A client that waits to be accepted. Dropping it rejects the client."""

    def __init__(self, worker: Worker, client: _core.Client) -> None:
        self._worker = worker
        self._client = client
        #: What the client gave to `connect`.
        self.client_id = client.client_id
        self.data = client.data
        #: The host and port that it called from.
        self.address = client.address

    def accept(self) -> Endpoint:
        endpoint = Endpoint(self._worker, self._client.accept())
        endpoint.local_address, endpoint.peer_address = self._client.server_address, self.address
        return endpoint

    def reject(self, reason: str = "") -> None:
        """The client's `RejectedError` has the first 256 bytes of the reason."""
        self._client.reject(reason)


class Listener:
    """`listen` makes one. `async for` and `for` give its clients until it is closed."""

    def __init__(self, worker: Worker, listener: _core.Listener) -> None:
        self.worker = worker
        self._listener = listener
        #: The host, and the port that it got.
        self.address = listener.address

    async def next(self) -> ConnectionRequest:
        """Waits for a client. If it is cancelled, the next call gets the client."""
        while (client := self._listener.take()) is None:
            await self.worker._waiter.wait(self._listener.arrival())
        return ConnectionRequest(self.worker, client)

    async def accept(self) -> Endpoint:
        """Waits for a client, and accepts it whoever it is."""
        return (await self.next()).accept()

    next_blocking = blocking(next)
    accept_blocking = blocking(accept)

    def close(self) -> None:
        """Stops listening, and rejects the clients that wait. Connections that were made stay."""
        self._listener.close()

    def __aiter__(self) -> Listener:
        return self

    async def __anext__(self) -> ConnectionRequest:
        try:
            return await self.next()
        except ClosedError:
            raise StopAsyncIteration from None

    def __iter__(self) -> Listener:
        return self

    def __next__(self) -> ConnectionRequest:
        try:
            return self.next_blocking()
        except ClosedError:
            raise StopIteration from None

    def __enter__(self) -> Listener:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
