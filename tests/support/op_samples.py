"""What the rows of the table of ops are made of."""

import operator
import zlib
from dataclasses import dataclass, field

import numpy as np

import fusile as fs


class Draw:
    """An array that is drawn when a test needs it. Float64 stands for any float dtype."""

    def __init__(self, function):
        self.function = function


def real(*shape, low=-2.0, high=2.0):
    return Draw(lambda rng: rng.uniform(low, high, shape))


def whole(*shape, low=-9, high=10, dtype="int64"):
    return Draw(lambda rng: rng.integers(low, high, shape).astype(dtype))


def index(length, *shape):
    return whole(*shape, low=-length, high=length)


def truth(*shape):
    return Draw(lambda rng: rng.random(shape) < 0.5)


def invertible(*shape):
    return Draw(lambda rng: rng.uniform(-1, 1, shape) + 3 * np.eye(*shape[-2:]))


def definite(*shape):
    def draw(rng):
        a = rng.uniform(-1, 1, shape)
        return (a + a.mT) / 4 + np.diag(np.arange(shape[-1]) + 2.0)

    return Draw(draw)


class Sample:
    """The arguments of one call. NumPy arrays among them reach fusile as tensors."""

    def __init__(self, /, *args, **kwargs):
        self.args, self.kwargs, self.smooth = args, kwargs, True

    def rough(self):
        """Finite differences do not apply: it has ties, or results that are not unique."""
        self.smooth = False
        return self

    def map(self, kind, function):
        """The same call, with `function` applied to each `kind` in it."""

        def visit(x):
            if type(x) in (list, tuple):
                return type(x)(map(visit, x))
            return function(x) if isinstance(x, kind) else x

        result = Sample(*visit(self.args), **{k: visit(x) for k, x in self.kwargs.items()})
        result.smooth = self.smooth
        return result

    def find(self, kind):
        found = []
        self.map(kind, found.append)
        return found

    def apply(self, function):
        return function(*self.args, **self.kwargs)

    def __repr__(self):
        short = self.map(np.ndarray, lambda x: f"{x.dtype}{list(x.shape)}")
        return f"{short.args} {short.kwargs}"


@dataclass
class Op:
    """`reference` takes the same arguments as the op. The first sample is the most typical."""

    name: str
    reference: object
    samples: list
    bad: dict = field(default_factory=dict)  # lists of samples, by the error that they raise
    differentiable: bool = True

    @property
    def function(self):
        return operator.attrgetter(self.name)(fs)

    def drawn(self, samples):
        """Seeded by the name, so that one row's data does not depend on the others."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [x.map(Draw, lambda draw: np.asarray(draw.function(rng))) for x in samples]
