"""The CPU's elementwise primitives against their NumPy references."""

import itertools
from collections.abc import Iterator

import numpy as np
import pytest
from support.cpu_harness import (
    ARM64,
    MAPS,
    TARGETS,
    WIDTHS,
    assert_same,
    primitive_source,
    reference,
    result_dtype,
    run,
    samples,
)

from fusile._backends.cpu.native import compile_object
from fusile._backends.cpu.target import Target, host
from fusile._base.dtypes import (
    HALVES,
    INTEGER_RANGE,
    INTEGERS,
    REALS,
    DType,
    bool_,
    float32,
    float64,
    int32,
    uint32,
    uint64,
)
from fusile._graph.special.primitives import SpecialFunction

REAL = {float32, float64}
NUMBERS = REAL | INTEGERS

# Names, how many operands they take, and the dtypes of those.
EXACT = [
    ("add multiply maximum minimum equal not_equal less less_equal", 2, NUMBERS | {bool_}),
    ("subtract floor_divide remainder", 2, NUMBERS),
    ("negative abs", 1, NUMBERS),
    ("and or xor", 2, INTEGERS | {bool_}),
    ("invert", 1, INTEGERS | {bool_}),
    ("pow shift_left shift_right", 2, INTEGERS),
    ("floor ceil trunc round sqrt signbit", 1, REAL),
    ("divide copysign nextafter shield", 2, REAL),
    ("fmax fmin fmod", 2, REAL),
    ("truncate_divide second", 2, INTEGERS),
    ("count_ones leading_zeros", 1, INTEGERS),
    ("random_bits", 2, {uint64}),
]
TESTED_ELSEWHERE = {"check_index", "exp_of_negative", "bitcast", "transfer", "cast"}
TESTED_ELSEWHERE |= {"complex", "real", "imag", "where", "multiply_add"}
TESTED_ELSEWHERE |= {name for name, op in MAPS.items() if isinstance(op, SpecialFunction)}
# Any other is a function of floats, with one VJP for each operand, that is right to a tolerance.
LISTED = TESTED_ELSEWHERE | {name for names, _, _ in EXACT for name in names.split()} - {"pow"}
APPROXIMATE = [(name, len(op.vjps), REAL) for name, op in MAPS.items() if name not in LISTED]


def cases(table: list[tuple[str, int, set[DType]]]) -> Iterator[tuple[str, list[DType]]]:
    for names, arity, dtypes in table:
        for name, dtype in itertools.product(names.split(), sorted(dtypes, key=str)):
            yield name, [dtype] * arity


WHERES = [("where", [bool_, dtype, dtype]) for dtype in sorted(REALS, key=str)]
EVERY_CASE = [*cases(EXACT), *cases(APPROXIMATE), *WHERES]
CASTS = [
    *itertools.permutations(sorted(REALS - HALVES, key=str), 2),
    *(pair for half in sorted(HALVES, key=str) for pair in ((half, float32), (float32, half))),
]


@pytest.mark.parametrize("target", TARGETS)
def test_exact_primitives(target: Target) -> None:
    for name, dtypes in [*cases(EXACT), *WHERES]:
        inputs = samples(dtypes)
        got, wanted = run(name, inputs, target), reference(name, inputs)
        if name in ("maximum", "minimum"):  # which of 0 and -0 NumPy picks varies by platform
            wanted = np.where(inputs[0] == inputs[1], inputs[1], wanted)
        assert_same(got, wanted, inputs, name)


@pytest.mark.parametrize("target", TARGETS)
def test_approximate_primitives_and_their_special_values(target: Target) -> None:
    for name, dtypes in cases(APPROXIMATE):
        inputs = samples(dtypes)
        got, wanted = run(name, inputs, target), reference(name, inputs)
        special = ~np.isfinite(wanted) | (wanted == 0) & (got == 0)
        assert_same(np.where(special, got, wanted), wanted, inputs, name)
        # The references are themselves only so exact: test_vector_math.py counts the ulps.
        info = np.finfo(got.dtype)
        tolerances = {"rtol": 1000 * info.eps, "atol": 4 * info.smallest_subnormal}
        np.testing.assert_allclose(got, wanted, err_msg=name, **tolerances)


@pytest.mark.parametrize("target", TARGETS)
def test_casts(target: Target) -> None:
    bounds = np.array([bound for pair in INTEGER_RANGE.values() for bound in pair], float)
    for source, result in CASTS:
        x = np.arange(2**16, dtype="u2").view(source) if source in HALVES else samples([source])[0]
        if source in REAL:
            edges = np.concatenate([bounds + step for step in (-1, -0.5, 0, 0.5, 1)]).astype(source)
            x = np.concatenate([x, edges, np.nextafter(edges, 0)])
        got = run("cast", [x], target, lanes=8, result=result)
        assert_same(got, reference("cast", [x], result), [x], result)


@pytest.mark.parametrize("lanes", [1, 2, 32])
@pytest.mark.parametrize("target", TARGETS)
def test_half_floats_round_to_nearest_even(target: Target, lanes: int) -> None:
    every_tie = np.arange(2**20, dtype=uint32) << 12
    x = np.concatenate([every_tie - 1, every_tie, every_tie + 1]).view(float32)[::5]
    for half in HALVES:
        narrow = run("cast", [x], target, lanes, half)
        assert_same(narrow, reference("cast", [x], half), [x], half)
        wide = run("cast", [narrow], target, lanes, float32)
        assert_same(wide, reference("cast", [narrow], float32), [narrow], half)


@pytest.mark.parametrize("target", TARGETS)
def test_division_of_every_pair_of_bytes(target: Target) -> None:
    for dtype, name in itertools.product(("int8", "uint8"), ("floor_divide", "remainder")):
        inputs = [x.astype(dtype) for x in np.divmod(np.arange(2**16), 256)]
        assert_same(run(name, inputs, target), reference(name, inputs), inputs, name)


def test_scalars_mix_with_vectors() -> None:
    for name, dtypes in EVERY_CASE:
        if len(dtypes) == 1 or dtypes[-1] not in (float32, int32, uint64):
            continue
        inputs = [x[: len(x) // 4 * 4] for x in samples(dtypes)]
        for scalar in range(len(dtypes)):
            lanes = [1 if k == scalar else 4 for k in range(len(dtypes))]
            spread = [x[::4].repeat(4) if n == 1 else x for x, n in zip(inputs, lanes)]
            got = run(name, inputs, host(), lanes)
            assert_same(got, run(name, spread, host()), spread, name)


@pytest.mark.parametrize("lanes", WIDTHS)
def test_threefry_known_answers(lanes: int) -> None:
    """From the Random123 library's known-answer tests, with the first word in the low half."""
    key = np.array([0, 2**64 - 1, 0x03707344_13198A2E], uint64)
    counter = np.array([0, 2**64 - 1, 0x85A308D3_243F6A88], uint64)
    wanted = [0x99BA4EFE_6B200159, 0xBB002BE7_1CB996FC, 0x483DF7A0_C4923A9C]
    assert run("random_bits", [key, counter], host(), lanes).tolist() == wanted


def test_everything_compiles_for_arm64() -> None:
    signatures = [(name, dtypes, result_dtype(name, dtypes)) for name, dtypes in EVERY_CASE]
    signatures += [("cast", [source], result) for source, result in CASTS]
    for name, dtypes, result in signatures:
        source = primitive_source(name, dtypes, result, [4] * len(dtypes), ARM64)
        assert compile_object(source, ARM64)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_short_exponential_is_the_long_one_below_zero(target: Target, dtype) -> None:
    x = np.concatenate([-np.geomspace(1e-9, 800, 5000), [0, -np.inf, np.nan]]).astype(dtype)
    np.testing.assert_array_equal(run("exp_of_negative", [x], target), run("exp", [x], target))
