"""One interface to the random generators of NumPy, Python, PyTorch and fusile."""

import gc
import hashlib
import random
from collections.abc import Iterable
from typing import Any

import numpy as np

import fusile as fs
from fusile.data._isolation import pytorch


def shared() -> dict[str, Any]:
    """Those behind the other libraries' plain functions, such as `np.random.rand`."""
    found = {"numpy": np.random, "random": random}
    return found | ({"torch": torch.default_generator} if (torch := pytorch()) else {})


def among(objects: Iterable[Any]) -> list[Any]:
    kinds = {np.random.Generator, np.random.RandomState, random.Random, fs.random.Generator}
    kinds |= {torch.Generator} if (torch := pytorch()) else set()
    return [x for x in objects if type(x) in kinds]


def attributes_of(owner: Any) -> dict[str, Any]:
    return {name: x for name, x in getattr(owner, "__dict__", {}).items() if among([x])}


def everywhere() -> list[Any]:
    """All that the process has, be they attributes, globals or in closures."""
    return among(gc.get_objects())


def get_state(generator: Any) -> Any:
    """As lists, dictionaries and numbers, which can be compared and saved."""
    if isinstance(generator, np.random.Generator):
        return _plain(generator.bit_generator.state)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return _plain(generator.get_state(legacy=False))
    if generator is random or isinstance(generator, random.Random):
        version, words, spare = generator.getstate()
        return [version, list(words), spare]
    return generator.get_state().tolist()


def _plain(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: _plain(item) for key, item in x.items()}
    return x.tolist() if isinstance(x, np.ndarray) else x


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is random or isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif (torch := pytorch()) and isinstance(generator, torch.Generator):
        generator.set_state(torch.ByteTensor(state))
    else:
        generator.set_state(state)


def reseed(generator: Any, *key: Any) -> None:
    """Start a stream that is unrelated to that of any other key."""
    digest = hashlib.blake2b(repr(key).encode(), digest_size=8).digest()
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        bits.state = type(bits)(int.from_bytes(digest)).state
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.seed(np.frombuffer(digest, "<u4"))
    else:
        getattr(generator, "manual_seed", generator.seed)(int.from_bytes(digest))
