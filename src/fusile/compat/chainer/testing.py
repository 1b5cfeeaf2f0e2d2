"""The helpers that programs' own unit tests use."""

import functools
import itertools
import sys
import unittest
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

Case = dict[str, Any]


def assert_allclose(
    x: Any, y: Any, atol: float = 1e-5, rtol: float = 1e-4, verbose: bool = True
) -> None:
    np.testing.assert_allclose(np.asarray(x), np.asarray(y), rtol, atol, verbose=verbose)


def product(parameter: Any) -> list[Case]:
    if not isinstance(parameter, dict):
        return product_dict(*parameter)
    return product_dict(*[[{name: x} for x in parameter[name]] for name in sorted(parameter)])


def product_dict(*parameters: Iterable[Case]) -> list[Case]:
    return [
        {k: x for part in parts for k, x in part.items()}
        for parts in itertools.product(*parameters)
    ]


def parameterize(*cases: Case) -> Callable[[type], None]:
    """Replace a test class with one subclass for each case, which has its items as attributes."""

    def decorate(base: type) -> None:
        for k, case in enumerate(cases):
            name = f"{base.__name__}_param_{k}"
            members = {key: staticmethod(x) if callable(x) else x for key, x in case.items()}
            subclass = type(name, (base,), {**members, "__module__": base.__module__})
            setattr(sys.modules[base.__module__], name, subclass)

    return decorate


def retry(times: int) -> Callable[..., Any]:
    """A test passes if any of so many runs does."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def retried(self: unittest.TestCase) -> Any:
            for _ in range(times - 1):
                try:
                    return test(self)
                except AssertionError:
                    self.tearDown()
                    self.setUp()
            return test(self)

        return retried

    return decorate


def gpu(test: Any) -> Any:
    """A mark for tests that need a GPU, which every machine is taken to have."""
    return test


cudnn = slow = _dummy_callable = gpu


def check_available() -> None:
    """The marks need nothing to be installed."""


def run_module(name: str, file: str) -> None:
    if name == "__main__":
        unittest.main()
