"""Initial values. Random ones come from NumPy, so `np.random.seed` repeats them."""

import math
from typing import Any

import numpy as np

from fusile.compat.chainer.configuration import get_dtype
from fusile.compat.chainer.initializer import Initializer, get_fans


class Constant(Initializer):
    def __init__(self, fill_value: Any, dtype: Any = None) -> None:
        super().__init__(dtype)
        self.fill_value = fill_value

    def __call__(self, array: Any) -> None:
        array[...] = np.asarray(self.fill_value)


class _Fixed(Constant):
    def __init__(self, dtype: Any = None) -> None:
        super().__init__(self.fill_value, dtype)


class Zero(_Fixed):
    fill_value = 0.0


class One(_Fixed):
    fill_value = 1.0


class NaN(_Fixed):
    fill_value = math.nan


class _Scaled(Initializer):
    _usual_scale = 1.0

    def __init__(self, scale: float | None = None, dtype: Any = None, *, rng: Any = None) -> None:
        super().__init__(dtype)
        self.scale, self.rng = self._usual_scale if scale is None else scale, rng

    def _gain(self, shape: tuple[int, ...]) -> float:
        return 1.0

    def _draw(self, rng: Any, scale: float, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError

    def __call__(self, array: Any) -> None:
        scale = self.scale * self._gain(array.shape)
        array[...] = self._draw(self.rng or np.random, scale, array.shape)


class Normal(_Scaled):
    _usual_scale = 0.05

    def _draw(self, rng: Any, scale: float, shape: tuple[int, ...]) -> Any:
        return rng.normal(0, scale, shape)


class Uniform(_Scaled):
    _usual_scale = 0.05

    def _draw(self, rng: Any, scale: float, shape: tuple[int, ...]) -> Any:
        return rng.uniform(-scale, scale, shape)


class _ByFans(_Scaled):
    """The square of the gain is `_spread` over the fan."""

    _usual_scale, _spread, fan_option = 1.0, 1.0, "fan_in"

    def _gain(self, shape: tuple[int, ...]) -> float:
        fan_in, fan_out = get_fans(shape)
        fans = {"fan_in": fan_in, "fan_out": fan_out, "both": fan_in + fan_out}
        return math.sqrt(self._spread / max(fans[self.fan_option], 1))


class LeCunNormal(_ByFans, Normal):
    pass


class GlorotNormal(_ByFans, Normal):
    _spread, fan_option = 2, "both"


class HeNormal(_ByFans, Normal):
    _spread = 2

    def __init__(
        self, scale: float = 1.0, dtype: Any = None, fan_option: str = "fan_in", *, rng: Any = None
    ) -> None:
        if fan_option not in ("fan_in", "fan_out"):
            raise ValueError(f"fan_option must be 'fan_in' or 'fan_out', got {fan_option!r}")
        super().__init__(scale, dtype, rng=rng)
        self.fan_option = fan_option


class LeCunUniform(_ByFans, Uniform):
    _spread = 3


class GlorotUniform(_ByFans, Uniform):
    _spread, fan_option = 6, "both"


class HeUniform(_ByFans, Uniform):
    _spread = 6


class Identity(_Scaled):
    def _draw(self, rng: Any, scale: float, shape: tuple[int, ...]) -> Any:
        if len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"Identity fills only square matrices, got shape {shape}")
        return scale * np.eye(shape[0])


class Orthogonal(_Scaled):
    def __init__(
        self, scale: float = 1.1, dtype: Any = None, mode: str = "auto", *, rng: Any = None
    ) -> None:
        if mode not in ("auto", "projection", "embedding", "basis"):
            raise ValueError(f"the modes are auto, projection, embedding and basis, got {mode!r}")
        super().__init__(scale, dtype, rng=rng)
        self.mode = mode

    def _draw(self, rng: Any, scale: float, shape: tuple[int, ...]) -> Any:
        rows, columns = math.prod(shape[:1]), math.prod(shape[1:])
        needed = "projection" if columns > rows else "embedding" if columns < rows else self.mode
        if self.mode not in ("auto", needed) or not rows * columns:
            raise ValueError(f"shape {shape} has no orthogonal {self.mode}")
        noise = rng.normal(size=(rows, columns))
        q, r = np.linalg.qr(noise.T if columns > rows else noise)
        q *= np.copysign(scale, np.diag(r))
        return (q.T if columns > rows else q).reshape(shape)


def _get_initializer(initializer: Any) -> Any:
    if initializer is None:
        return LeCunNormal()
    if np.isscalar(initializer) or hasattr(initializer, "__array__"):
        return Constant(initializer)
    if not callable(initializer):
        raise TypeError(f"an initializer is a number, an array or a callable, got {initializer!r}")
    return initializer


def generate_array(
    initializer: Any, shape: Any, xp: Any, dtype: Any = None, device: Any = None
) -> Any:
    own = getattr(initializer, "dtype", None)
    array = np.empty(shape, get_dtype(dtype if own is None else own))
    initializer(array)
    return xp.asarray(array)
