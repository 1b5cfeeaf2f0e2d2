"""Symbolic sizes, beside the same arithmetic on integers."""

import operator
import random

import pytest

from fusile._graph.dims import Dim, Formulas, Symbols, lower_bound, maximum, minimum, value_of

OPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum]


def computed(steps, symbols):
    values = [*symbols, 1, 2, 3, 8]
    for op, a, b in steps:
        is_division = op in (operator.floordiv, operator.mod)
        values.append(op(values[a], values[b % 7 if is_division else b]))
    return values


@pytest.mark.parametrize("seed", range(40))
def test_formulas_and_bounds_hold_at_other_sizes(seed):
    rng = random.Random(seed)
    steps = [(rng.choice(OPS), rng.randrange(n), rng.randrange(n)) for n in range(7, 19)]
    symbols = Symbols(Dim)
    dims = computed(steps, [symbols.symbol(n, 2) for n in (7, 12, 30)])
    assert list(map(value_of, dims)) == computed(steps, (7, 12, 30))
    formulas, bounds = Formulas.of(symbols, dims), list(map(lower_bound, dims))
    for _ in range(20):
        sizes = [rng.choice([2, 3, rng.randrange(2, 99)]) for _ in range(3)]
        assert formulas(sizes) == (expected := computed(steps, sizes))
        assert all(bound is None or bound <= n for bound, n in zip(bounds, expected))


def test_equal_polynomials_are_one_object():
    symbols = Symbols(Dim)
    h, w = symbols.symbol(9, 5), symbols.symbol(20, 5)
    assert 3 * (h + 2) * (w + 2) // (w + 2) is 3 * h + 6
    assert (w - 2) // 2 + 1 is w // 2
    assert 8 * h * w % (2 * w) == 0
    assert 3 // w == 0
