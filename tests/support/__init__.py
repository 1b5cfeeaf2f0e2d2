"""What the tests share: tables of cases, harnesses, and the fuzzers' generators."""

import os

# `make test-thorough` sets it, to run in full the sweeps that are otherwise sampled.
THOROUGH = bool(os.environ.get("FUSILE_TEST_THOROUGH"))


def sampled(cases, step):
    """One in every `step` of the cases, or all of them in a thorough run."""
    return list(cases)[:: 1 if THOROUGH else step]
