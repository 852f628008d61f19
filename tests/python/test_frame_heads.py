"""The parser of the head of a message of many frames, on heads that no sender makes."""

import random
import struct

from tagwire import _frames, errors

# A count or a length is most likely to do harm near one of these.
POWERS = [0, 2, 6, 14, 31, 32, 60, 61, 63, 64]


def damage(chance, head):
    at = chance.randrange(len(head) + 1)
    match chance.randrange(3):
        case 0:
            del head[at:]
        case 1:
            head[at : at + 1] = chance.randbytes(chance.randrange(3))
        case 2:
            at = 8 * chance.randrange(6)
            word = (1 << chance.choice(POWERS)) + chance.randrange(-4, 5)
            head[at : at + 8] = struct.pack("<Q", word % 2**64)


def test_a_damaged_head_is_refused_or_gives_frames_that_lie_in_it():
    chance, outcomes = random.Random(1), set()
    # It has two frames of 3 and 16 bytes, and between them one of 9,000 that travels apart.
    sample = struct.pack("<5Q8x16s16s", 7, 3, 3 << 2, 9000 << 2 | 1, 16 << 2, b"abc", bytes(16))
    assert _frames.unpack(bytearray(sample)) == (7, [b"abc", (9000, False), bytes(16)])
    for _ in range(20_000):
        head = bytearray(sample)
        for _ in range(chance.randrange(1, 4)):
            damage(chance, head)
        try:
            _, frames = _frames.unpack(head)
        except errors.ProtocolError:
            outcomes.add("refused")
            continue
        outcomes.add("taken")
        words = struct.unpack_from(f"<{len(frames)}Q", head, 16)
        lengths = [frame[0] if isinstance(frame, tuple) else len(frame) for frame in frames]
        assert lengths == [word >> 2 for word in words]
    assert outcomes == {"refused", "taken"}
