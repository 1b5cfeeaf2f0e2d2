"""What the programs in this folder share. Every rank runs each of them, under `mpiexec`."""

import sys
from contextlib import contextmanager

import numpy as np

import fusile as fs
from fusile import distributed as dist

RANK, SIZE = dist.rank(), dist.size()


def run(names):
    """Each `check_*` function that the command line names, or else all of them."""
    for name, check in list(names.items()):
        if name.startswith("check_") and name[6:] in (sys.argv[1:] or [name[6:]]):
            fs.manual_seed(0)
            check()
            dist.barrier()
            if RANK == 0:
                print("passed", name[6:], flush=True)


def close(found, expected, tolerance=2e-5):
    found, expected = np.asarray(found, "float64"), np.asarray(expected, "float64")
    assert found.shape == expected.shape, (found.shape, expected.shape)
    scale = np.abs(np.nan_to_num(expected)).max(initial=1)
    np.testing.assert_allclose(found, expected, 0, tolerance * scale)


def own(x):
    return fs.array_split(x, SIZE)[RANK]


@contextmanager
def raises(kind, words):
    try:
        yield
    except kind as failure:
        assert words in str(failure), failure
    else:
        raise AssertionError(f"no {kind.__name__}")
