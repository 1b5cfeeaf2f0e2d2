"""Runs one elementwise primitive over arrays, as machine code for a chosen processor."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import pytest

from fusile._backends.cpu.assembler import Function, Value, type_name
from fusile._backends.cpu.elementwise import emit
from fusile._backends.cpu.native import Loaded, compile_object
from fusile._backends.cpu.target import Target, host
from fusile._base.dtypes import FLOATS, INTEGER_RANGE, DType, bool_, canonical, float64, uint8
from fusile._graph import elementwise
from fusile._graph.node import PRIMITIVES

MAPS = {p.name: p for p in PRIMITIVES.values() if isinstance(p, elementwise.Map)}
WIDTHS = (1, 2, 4, 8, 16, 32)
ARM64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon")


def _held_to(level: str) -> Any:
    try:
        return pytest.param(host().held_to(level), id=level)
    except RuntimeError as lack:
        return pytest.param(None, id=level, marks=pytest.mark.skip(reason=str(lack)))


TARGETS = [pytest.param(host(), id="host"), _held_to("avx2"), _held_to("sse2")]


def _pointer(code: Function, address: Value) -> str:
    name = code.fresh()
    code.write(f"{name} = inttoptr {address} to ptr")
    return name


def loop_source(
    body: Callable[..., Value], dtypes: Sequence[DType], lanes: Sequence[int], target: Target
) -> str:
    """`apply(count, result, *inputs)`. An input with one lane is read once for each vector."""
    code = Function("apply", 2 + len(dtypes), target)
    count, result, *inputs = code.parameters
    with code.loop(0, count, max(lanes)) as index:
        operands = []
        for address, dtype, width in zip(inputs, dtypes, lanes):
            stored = uint8 if dtype is bool_ else dtype
            pointer = _pointer(code, address + index * dtype.itemsize)
            x = code.emit(stored, width, f"load {type_name(stored, width)}, ptr {pointer}, align 1")
            operands.append(x.differs(0) if dtype is bool_ else x)
        y = body(*operands)
        assert y.lanes == max(lanes)
        y = y.convert("zext", uint8) if y.dtype is bool_ else y
        code.write(f"store {y}, ptr {_pointer(code, result + index * y.dtype.itemsize)}, align 1")
    return code.text()


def primitive_source(
    name: str, dtypes: Sequence[DType], result: DType, lanes: Sequence[int], target: Target
) -> str:
    def body(*operands: Value) -> Value:
        y = emit(name, operands, result)
        assert y.dtype is result
        return y

    return loop_source(body, dtypes, lanes, target)


@functools.cache
def _load(source: str, target: Target) -> Loaded:
    return Loaded(compile_object(source, target), "apply")


def result_dtype(name: str, dtypes: Sequence[DType]) -> DType:
    return dtypes[-1] if MAPS[name].result is None else bool_


def run(
    name: str,
    arrays: Sequence[Any],
    target: Target,
    lanes: int | Sequence[int] | None = None,
    result: DType | None = None,
) -> Any:
    dtypes, size = [canonical(x.dtype) for x in arrays], len(arrays[0])
    result = result_dtype(name, dtypes) if result is None else result
    lanes = lanes or min(32, target.vector_bytes // dtypes[-1].itemsize)
    lanes = [lanes] * len(arrays) if isinstance(lanes, int) else lanes
    loaded = _load(primitive_source(name, dtypes, result, lanes, target), target)
    count = size + -size % max(lanes)
    buffers = [np.empty(count, result), *(np.resize(x, count) for x in arrays)]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + len(buffers)))
    signature(loaded.addresses["apply"])(count, *(x.ctypes.data for x in buffers))
    return buffers[0][:size]


def reference(name: str, arrays: Sequence[Any], result: DType | None = None) -> Any:
    result = result_dtype(name, [x.dtype for x in arrays]) if result is None else result
    node: Any = SimpleNamespace(dtype=result)
    with np.errstate(all="ignore"):
        return np.asarray(MAPS[name].reference(node, *arrays)).astype(result)


def special_values(dtype: DType) -> Any:
    if dtype is bool_:
        return np.array([False, True])
    if dtype in INTEGER_RANGE:
        (low, high), bits = INTEGER_RANGE[dtype], 8 * dtype.itemsize
        near = [*range(-3, 4), -7, 7, bits - 1, bits, bits + 1, low, low + 1, high - 1, high]
        return np.array([n for n in near if low <= n <= high], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 1000]
    sizes += [0.5 / info.eps + 0.5, 1 / info.eps + 1, info.max, np.inf, np.nan]
    return np.array(sizes + [-x for x in sizes], dtype)


def random_bits(dtype: DType, count: int, rng: np.random.Generator) -> Any:
    if dtype is bool_:
        return rng.random(count) < 0.5
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def samples(dtypes: Sequence[DType], count: int = 1000) -> list[Any]:
    """Every combination of special values, then random bits, then moderate numbers."""
    rng = np.random.default_rng(0)
    grids = np.meshgrid(*map(special_values, dtypes))

    def moderate(dtype: DType) -> Any:
        return rng.normal(0, 20, count).astype(dtype if dtype in FLOATS else np.int64).astype(dtype)

    return [
        np.concatenate([grid.ravel(), random_bits(t, count, rng), moderate(t)])
        for grid, t in zip(grids, dtypes)
    ]


def assert_same(got: Any, wanted: Any, inputs: Sequence[Any], label: Any = "") -> None:
    """The same bits, except that any NaN is as good as another."""
    assert got.dtype == wanted.dtype
    wrong = got.view(f"u{got.itemsize}") != wanted.view(f"u{got.itemsize}")
    if got.dtype in FLOATS:
        with np.errstate(invalid="ignore"):
            wrong &= ~(np.isnan(got) & np.isnan(wanted))
    if wrong.any():
        at = wrong.argmax()
        pytest.fail(f"{label}: {[x[at] for x in inputs]} gave {got[at]!r}, not {wanted[at]!r}")


def ulp_errors(got: Any, exact: Any) -> Any:
    """`exact` has more digits. Infinity counts as the float after the greatest."""
    info = np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        got, exact = (np.clip(x.astype(exact.dtype), -beyond, beyond) for x in (got, exact))
        _, exponent = np.frexp(np.clip(abs(exact), info.smallest_normal, info.max))
        errors = np.ldexp(abs(got - exact), info.nmant + 1 - exponent).astype(float64)
    return np.where(np.isnan(errors), np.where(np.isnan(got) & np.isnan(exact), 0, np.inf), errors)
