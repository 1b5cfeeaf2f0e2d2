"""Random damage to the contents of a file."""

import random
import struct

_NUMBERS = [struct.pack("<I", n) for n in (0, 1, 33, 2**28, 2**31 - 1, 2**32 - 1)]


def damaged(good, count, words=()):
    """The file itself as a control, then copies with bytes changed, added, lost or repeated.

    `words` are bytes that mean something to the format.
    """
    source, used = random.Random(0), [k for k, byte in enumerate(good) if byte]
    yield good
    for _ in range(count - 1):
        contents = bytearray(good)
        for at in source.sample(used, source.choice([1, 1, 2, 5])):
            other, word = source.choice(used), source.choice([*_NUMBERS, *words])
            new = source.choice([source.randbytes(1), b"9", b"\xff" * 8, good[other:][:9], word])
            at -= at % 4 if new is word else 0
            contents[at : at + source.choice([len(new)] * 6 + [0, 1, 8, len(good)])] = new
        yield bytes(contents)
