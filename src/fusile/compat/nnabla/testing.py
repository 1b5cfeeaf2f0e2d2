"""The helper that programs' own unit tests use."""

from typing import Any

import numpy as np


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-5, atol: float = 1e-6, *args: Any, **options: Any
) -> None:
    np.testing.assert_allclose(actual, desired, rtol, atol, *args, **options)
