"""Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""

from typing import Any

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def threefry(key_low: Any, key_high: Any, low: Any, high: Any) -> tuple[Any, Any]:
    """Encrypt a counter. The words may be of any type that behaves as uint32 does."""
    keys = (key_low, key_high, key_low ^ key_high ^ _PARITY)
    low, high = low + keys[0], high + keys[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            low = low + high
            high = (high << bits | high >> (32 - bits)) ^ low
        low = low + keys[(group + 1) % 3]
        high = high + (keys[(group + 2) % 3] + (group + 1))
    return low, high
