"""A dynamic batch axis, found by experiment.

The function is traced at several batch sizes. The graphs must have equal nodes, and each number
that differs must follow one simple law of the batch size. There are more sizes than any law has
coefficients, and one is far from the rest, so the law is tested as well as fitted.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fusile._base.dtypes import DType, float64, int64
from fusile._base.errors import error
from fusile._graph.node import Shape
from fusile._io.onnx.builder import Builder, Constant, flattened
from fusile._io.onnx.lowering import Lowered, lower
from fusile._io.onnx.tracing import OP, Traced

NEAR_SIZES = 5
# Odd and even ones. Below 5, the engine builds other graphs: it drops a sum over one element.
_NEAR = range(5, 45)
_FAR = (1009, 1008, 251, 240)  # the first that the function accepts
_LARGEST_DIVISOR = 4


class Whole(NamedTuple):
    """scale * (polynomial // divisor) + offset, with the highest power's coefficient first."""

    coefficients: tuple[int, ...]
    divisor: int
    scale: int = 1
    offset: int = 0

    def at(self, batch: int) -> int:
        total = sum(c * batch**k for k, c in enumerate(self.coefficients[::-1]))
        return self.scale * (total // self.divisor) + self.offset

    def build(self, b: Builder, batch: str) -> str:
        total = _polynomial(b, self.coefficients, batch, int64)
        if self.divisor == 1:
            return total
        quotient = b.Div(b.Sub(total, b.Mod(total, self.divisor)), self.divisor)
        return b.Add(b.Mul(quotient, self.scale), self.offset)


class Real(NamedTuple):
    """A polynomial, put through one of `_SHAPES` and given a sign."""

    coefficients: tuple[float, ...]
    shape: str
    sign: float

    def build(self, b: Builder, batch: str) -> str:
        total = _polynomial(b, self.coefficients, b.cast(batch, int64, float64), float64)
        for op in self.shape.split():
            total = b.one(op, total)
        return b.Mul(total, b.constant(self.sign, float64))


# The ONNX ops that lead from the polynomial to the number, and their inverse.
_SHAPES: dict[str, Callable[[Any], Any]] = {
    "": lambda y: y,
    "Reciprocal": lambda y: 1 / y,
    "Sqrt": lambda y: y**2,
    "Sqrt Reciprocal": lambda y: y**-2,
    "Log": np.exp,
}


def _polynomial(b: Builder, coefficients: Sequence[Any], x: str, dtype: DType) -> str:
    total = b.constant(coefficients[0], dtype)
    for coefficient in coefficients[1:]:
        total = b.Mul(total, x)
        total = b.Add(total, b.constant(coefficient, dtype)) if coefficient else total
    return total


def fit_whole(sizes: Sequence[int], values: Sequence[int]) -> Whole | None:
    laws = itertools.chain([_cubic(sizes, values)], _staircases(sizes, values))
    return next((law for law in laws if list(map(law.at, sizes)) == list(values)), None)


def _cubic(sizes: Sequence[int], values: Sequence[int]) -> Whole:
    """Through the first four points, by Newton's interpolation in exact fractions."""
    exact, basis = np.array([Fraction(0)]), np.array([Fraction(1)])
    for size, value in zip(sizes[:4], values):
        miss = (value - np.polyval(exact, size)) / np.polyval(basis, size)
        exact = np.polyadd(exact, basis * miss)
        basis = np.append(basis, 0) - np.append(0, basis * size)
    divisor = math.lcm(*[c.denominator for c in exact])
    return Whole(tuple(np.trim_zeros([int(c * divisor) for c in exact], "f")) or (0,), divisor)


def _staircases(sizes: Sequence[int], values: Sequence[int]) -> Iterator[Whole]:
    """Lines that are rounded down, as the length of `x[::2]` is."""
    scale = math.gcd(*[value - values[0] for value in values])
    stairs = [(value - values[0]) // scale for value in values]
    for divisor in range(2, _LARGEST_DIVISOR + 1):
        slope = round(stairs[-1] * divisor / (sizes[-1] - sizes[0]))
        starts = [stair * divisor - slope * size for size, stair in zip(sizes, stairs)]
        if max(starts) - min(starts) == divisor - 1:  # or the sizes leave the start open
            yield Whole((slope, max(starts)), divisor, scale, values[0])


def fit_real(sizes: Sequence[int], values: Any) -> Real | None:
    """A quadratic at most, within the rounding of the values."""
    sign, tolerance = math.copysign(1, values[0]), 16 * max(np.finfo(values.dtype).eps, 1e-14)
    for degree, (shape, inverse) in itertools.product((1, 2), _SHAPES.items()):
        with np.errstate(all="ignore"):
            wanted = inverse(sign * values.astype(float64))
        if np.isfinite(wanted).all():
            scale = np.maximum(abs(wanted), 1e-9 * abs(wanted).max() + 1e-300)
            found = np.polyfit(sizes, wanted, degree, w=scale.max() / scale)
            if (abs(np.polyval(found, sizes) - wanted) <= tolerance * scale).all():
                return Real(tuple(found), shape, sign)
    return None


class Trials:
    """The function, lowered at each of several batch sizes."""

    def __init__(self, trace: Callable[[int], Traced], example: Lowered, size: int) -> None:
        self._trace, self._failure = trace, ""
        self.graphs: dict[int, Lowered] = {}
        # A batch as long as another axis could make a reshape or a slice vanish.
        taken = {n for x in example.constants.values() for n in _lengths(x)} - {size}
        taken |= {n for x in example.inputs.values() for n in x.shape} - {size}
        candidates = sorted((n for n in _NEAR if n != size), key=taken.__contains__)
        if not self._add(candidates, NEAR_SIZES):
            raise self._refusal(f"the function fails at other batch sizes, as at {self._failure}")
        self._add(_FAR, 1)
        self.first = next(iter(self.graphs.values()))
        if size >= _NEAR.start and not any(size in _lengths(x) for x in self._fixed()):
            self.graphs[size] = example
        self.graphs = dict(sorted(self.graphs.items()))
        self.sizes = list(self.graphs)
        self._check_structure()
        self._check_outputs(example, size)

    def _add(self, candidates: Sequence[int], wanted: int) -> bool:
        for size in candidates:
            try:
                traced = self._trace(size)
            except Exception as failure:  # it need not work at every size
                self._failure = self._failure or f"{size}: {failure}"
                continue
            self.graphs[size] = lower(traced)
            if not (wanted := wanted - 1):
                break
        return not wanted

    def _fixed(self) -> list[Constant]:
        shapes = [Constant(np.array(x.shape, int64), None) for x in self.first.inputs.values()]
        return [*self.first.constants.values(), *shapes]

    def _refusal(self, reason: str, site: Any = None) -> Exception:
        return error(ValueError, OP, f"the batch axis cannot be dynamic: {reason}", site)

    def _check_structure(self) -> None:
        base = next(size for size, graph in self.graphs.items() if graph is self.first)
        for size, graph in self.graphs.items():
            for own, other in itertools.zip_longest(
                *[flattened(x.steps) for x in (self.first, graph)]
            ):
                if own != other:
                    site = self.first.sites[own.output[0]] if own else None
                    reason = (
                        f"the function does other ops for a batch of {size} than for {base}, "
                        "as when Python loops over the batch or branches on its size"
                    )
                    raise self._refusal(reason, site)

    def _check_outputs(self, example: Lowered, size: int) -> None:
        """This much can be checked even if the example's batch is too small for equal nodes."""
        found = [x.shape for x in example.outputs.values()]
        expected = [tuple(law.at(size) for law in laws) for laws in self.output_laws()]
        if found != expected:
            reason = f"the example gives results of the shapes {found}"
            raise self._refusal(f"{reason}, and other sizes lead one to expect {expected}")

    def output_laws(self) -> list[list[Whole]]:
        shapes: Any = zip(
            *[[x.shape for x in graph.outputs.values()] for graph in self.graphs.values()]
        )
        return [[self._law(np.array(n), None) for n in zip(*each)] for each in shapes]

    def _law(self, values: Any, site: Any) -> Any:
        law: Any = None
        if values.dtype.kind in "iuf" and np.isfinite(values).all():
            if (values == np.round(values)).all() and abs(values).max() < 2**62:
                law = fit_whole(self.sizes, list(map(int, values)))
            if not law and values.dtype.kind == "f":
                law = fit_real(self.sizes, values)
        if not law:
            found = f"is {values.tolist()} for the batch sizes {self.sizes}"
            raise self._refusal(f"a size or a number {found}, which follows no simple law", site)
        return law

    def laws(self, name: str) -> list[Any] | None:
        """A law for each element of a constant, or None if it does not depend on the batch."""
        own, *others = [graph.constants[name] for graph in self.graphs.values()]
        if all(_same(own.array, x.array) for x in others):
            return None
        if own.array.size > 64 or any(x.array.shape != own.array.shape for x in others):
            reason = "an array from Python or NumPy depends on its size; make it with fs functions"
            raise self._refusal(reason, own.site)
        columns = np.stack([x.array.ravel() for x in (own, *others)], axis=1)
        return [self._law(column, own.site) for column in columns]


def _lengths(constant: Constant) -> Shape:
    array = constant.array
    return (
        tuple(array.ravel().tolist()) if array.dtype == int64 and array.size <= 8 else array.shape
    )


def _same(a: Any, b: Any) -> bool:
    return a.shape == b.shape and (a.ctypes.data == b.ctypes.data or a.tobytes() == b.tobytes())
