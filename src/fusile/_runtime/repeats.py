"""Finds where a sequence of operations repeats, and so where to cut it.

Loops of any number of turns are cut into the same few pieces: what comes before and after, and
batches of 1, 2, 4 or more turns.
"""

from collections.abc import Callable, Iterator

FEWEST_TURNS, MANY_TURNS, SHORTEST_RUN = 4, 6, 16
LONGEST_PIECE = 3000  # of a turn, or of a stretch that does not repeat
_PROBE, _TRIES = 8, 16


def cuts(text: bytes, shortest: int, best_cut: Callable[[int, int], int]) -> list[int]:
    """Turns are batched until they are `shortest` long. `best_cut` picks a place in a range."""
    found = [0]

    def advance(stop: int) -> None:
        while stop - found[-1] > LONGEST_PIECE:
            found.append(best_cut(found[-1] + LONGEST_PIECE // 2, found[-1] + LONGEST_PIECE))
        found.extend([stop] * (stop > found[-1]))

    for start, stop, period in _runs(text, max(SHORTEST_RUN, shortest // 2)):
        advance(best_cut(start + period, start + 2 * period) - period)
        turns = 1 << ((shortest - 1) // period).bit_length()
        while turns:
            found += range(found[-1] + turns * period, stop + 1, turns * period)
            turns //= 2
    advance(len(text))
    return found


def is_mostly_loops(text: bytes) -> bool:
    """Whether most of it is in loops of many turns."""
    runs = [(stop - start, period) for start, stop, period in _runs(text, SHORTEST_RUN)]
    return 2 * sum(length for length, period in runs if length >= MANY_TURNS * period) > len(text)


def _runs(text: bytes, shortest: int) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the period of each stretch that repeats, from left to right."""
    start = 0
    while start + shortest <= len(text):
        if period := _period(text, start, shortest):
            stop, step = start + period, len(text)
            while step:
                is_alike = text[stop : stop + step] == text[stop - period : stop - period + step]
                stop, step = (stop + step, step) if is_alike else (stop, step // 2)
            yield start, stop, period
            start = stop
        else:
            start += _PROBE // 2


def _period(text: bytes, start: int, shortest: int) -> int:
    probe, at = text[start : start + _PROBE], start
    for _ in range(_TRIES):
        if (at := text.find(probe, at + 1, start + LONGEST_PIECE)) < 0:
            break
        length = max(FEWEST_TURNS * (period := at - start), shortest) - period
        if text.startswith(text[start : start + length], at):
            return period
    return 0
