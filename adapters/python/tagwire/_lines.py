"""Keeps the receives from a peer in order, and keeps what a cancelled one had begun."""

import threading
from collections import deque
from typing import Any

from .lib._core import Buffer, Peer, Request

Key = tuple[int, int]


class Line:
    """The receives of one key from one peer, which take their turns in the order of their calls.

    The message that is being received is kept here, so that it goes to the next receive if this one
    is cancelled.
    """

    __slots__ = ("turns", "message", "frames", "frame_requests")

    def __init__(self) -> None:
        self.turns: deque[Request] = deque()
        #: `Peer.take` sets the request, the length, and the memory that the message moves into.
        self.message: tuple[Request, int, bytearray | Buffer] | None = None
        self.frames: list[Any] | None = None
        self.frame_requests: list[Request] = []

    def reset(self) -> None:
        self.message, self.frames, self.frame_requests = None, None, []


class Lines:
    """The lines of one peer, which all endpoints to it share.

    Another endpoint may be made from the peer's address later, so they stay in `unread` while they
    have a message. That keeps the peer's number too.
    """

    def __init__(self, peer: Peer, unread: set["Lines"]) -> None:
        self._peer = None if peer.is_connection else peer
        self._unread = unread
        # The garbage collector may end an abandoned receive while this thread has the lock.
        self._lock = threading.RLock()
        self._lines: dict[Key, Line] = {}

    def join(self, key: Key, turn: Request) -> Line:
        with self._lock:
            line = self._lines.get(key) or Line()
            line.turns.append(turn)
            self._lines[key] = line
            return line

    def leave(self, key: Key, turn: Request) -> None:
        """Ctrl-C may cut this or `join` short. So a receive that fails calls it once more, where a
        `finally` would not."""
        with self._lock:
            if (line := self._lines.get(key)) is None:
                return
            if turn in line.turns:
                line.turns.remove(turn)
            if line.turns:
                line.turns[0].set()
            elif line.message is None:
                self._lines.pop(key, None)
                if not self._lines:
                    self._unread.discard(self)
            elif self._peer:
                self._unread.add(self)
