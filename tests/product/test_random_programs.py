"""The first programs of the long fuzz."""

import fuzz
import pytest
from support import sampled


@pytest.mark.parametrize("seed", sampled(range(40), 3))
def test_a_random_program_agrees_with_numpy(seed):
    fuzz.check(seed, "cpu")


@pytest.mark.parametrize("first", sampled(range(0, 200, 50), 2))
def test_programs_that_change_their_state_agree_without_jit_and_mostly_replay(first):
    found = [fuzz.check_stateful(seed, "reference") for seed in range(first, first + 50)]
    assert sum(x.replays for x in found) > 2 * sum(x.plain_runs for x in found)
