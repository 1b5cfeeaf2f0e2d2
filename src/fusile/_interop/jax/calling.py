"""One call of a wrapped function: its arrays become placeholders, and its graph one primitive."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fusile._base.dtypes import INEXACT, canonical, float32, promote, real_type, uint64
from fusile._base.errors import TraceError, error
from fusile._graph.elementwise import cast
from fusile._graph.indexing import narrow
from fusile._graph.movement import reshape
from fusile._graph.node import Node, changed_mode, mode
from fusile._graph.sources import scalar
from fusile._interop.jax.function import OP, Traced, Type, tracing
from fusile._interop.jax.primitive import bind, varying_axes
from fusile._tensor.functions.sampling import Generator, default_generator
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor
from fusile._transforms import trees


def call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    leaves, layout = jax.tree.flatten((args, kwargs))
    given = {k: x for k, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray)}
    keys = [k for k, x in given.items() if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)]
    arrays = [_seed(x) if k in keys else jnp.asarray(x) for k, x in given.items()]
    arrays = _varying_alike(_with_weak_types_settled(arrays))
    with tracing(list(map(_type_of, arrays))) as inputs:
        for k, x in zip(given, inputs):
            leaves[k] = _generator(x) if k in keys else hold(x)
        args, kwargs = layout.unflatten(leaves)
        streams = {default_generator(): leaves[keys[0]]} if keys else {}
        with changed_mode(streams=mode.streams | streams):
            results, layout = jax.tree.flatten(function(*args, **kwargs))
        traced = Traced(inputs, [_output(x) for x in results if _is_tensor(x)])
        if any(k not in keys and read(leaves[k]) is not x for k, x in zip(given, inputs)):
            message = "JAX arrays cannot be changed in place; write to a clone(), and return that"
            raise error(TraceError, OP, message)
    found = iter(bind(traced, arrays))
    return layout.unflatten([next(found) if isinstance(x, Tensor) else x for x in results])


def _type_of(array: Any) -> Type:
    if not all(isinstance(n, int) for n in array.shape):
        raise error(TypeError, OP, f"the shapes must be numbers, got {array.shape}")
    return array.shape, canonical(array.dtype, OP)


def _with_weak_types_settled(arrays: list[Any]) -> list[Any]:
    """Python numbers that `jax.jit` made into float64 arrays must not widen float32 ones."""
    floats = [x for x in arrays if x.dtype in INEXACT]
    strong = [real_type(canonical(x.dtype)) for x in floats if not x.weak_type]
    if not strong or functools.reduce(promote, strong, float32) is not float32:
        return arrays
    narrower = {"float64": "float32", "complex128": "complex64"}
    return [
        x.astype(narrower[x.dtype.name]) if x.weak_type and x.dtype.name in narrower else x
        for x in arrays
    ]


def _varying_alike(arrays: list[Any]) -> list[Any]:
    """Inside `shard_map`, this makes JAX sum the gradient of an array that all shards share."""
    own = [varying_axes(jax.typeof(x)) for x in arrays]
    every = frozenset().union(*own)
    return [
        x if axes == every else jax.lax.pcast(x, tuple(every - axes), to="varying")
        for x, axes in zip(arrays, own)
    ]


def _seed(key: Any) -> Any:
    if key.shape:
        message = f"expected a single key, got shape {key.shape}; pass a list, or use jax.vmap"
        raise error(ValueError, OP, message)
    return jax.random.bits(key, (2,), np.uint32)


def _generator(seed: Node) -> Generator:
    high, low = [cast(reshape(narrow(seed, 0, k, 1), ()), uint64) for k in range(2)]
    generator = Generator(0)
    generator._restart(high * scalar(1 << 32, uint64) + low, scalar(0, uint64))
    return generator


def _is_tensor(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        return True
    if any(isinstance(x, Tensor) for x in trees.flatten(leaf)[0]):
        message = f"JAX cannot see the tensors in a {type(leaf).__name__}; register it as a pytree"
        raise error(TypeError, OP, message)
    return False


def _output(tensor: Tensor) -> Node:
    """Without JAX's 64-bit mode, it is narrowed as a NumPy array would be."""
    return cast(read(tensor), canonical(jax.dtypes.canonicalize_dtype(tensor.dtype)))
