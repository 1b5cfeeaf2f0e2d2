"""Decorators that multiply, repeat, seed and skip tests."""

import functools
import importlib.metadata
import itertools
import os
import sys
import unittest
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import fusile as fs

Case = dict[str, Any]
Decorator = Callable[[Any], Any]


class Variants(list):
    """The subclasses that stand for a test class. A further decorator applies to each of them."""


def varied(make: Callable[[type], dict[str, Case]]) -> Decorator:
    """`make` gives the members of each subclass, by the ending of its name."""

    def decorate(given: Any) -> Variants:
        found = Variants()
        for base in given if isinstance(given, Variants) else [given]:
            names = vars(sys.modules[base.__module__])
            names.pop(base.__name__, None)
            for ending, members in make(base).items():
                name = f"{base.__name__}_{ending}"
                names[name] = type(name, (base,), {**members, "__module__": base.__module__})
                found.append(names[name])
        return found

    return decorate


def tests_of(kind: type) -> list[str]:
    return [x for x in dir(kind) if x.startswith("test") and callable(getattr(kind, x))]


def _on_each_test(decorator: Decorator) -> Decorator:
    def decorate(given: Any) -> Any:
        if not isinstance(given, type | Variants):
            return decorator(given)
        for kind in [given] if isinstance(given, type) else given:
            for name in tests_of(kind):
                setattr(kind, name, decorator(getattr(kind, name)))
        return given

    return decorate


def product(parameter: Any) -> list[Case]:
    if not isinstance(parameter, dict):
        return product_dict(*parameter)
    return product_dict(*[[{name: x} for x in parameter[name]] for name in sorted(parameter)])


def product_dict(*parameters: Iterable[Case]) -> list[Case]:
    return [
        {k: x for part in parts for k, x in part.items()}
        for parts in itertools.product(*parameters)
    ]


def parameterize(*cases: Case) -> Decorator:
    """Replace a test class with one subclass for each case, which has its items as attributes."""
    members = [{k: staticmethod(x) if callable(x) else x for k, x in y.items()} for y in cases]
    return varied(lambda _: {f"param_{k}": case for k, case in enumerate(members)})


def repeat_with_success_at_least(times: int, min_success: int) -> Decorator:
    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def repeated(self: unittest.TestCase, *args: Any) -> None:
            passed = failed = 0
            while passed < min_success:
                if passed or failed:
                    self.tearDown()
                    self.setUp()
                try:
                    test(self, *args)
                    passed += 1
                except AssertionError:
                    if (failed := failed + 1) > times - min_success:
                        raise

        return repeated

    return decorate


def retry(times: int) -> Decorator:
    return repeat_with_success_at_least(times, 1)


def repeat(times: int) -> Decorator:
    return repeat_with_success_at_least(times, times)


def fix_random() -> Decorator:
    """Each test of the class, with its `setUp`, gets the same random numbers at every run."""

    def seeded(set_up: Callable[[Any], None]) -> Callable[[Any], None]:
        def set_up_seeded(self: unittest.TestCase) -> None:
            self.addCleanup(np.random.set_state, np.random.get_state())
            self.addCleanup(fs.random.set_state, fs.random.get_state())
            np.random.seed(100)
            fs.manual_seed(100)
            set_up(self)

        return set_up_seeded

    def decorate(given: Any) -> Any:
        for kind in given if isinstance(given, Variants) else [given]:
            kind.setUp = seeded(kind.setUp)
        return given

    return decorate


def _skipping(is_skipped: bool, reason: str) -> Decorator:
    return _on_each_test(unittest.skipIf(is_skipped, reason))


def _are_installed(requirements: Iterable[str]) -> bool:
    from packaging.requirements import Requirement  # which pytest brings

    try:
        wanted = map(Requirement, requirements)
        return all(importlib.metadata.version(x.name) in x.specifier for x in wanted)
    except importlib.metadata.PackageNotFoundError:
        return False


def with_requires(*requirements: str) -> Decorator:
    return _skipping(not _are_installed(requirements), f"it needs {requirements}")


def without_requires(*requirements: str) -> Decorator:
    return _skipping(_are_installed(requirements), f"it must not have {requirements}")


def multi_gpu(gpu_num: int) -> Decorator:
    """Every machine is taken to have the GPUs, up to CHAINER_TEST_GPU_LIMIT if that is set."""
    limit = int(os.environ.get("CHAINER_TEST_GPU_LIMIT", "-1"))
    return _skipping(0 <= limit < gpu_num, f"it needs {gpu_num} GPUs")


gpu = cudnn = multi_gpu(1)
slow = _dummy_callable = _skipping(False, "")
chainerx = ideep = _skipping(True, "ChainerX and iDeep are not provided")


def check_available() -> None:
    """The marks need nothing to be installed."""


def run_module(name: str, file: str) -> None:
    if name == "__main__":
        unittest.main()
