"""Collectives."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._waiting import blocking
from .lib import _core

if TYPE_CHECKING:
    from ._worker import Worker


class Group:
    """Workers that run collectives together. All start the same ones in the same order.

    The arrays are contiguous host memory. One that only the root uses may be None on the others.
    The operators are sum, prod, min, max, band, bor, bxor, land, lor and lxor. A collective that is
    cancelled goes on, and keeps its arrays alive.
    """

    def __init__(self, worker: Worker, group: _core.Group) -> None:
        self._worker = worker
        self._group = group
        #: This worker's index among the members.
        self.rank = group.rank
        self.size = group.size

    async def _run(
        self, kind: str, source: object, target: object, root: int = 0, op: str = ""
    ) -> None:
        given = None if source is None else _core.Buffer(source)
        filled = None if target is None else _core.Buffer(target, True)
        await self._worker._waiter.wait(self._group.start(kind, given, filled, root, op))

    async def barrier(self) -> None:
        """Returns once every member has called it."""
        await self._run("barrier", None, None)

    async def broadcast(self, array: object, root: int = 0) -> None:
        """Copies the root's array to every member's."""
        source, target = (array, None) if root == self.rank else (None, array)
        await self._run("broadcast", source, target, root)

    async def gather(self, source: object, target: object, root: int = 0) -> None:
        """Copies each member's source to its block of the root's target."""
        await self._run("gather", source, target, root)

    async def scatter(self, source: object, target: object, root: int = 0) -> None:
        """Copies each block of the root's source to its member's target."""
        await self._run("scatter", source, target, root)

    async def allgather(self, source: object, target: object) -> None:
        """Copies each member's source to its block of every target."""
        await self._run("allgather", source, target)

    async def alltoall(self, source: object, target: object) -> None:
        """Copies block j of member i's source to block i of member j's target."""
        await self._run("alltoall", source, target)

    async def reduce(self, source: object, target: object, op: str = "sum", root: int = 0) -> None:
        """Combines the sources, item by item, into the root's target."""
        await self._run("reduce", source, target, root, op)

    async def allreduce(self, source: object, target: object = None, op: str = "sum") -> None:
        """Like `reduce`, into every target. Without one, the result replaces the source."""
        await self._run("allreduce", source, source if target is None else target, op=op)

    async def reduce_scatter(self, source: object, target: object, op: str = "sum") -> None:
        """Like `reduce`, and each member's target gets its block of the result."""
        await self._run("reduce_scatter", source, target, op=op)

    async def scan(self, source: object, target: object, op: str = "sum") -> None:
        """Combines the sources up to and including a member's own into its target."""
        await self._run("scan", source, target, op=op)

    async def exscan(self, source: object, target: object, op: str = "sum") -> None:
        """Like `scan`, without the member's own source. The first member's target is left alone."""
        await self._run("exscan", source, target, op=op)

    barrier_blocking = blocking(barrier)
    broadcast_blocking = blocking(broadcast)
    gather_blocking = blocking(gather)
    scatter_blocking = blocking(scatter)
    allgather_blocking = blocking(allgather)
    alltoall_blocking = blocking(alltoall)
    reduce_blocking = blocking(reduce)
    allreduce_blocking = blocking(allreduce)
    reduce_scatter_blocking = blocking(reduce_scatter)
    scan_blocking = blocking(scan)
    exscan_blocking = blocking(exscan)
