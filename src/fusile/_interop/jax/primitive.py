"""The JAX primitive that calls a `Function`. Each of its rules gives calls of other functions."""

import functools
import operator
from collections.abc import Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from fusile._backends.memory import Buffer
from fusile._base.devices import DeviceError
from fusile._base.dtypes import DType
from fusile._base.errors import error
from fusile._graph.node import Shape
from fusile._interop.jax import ffi
from fusile._interop.jax.derivatives import linearised, transposed
from fusile._interop.jax.executable import Executable
from fusile._interop.jax.function import OP, Function, Type

CALL = Primitive("fusile")
CALL.multiple_results = True


def bind(function: Function, arrays: Sequence[Any]) -> list[Any]:
    """Kernels trust their operands' types, so those are checked here."""
    given = [(x.shape, x.dtype) for x in map(jax.typeof, arrays)]
    if given != (wanted := [_as_jax_has_it(*x) for x in function.inputs]):
        raise error(TypeError, OP, f"the function was traced for {wanted}, and is given {given}")
    return CALL.bind(*arrays, function=function)


def _as_jax_has_it(shape: Shape, dtype: DType) -> Type:
    """Without JAX's 64-bit mode, a residual of such a dtype crosses as words."""
    if jax.dtypes.canonicalize_dtype(dtype) == dtype:
        return shape, dtype
    return (*shape, dtype.itemsize // 4), np.dtype(np.uint32)


def _result_types(*avals: Any, function: Function) -> list[Any]:
    """Inside `shard_map`, the results vary over the axes that the inputs do."""
    types = [_as_jax_has_it(*x) for x in function.outputs]
    like = next((x for x in avals if varying_axes(x)), None)
    if like is None:
        return [jax.core.ShapedArray(*x) for x in types]
    whole = like.sharding.update(spec=jax.P())
    return [like.update(shape, dtype, False, sharding=whole) for shape, dtype in types]


def varying_axes(aval: Any) -> frozenset[Any]:
    return aval.manual_axis_type.varying


def _off_the_cpu(platform: str) -> Exception:
    message = (
        f"it runs on the CPU, and the arrays are on {platform!r}; move them with "
        'jax.device_put(x, jax.devices("cpu")[0])'
    )
    return error(DeviceError, OP, message)


def _run_now(*arrays: Any, function: Function) -> list[Any]:
    """Outside `jax.jit` XLA has nothing to add, so nothing is compiled by it."""
    place = _place_beside([x for x in arrays if isinstance(x, jax.Array)])
    executable = Executable(function)
    inputs = [
        np.asarray(arrays[k], _as_jax_has_it(*function.inputs[k])[1], "C") for k in executable.reads
    ]
    outputs = [_empty(*_as_jax_has_it(*x)) for x in function.outputs]
    executable(*[[x.ctypes.data for x in some] for some in (inputs, outputs)])
    return jax.device_put(outputs, place, may_alias=True)


def _place_beside(arrays: list[Any]) -> Any:
    """Where the results go: whole, on the devices that the inputs are committed to, if any."""
    place = None
    for x in arrays:
        if (device := next(iter(x.devices()))).platform != "cpu":
            raise _off_the_cpu(device.platform)
        if x.committed:
            is_named = isinstance(x.sharding, jax.NamedSharding)
            place = x.sharding.update(spec=jax.P()) if is_named else device
    return place


def _empty(shape: Shape, dtype: DType) -> Any:
    """An array that is aligned as JAX needs, to take it over without a copy."""
    return Buffer(dtype.itemsize * int(np.prod(shape))).array(shape, dtype, writable=True)


def _lower(context: Any, *operands: Any, function: Function) -> Any:
    return ffi.lowered(context, Executable(function), operands)


def _refuse_to_lower(context: Any, *operands: Any, function: Function) -> Any:
    raise _off_the_cpu(next(x for x in context.module_context.platforms if x != "cpu"))


def _jvp(primals: Any, tangents: Any, *, function: Function) -> tuple[list[Any], list[Any]]:
    varying = [k for k, t in enumerate(tangents) if not _is_zero(t)]
    forward, sources, targets, kept, pushforward = linearised(function, varying)
    results = bind(forward, primals)
    outputs, saved = results[: len(function.outputs)], [results[k] for k in kept]
    tangents = [tangents[k] for k in sources]
    if pushforward is not None:
        found = bind(pushforward, [*primals, *saved, *tangents])
    else:
        found = [_change_in(outputs[k], saved, tangents) for k in targets]
    changes = dict(zip(targets, found))
    zeros = [ad.Zero(jax.typeof(y).to_tangent_aval()) for y in outputs]
    return outputs, [changes.get(k, zero) for k, zero in enumerate(zeros)]


def _is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero or jax.typeof(tangent).dtype == jax.dtypes.float0


def _change_in(loss: Any, gradients: list[Any], tangents: list[Any]) -> Any:
    terms = []
    for g, t in zip(gradients, tangents):
        with jax.numpy_dtype_promotion("standard"):
            dtype = jnp.promote_types(g.dtype, loss.dtype)
        terms.append(jnp.sum(g.astype(dtype) * jnp.asarray(t, dtype)).real.astype(loss.dtype))
    return functools.reduce(operator.add, terms).reshape(loss.shape)


def _transpose(cotangents: Any, *arrays: Any, function: Function) -> list[Any]:
    is_unknown = list(map(ad.is_undefined_primal, arrays))
    if any(is_unknown[: len(arrays) - function.linear]):
        message = "JAX cannot transpose a function that is not known to be linear; use jax.vjp"
        raise error(NotImplementedError, OP, message)
    if not any(is_seeded := [not _is_zero(g) for g in cotangents]):
        return [None] * len(arrays)
    pullback, used = transposed(function, is_unknown, is_seeded).pruned([True] * sum(is_unknown))
    given = [x for x in arrays if not ad.is_undefined_primal(x)] + [
        *compress(cotangents, is_seeded)
    ]
    found = iter(bind(pullback, [*compress(given, used)]))
    return [next(found) if unknown else None for unknown in is_unknown]


def _batch(arrays: Any, axes: Any, *, function: Function) -> tuple[list[Any], list[int | None]]:
    arrays = [x if a is None else jnp.moveaxis(x, a, 0) for x, a in zip(arrays, axes)]
    is_mapped = [a is not None for a in axes]
    batched, has_axis = function.batched(is_mapped, len(arrays[is_mapped.index(True)]))
    return bind(batched, arrays), [0 if x else None for x in has_axis]


def _prune(wanted: list[bool], *others: Any) -> tuple[list[bool], Any]:
    """Spares the work for outputs that nothing reads, as for the value under `jax.grad`."""
    equation = others[-1]  # JAX's versions differ in what comes before it
    if not any(wanted):
        return [False] * len(equation.invars), None
    function, used = equation.params["function"].pruned(wanted)
    inputs, outputs = [*compress(equation.invars, used)], [*compress(equation.outvars, wanted)]
    return used, equation.replace(invars=inputs, outvars=outputs, params={"function": function})


CALL.def_abstract_eval(_result_types)
CALL.def_impl(_run_now)
mlir.register_lowering(CALL, _refuse_to_lower)
mlir.register_lowering(CALL, _lower, platform="cpu")
ad.primitive_jvps[CALL] = _jvp
ad.primitive_transposes[CALL] = _transpose
batching.primitive_batchers[CALL] = _batch
partial_eval.dce_rules[CALL] = _prune
