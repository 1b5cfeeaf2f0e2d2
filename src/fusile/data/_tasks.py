"""An epoch as a sequence of tasks, one for each batch, that can be taken up at any position."""

import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import fusile as fs
from fusile._base.errors import error
from fusile._transforms import trees
from fusile.data import _generators


class Position(NamedTuple):
    """A place in an epoch. The last two fields are for orders that the seed may not decide."""

    seed: int | None = None  # None between epochs
    batches: int = 0
    checksum: int | None = None  # of the tasks so far
    sampler_states: dict[str, Any] | None = None  # of the generators that it used, at the start


class Task(NamedTuple):
    position: Position  # after this batch
    items: Any  # the batch's indices, or its samples if the dataset is a stream


class Failed(NamedTuple):
    """An error that waits for its turn."""

    exception: BaseException


def attempt(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except Exception as failure:
        return Failed(failure)


def counted(order: Iterator[Any], start: Position) -> Iterator[Task]:
    """The tasks from `start` on, of an order that follows from the seed."""
    for number, items in itertools.islice(enumerate(order, 1), start.batches, None):
        yield Task(Position(start.seed, number), items)


def checked(
    order: Iterator[Any], start: Position, owner: Any, is_stream: bool = False
) -> Iterator[Task]:
    """The same for an order that `owner` makes in its own way, perhaps with other generators.

    To resume, they are put back as they were, and the skipped tasks must be those seen before.
    """
    shared, own = _generators.shared(), _generators.attributes_of(owner)
    generators = shared | {f"self.{name}": x for name, x in own.items()}
    before = {name: _generators.get_state(x) for name, x in generators.items()}
    checksum, states = 0, start.sampler_states
    if start.batches:
        rewound = {name: generators[name] for name in states or () if name in generators}
        try:
            for name, generator in rewound.items():
                _generators.set_state(generator, (states or {})[name])
            for items in itertools.islice(order, start.batches):
                checksum = _checksum(items, checksum, is_stream)
        finally:
            for name in rewound.keys() & shared.keys():  # these are the program's
                _generators.set_state(shared[name], before[name])
        if start.checksum not in (None, checksum):
            what = "stream" if is_stream else "sampler"
            message = (
                f"cannot resume, as the {what} does not repeat the {start.batches} batches that "
                "came before; restore its state first, or have it draw from fs.random"
            )
            raise error(RuntimeError, "DataLoader", message)
    for number, items in enumerate(order, start.batches + 1):
        if number == 1:
            states = {k: x for k, x in before.items() if _generators.get_state(generators[k]) != x}
        checksum = _checksum(items, checksum, is_stream)
        yield Task(Position(start.seed, number, checksum, states), items)


def _checksum(items: Any, checksum: int, is_stream: bool) -> int:
    """Of what tells samples apart: indices, labels, tokens and names, but no floats or pixels."""
    if is_stream and type(items) is list:
        items = items[:2]
    found: list[Any] = []
    for x in trees.flatten(items)[0]:
        if isinstance(x, int | np.integer):
            found.append(int(x))
        elif isinstance(x, str | bytes):
            found.append(x[:256])
        elif isinstance(x, np.ndarray | fs.Tensor) and x.dtype.kind == "i":
            found += np.asarray(x).flat[:256].tolist()
    return zlib.crc32(ascii(found).encode(), checksum)
