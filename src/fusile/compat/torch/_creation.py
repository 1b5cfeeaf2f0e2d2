"""The functions that make tensors, and the settings that they follow."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.torch import _storage
from fusile.compat.torch._calling import deliver
from fusile.compat.torch._ops.table import sizes_of
from fusile.compat.torch._values import BY_NAME, DTYPES, Tensor, gpu, name_of, tensor_of, tied_to

_default: dict[str, Any] = {"kind": BY_NAME["torch.FloatTensor"], "seed": 0}


def default_type() -> Any:
    return _default["kind"]


def set_default_tensor_type(t: Any) -> None:
    if (kind := BY_NAME.get(t, t)) not in BY_NAME.values():
        raise TypeError(f"{t!r} is not a type of tensor")
    _default["kind"] = kind
    vars(sys.modules[__package__]).update(Tensor=kind, Storage=_storage.CLASSES[kind._dtype])


def _making(make: Callable[..., fs.Tensor], dtype: Any = None) -> Callable[..., Any]:
    """The result has the default type, or that of `out`, which until 0.1.5 came first."""

    def function(*args: Any, out: Any = None, **options: Any) -> Any:
        if args and isinstance(args[0], Tensor):
            out, args = args[0], args[1:]
        if out is not None:
            return deliver(make(out._t.dtype, *args, **options), out)
        result = make(dtype or default_type()._dtype, *args, **options)
        is_cuda = default_type().is_cuda and dtype is None
        return tensor_of(result.to(gpu()) if is_cuda else result)

    return function


def _arange(dtype: Any, start: float, end: float | None = None, step: float = 1) -> fs.Tensor:
    start, end = (0, start) if end is None else (start, end)
    return fs.arange(start, end, step, fs.float64).astype(dtype)


def _range(dtype: Any, start: float, end: float, step: float = 1) -> fs.Tensor:
    count = math.floor((end - start) / step) + 1
    return (start + step * fs.arange(count, dtype=fs.float64)).astype(dtype)


def _linspace(dtype: Any, start: float, end: float, steps: int = 100) -> fs.Tensor:
    return fs.linspace(start, end, steps, dtype=dtype)


def _random(name: str) -> Callable[..., fs.Tensor]:
    def draw(dtype: Any, *sizes: Any, generator: Any = None) -> fs.Tensor:
        return getattr(generator or fs.random, name)(sizes_of(sizes) or 0, dtype=dtype)

    return draw


def _randperm(dtype: Any, n: int, generator: Any = None) -> fs.Tensor:
    return (generator or fs.random).permutation(n).astype(dtype)


zeros = _making(lambda dtype, *sizes: fs.zeros(sizes_of(sizes) or 0, dtype=dtype))
ones = _making(lambda dtype, *sizes: fs.ones(sizes_of(sizes) or 0, dtype=dtype))
eye = _making(lambda dtype, n, m=None: fs.eye(n, m, dtype=dtype))
arange, inclusive_range, linspace = _making(_arange), _making(_range), _making(_linspace)
logspace = _making(lambda *args, **options: 10 ** _linspace(*args, **options))
rand, randn = _making(_random("rand")), _making(_random("randn"))
randperm = _making(_randperm, fs.int64)


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor that shares the array's elements."""
    if not isinstance(ndarray, np.ndarray):
        raise RuntimeError(f"from_numpy needs a NumPy array, got {type(ndarray).__name__}")
    if ndarray.dtype not in DTYPES.values():
        raise RuntimeError(f"no type of tensor holds {ndarray.dtype}; convert it with astype")
    return tensor_of(tied_to(ndarray if ndarray.ndim else ndarray.reshape(1)))


def is_tensor(obj: Any) -> bool:
    return isinstance(obj, Tensor)


def is_storage(obj: Any) -> bool:
    return isinstance(obj, _storage.Storage)


def typename(o: Any) -> str:
    if isinstance(o, Tensor):
        return name_of(o)
    kind = o if hasattr(o, "__qualname__") else type(o)
    module = kind.__module__.removeprefix("fusile.compat.")
    return kind.__qualname__ if module == "builtins" else f"{module}.{kind.__qualname__}"


class Generator(fs.random.Generator):
    """A stream of random numbers of its own."""

    def manual_seed(self, seed: int) -> "Generator":
        self.set_state(fs.random.Generator(int(seed) % 2**64).get_state())
        return self


def manual_seed(seed: int) -> None:
    _default["seed"] = int(seed)
    fs.manual_seed(int(seed) % 2**64)


def initial_seed() -> int:
    return _default["seed"]


def get_rng_state() -> Tensor:
    return tensor_of(fs.asarray(fs.random.get_state().numpy().view(np.uint8)))


def set_rng_state(new_state: Tensor) -> None:
    fs.random.set_state(fs.asarray(np.array(new_state).view(np.uint64)))
