"""One-sided access: a region on its owner's side, and on a peer's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._waiting import blocking
from .lib import _core

if TYPE_CHECKING:
    from ._endpoint import Endpoint

#: An address or a key is `bytes` where it is made, and one of the others where it was received.
Blob = bytes | bytearray | memoryview


def bytes_of(blob: Blob) -> bytes:
    return bytes(memoryview(blob))


class Region:
    """Memory that peers with a key put to and get from, also while this process computes.

    `Worker.register` makes one. It keeps the buffer alive until it is closed or dropped.
    """

    def __init__(self, region: _core.Region, is_writable: bool) -> None:
        self._region = region
        self._is_writable = is_writable

    def key(self, writable: bool | None = None) -> bytes:
        """Gives what a peer passes to `Endpoint.open`. It holds a secret."""
        return self._region.key(self._is_writable if writable is None else writable)

    def close(self) -> None:
        """Makes its keys stale. It waits for a peer that is in the middle of a copy."""
        self._region.close()

    def __enter__(self) -> Region:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Remote:
    """A peer's region. An access that is cancelled goes on, and keeps its buffer alive."""

    def __init__(self, endpoint: Endpoint, remote: _core.Remote) -> None:
        self.endpoint = endpoint
        self._remote = remote

    @property
    def nbytes(self) -> int:
        return self._remote.nbytes

    async def put(self, data: object, offset: int = 0) -> None:
        """Returns when `data` may be changed again. `Endpoint.flush` waits for its effect."""
        await self.endpoint._wait(self._remote.put(_core.Buffer(data), offset))

    async def get(self, buffer: object, offset: int = 0) -> None:
        """Fills `buffer` with the region's bytes from `offset` on."""
        await self.endpoint._wait(self._remote.get(_core.Buffer(buffer, True), offset))

    put_blocking = blocking(put)
    get_blocking = blocking(get)
