"""Records what an original framework returns for the cases in tests/dialects.

    PYTHON_WITH_THE_ORIGINAL tools/record_dialect.py tests/dialects/chainer/links.py ...

It has to run on the old Pythons that the originals need.
"""

import runpy
import sys

import numpy as np


def results(path):
    """Each case's name, and the function that gives its arrays by name."""
    return {name: f for name, f in runpy.run_path(path).items() if name.startswith("case_")}


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    for path in sys.argv[1:]:
        arrays = {
            case + ":" + name: np.array(value)
            for case, function in sorted(results(path).items())
            for name, value in function().items()
        }
        np.savez_compressed(path[:-3] + ".npz", **arrays)
        print("{} arrays from {}".format(len(arrays), path))  # noqa: UP032
