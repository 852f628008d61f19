"""The head of a message of many frames.

It has the message's number and the count of frames, a word for each frame, and then the bytes of
the short frames. Each other frame follows as a message of its own, under that number.
"""

import pickle
import struct
from collections.abc import Iterable, Iterator
from typing import Any

from .errors import ProtocolError
from .lib._core import Buffer

_LONGEST_INLINE = 4 << 10
_MOST_INLINE = 64 << 10
# An array may be made of a frame in place, so each starts at a multiple of this.
_ALIGNMENT = 16
# A frame's word has its length above these two bits.
_IS_APART, _IS_ON_DEVICE, _SHIFT = 1, 2, 2


def pack(number: int, frames: Iterable[Any]) -> tuple[Buffer, list[Buffer]]:
    """Gives the head, and the frames that travel apart."""
    words, inline, apart, room = [], [], [], _MOST_INLINE
    for frame in frames:
        if isinstance(frame, pickle.PickleBuffer):
            frame = frame.raw()
        buffer = Buffer(frame)
        length = buffer.nbytes
        if length <= min(_LONGEST_INLINE, room) and buffer.has_buffer_protocol:
            words.append(length << _SHIFT)
            inline += [_bytes_of(frame), bytes(-length % _ALIGNMENT)]
            room -= length
        else:
            words.append(length << _SHIFT | _IS_APART | _IS_ON_DEVICE * buffer.is_on_device)
            apart.append(buffer)
    table = struct.pack(f"<{2 + len(words)}Q", number, len(words), *words)
    return Buffer(b"".join([table, bytes(-len(table) % _ALIGNMENT), *inline])), apart


def _bytes_of(frame: Any) -> bytes:
    if isinstance(frame, bytes):
        return frame
    return bytes(frame.tobytes() if hasattr(frame, "tobytes") else memoryview(frame))


def unpack(head: bytearray) -> tuple[int, list[memoryview | tuple[int, bool]]]:
    """Gives the number, and each frame or else its length and whether it comes from a GPU."""

    def frames(words: tuple[int, ...]) -> Iterator[memoryview | tuple[int, bool]]:
        view, end = memoryview(head), 8 * (2 + len(words))
        for word in words:
            length = word >> _SHIFT
            if word & _IS_APART:
                yield length, bool(word & _IS_ON_DEVICE)
                continue
            start = end + -end % _ALIGNMENT
            if (end := start + length) > len(head):
                raise struct.error("a frame ends past it")
            yield view[start:end]

    try:
        number, count = struct.unpack_from("<2Q", head)
        return number, list(frames(struct.unpack_from(f"<{count}Q", head, 16)))
    except struct.error as error:
        raise ProtocolError(f"the head of the peer's frames is malformed: {error}") from None
