"""A GPU is optional: a program that asks for one that is not there runs on the CPU."""

import functools
import sys

import fusile as fs


@functools.cache
def gpus() -> tuple[str, ...]:
    """The real ones."""
    return tuple(x for x in fs.__array_namespace_info__().devices() if x != "cpu")


def for_gpu(number: int = 0) -> str:
    """The device for what a program places on this GPU."""
    if found := gpus():
        return found[number % len(found)]
    _give_notice()
    return "cpu"


@functools.cache
def _give_notice() -> None:
    print("fusile: there is no GPU, so what asks for one runs on the CPU", file=sys.stderr)
