"""Endpoints, and the messages to and from them."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _frames
from ._lines import Key, Line, Lines
from ._memory import Blob, Remote, bytes_of
from ._waiting import blocking
from .errors import ClosedError, Error, InvalidArgumentError, TimedOutError, TruncatedError
from .lib._core import Buffer, Peer, Request

if TYPE_CHECKING:
    from ._worker import Worker

# A key's high word says what the message is. Its low word is the tag, or for a frame the number of
# the message that it belongs to.
_PLAIN, _HEAD, _FRAME, _COPY = range(4)


def _key(kind: int, tag: int) -> Key:
    if not 0 <= tag < 1 << 64:
        raise InvalidArgumentError(f"the tag {tag} is not from 0 to 2**64 - 1")
    return kind, tag


class Endpoint:
    """A peer of a worker. `connect`, `ConnectionRequest.accept` and `Worker.endpoint` make one.

    Data is any object with the buffer protocol, DLPack or `__cuda_array_interface__`. It moves in
    C's order, whatever its strides. Messages of one tag are received in the order of their sends.
    """

    def __init__(self, worker: Worker, peer: Peer) -> None:
        self.worker = worker
        #: The socket addresses of a listener's connection, as a host and a port.
        self.local_address: tuple[str, int] | None = None
        self.peer_address: tuple[str, int] | None = None
        self._peer = peer
        self._wait = worker._waiter.wait
        self._lines = worker._lines.setdefault(peer.number, Lines(peer, worker._unread))

    @property
    def path(self) -> str:
        """Which transport the peer has, and why it has no better."""
        return self._peer.path()

    @property
    def closed(self) -> bool:
        """Whether the connection is known to have ended. What had arrived can still be received."""
        return self._peer.end().is_ready()

    async def send(self, data: object, tag: int = 0) -> None:
        """Returns when `data` may be changed again, which for long data is after it was received.

        A cancelled send is withdrawn if it can be, and is otherwise delivered whole.
        """
        request = self._peer.send(_key(_PLAIN, tag), Buffer(data))
        try:
            await self._wait(request)
        except BaseException:
            request.cancel()
            raise

    async def recv(self, tag: int = 0) -> bytearray:
        """Receives a message of any length. If it is cancelled, the next one gets it."""
        key, turn = _key(_PLAIN, tag), self.worker._core.event()
        try:
            line = self._lines.join(key, turn)
            if line.turns[0] is not turn:
                await self._wait(turn)
            message = await self._fetch(key, line)
            line.reset()
            self._lines.leave(key, turn)
            return message
        except BaseException:
            self._lines.leave(key, turn)
            raise

    async def recv_into(self, buffer: object, tag: int = 0) -> int:
        """Receives a message into the start of `buffer`, and gives its length in bytes.

        Once the message has begun to move, cancelling waits for its end. The next receive gets it.
        """
        target, key, turn = Buffer(buffer, True), _key(_PLAIN, tag), self.worker._core.event()
        try:
            line = self._lines.join(key, turn)
            if line.turns[0] is not turn:
                await self._wait(turn)
            length = await self._fetch_into(key, line, target)
            line.reset()
            self._lines.leave(key, turn)
            return length
        except BaseException:
            self._lines.leave(key, turn)
            raise

    async def _fetch(self, key: Key, line: Line, is_limited: bool = True) -> bytearray:
        """Gives the line's message once it is here, in memory that is not a caller's."""
        while line.message is None:
            self._peer.take(key, line)
            if line.message is None:
                await self._wait(self._peer.arrival(key))
        request, length, memory = line.message
        await self._finish(line, request, is_limited)
        if isinstance(memory, Buffer):
            moved = Buffer.allocate(length)
            self._copy(memory, Buffer(moved, True))
            line.message, memory = (request, length, moved), moved
        return memory

    async def _fetch_into(self, key: Key, line: Line, target: Buffer) -> int:
        try:
            while line.message is None:
                if (length := self._peer.probe(key)) is None:
                    await self._wait(self._peer.arrival(key))
                else:
                    _check_fit(length, target)
                    self._peer.take(key, line, target)
            request, length, memory = line.message
            if memory is target:
                await self._finish(line, request)
                return length
        except GeneratorExit:
            raise
        except BaseException:
            # The caller gets its buffer back, so the message moves out of it.
            if line.message and line.message[2] is target:
                with contextlib.suppress(Error):
                    await self._fetch(key, line, is_limited=False)
            raise
        _check_fit(length, target)
        self._copy(Buffer(await self._fetch(key, line)), target)
        return length

    async def _finish(self, line: Line, request: Request, is_limited: bool = True) -> None:
        """Waits for a part of the line's message, which is dropped if that fails."""
        try:
            await self._wait(request, is_limited)
        except Error as error:
            if not isinstance(error, TimedOutError):
                line.reset()
            raise

    def _copy(self, source: Buffer, target: Buffer) -> None:
        """Copies what fits. A message to the worker itself reaches any layout and memory."""
        own = self.worker._core.endpoint(self.worker.address)
        key = _COPY, next(self.worker._message_numbers)
        for request in [own.receive(key, target), own.send(key, source)]:
            request.wait(math.inf)
            with contextlib.suppress(TruncatedError):
                request.check()

    def _start_frames(self, frames: Iterable[object], tag: int) -> list[Request]:
        key, number = _key(_HEAD, tag), next(self.worker._message_numbers)
        head, apart = _frames.pack(number, frames)
        # The head goes last, so that the receiver never waits for a frame that could not be sent.
        requests = [self._peer.send((_FRAME, number), frame) for frame in apart]
        return [*requests, self._peer.send(key, head)]

    async def send_frames(self, frames: Iterable[object], tag: int = 0) -> None:
        """Sends buffers as one message for `recv_frames`, such as those of pickle 5 or Arrow.

        If it is cancelled, the message is still delivered whole.
        """
        for request in self._start_frames(frames, tag):
            await self._wait(request)

    async def recv_frames(
        self, tag: int = 0, allocate: Callable[[int, bool], Any] | None = None
    ) -> list[Any]:
        """Receives a message of `send_frames`, as a writable `memoryview` for each frame.

        `allocate(length, is_from_gpu)` may give the buffers of long frames and of those from a GPU,
        which are then returned in their place. If it raises, or the receive is cancelled, the next
        receive gets the message.
        """
        key, turn = _key(_HEAD, tag), self.worker._core.event()
        try:
            line = self._lines.join(key, turn)
            if line.turns[0] is not turn:
                await self._wait(turn)
            head = await self._fetch(key, line)
            frames = line.frames or self._post_frames(line, head, allocate or _allocate)
            for request in line.frame_requests:
                await self._finish(line, request)
            line.reset()
            self._lines.leave(key, turn)
            return frames
        except BaseException:
            self._lines.leave(key, turn)
            raise

    def _has_frames(self, tag: int) -> bool:
        try:
            return self._peer.probe(_key(_HEAD, tag)) is not None
        except Error:
            return False

    def _post_frames(
        self, line: Line, head: bytearray, allocate: Callable[[int, bool], Any]
    ) -> list[Any]:
        try:
            number, listed = _frames.unpack(head)
        except Error:
            line.reset()
            raise
        frames, targets = [], []
        for frame in listed:
            if isinstance(frame, tuple):
                length, frame = frame[0], allocate(*frame)
                targets.append(Buffer(frame, True))
                _check_fit(length, targets[-1])
            frames.append(frame)
        # No Python code runs while the receives start, so Ctrl-C cannot come between them.
        receives = map(self._peer.receive, itertools.repeat((_FRAME, number)), targets)
        try:
            line.frames = frames
            line.frame_requests += receives
        except Error:
            line.reset()
            raise
        return frames

    def open(self, key: Blob) -> Remote:
        """Opens a key that `Region.key` has made on the peer."""
        return Remote(self, self._peer.open(bytes_of(key)))

    async def flush(self) -> None:
        """Returns once the puts to this peer that have started have taken effect."""
        await self._wait(self._peer.flush())

    async def close(self) -> None:
        """Ends the connection once the peer has all that was sent. Cancelling aborts.

        What this side has not begun to receive is dropped.
        """
        try:
            if not self.closed:
                await self.flush()
                if self._peer.leave(True):
                    await self._wait(self._peer.end())
                    self._peer.path()
        except ClosedError:
            pass
        except BaseException:
            self.abort()
            raise

    def abort(self) -> None:
        """Ends the connection at once. What is pending fails, on both sides."""
        self._peer.leave(False)

    send_blocking = blocking(send)
    recv_blocking = blocking(recv)
    recv_into_blocking = blocking(recv_into)
    send_frames_blocking = blocking(send_frames)
    recv_frames_blocking = blocking(recv_frames)
    flush_blocking = blocking(flush)
    close_blocking = blocking(close)

    async def __aenter__(self) -> Endpoint:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close() if kind is None else self.abort()

    def __enter__(self) -> Endpoint:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close_blocking() if kind is None else self.abort()


def _allocate(length: int, _: bool) -> memoryview:
    return memoryview(Buffer.allocate(length))


def _check_fit(length: int, target: Buffer) -> None:
    if length > target.nbytes:
        raise TruncatedError(f"the message has {length} bytes, and the buffer {target.nbytes}")
