"""The first programs of the long fuzz."""

import fuzz
import pytest


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_agrees_with_numpy(seed):
    fuzz.check(seed, "cpu")
