"""NumPy's assertions, for arrays of either kind."""

from typing import Any

import numpy as np

from fusile.compat.cupy._array import computed_by_numpy

assert_allclose = computed_by_numpy(np.testing, "assert_allclose")
assert_array_almost_equal = computed_by_numpy(np.testing, "assert_array_almost_equal")
assert_array_equal = computed_by_numpy(np.testing, "assert_array_equal")
assert_array_less = computed_by_numpy(np.testing, "assert_array_less")


def assert_array_list_equal(xlist: Any, ylist: Any, *args: Any, **options: Any) -> None:
    for x, y in zip(xlist, ylist, strict=True):
        assert_array_equal(x, y, *args, **options)
