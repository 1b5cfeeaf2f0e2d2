"""First values for parameters."""

import json
import logging
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._registry import Registry
from fusile.compat.mxnet.ndarray._files import unmarked

# The method that fills a parameter whose name has this pattern.
_RULES = {
    "(weight|parameters)$": "_init_weight",
    "bias$": "_init_bias",
    "gamma$": "_init_gamma",
    "beta$": "_init_beta",
    "(_mean|moving_inv_var|moving_avg|min)$": "_init_zero",
    "(_var|max)$": "_init_one",
}
# These come first for a name that is a plain string, as all were before `InitDesc`.
_OLDER_RULES = {
    "^upsampling": "_init_bilinear",
    "^stn_loc.*weight$": "_init_zero",
    "^stn_loc.*bias$": "_init_loc_bias",
}


class InitDesc(str):
    """A parameter's name, with the attributes of its variable."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: Any = None, global_init: Any = None) -> "InitDesc":
        self = super().__new__(cls, name)
        self.attrs, self.global_init = attrs or {}, global_init
        return self


class Initializer:
    """A subclass defines `_init_weight(name, array)`, and writes into the array."""

    _report: Callable[[Any], str] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        vars(self).update(kwargs)

    def set_verbosity(self, verbose: bool = False, print_func: Any = None) -> "Initializer":
        self._report = (print_func or _root_mean_square) if verbose else None
        return self

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is type(self) and self.dumps() == other.dumps())

    def __hash__(self) -> int:
        return hash(type(self))

    def dumps(self) -> str:
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=_as_list)

    def __call__(self, desc: str, arr: Any) -> None:
        """The parameter's own initializer wins. Without one, its name decides."""
        rules = _RULES if isinstance(desc, InitDesc) else _OLDER_RULES | _RULES
        desc = desc if isinstance(desc, InitDesc) else InitDesc(desc)
        desc.global_init = desc.global_init or self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
        else:
            methods = (method for pattern, method in rules.items() if re.search(pattern, desc))
            getattr(self, next(methods, "_init_default"))(desc, arr)
        if self._report:
            logging.info("Initialized %s: %s", desc, self._report(arr))

    def _init_weight(self, name: Any, arr: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight")

    def _init_zero(self, name: Any, arr: Any) -> None:
        arr[:] = 0

    def _init_one(self, name: Any, arr: Any) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: Any, arr: Any) -> None:
        Bilinear()._init_weight(name, arr)

    def _init_loc_bias(self, name: Any, arr: Any) -> None:
        arr[:] = np.eye(2, 3).ravel()  # the affine map that changes nothing

    def _init_default(self, name: Any, arr: Any) -> None:
        raise ValueError(
            f"the name {name!r} does not say how to initialize it: end it in weight, bias, gamma "
            "or beta, or give its variable an initializer with init="
        )


def _root_mean_square(x: Any) -> str:
    return str(np.sqrt(np.mean(np.square(x.asnumpy()))))


def _as_list(x: Any) -> Any:
    return np.asarray(x).tolist()


_registry = Registry(Initializer, "initializer")
register, alias, create = _registry.register, _registry.alias, _registry.create


@alias("zeros")
class Zero(Initializer):
    _init_weight = Initializer._init_zero


@alias("ones")
class One(Initializer):
    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    value: Any

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)

    def _init_weight(self, name: Any, arr: Any) -> None:
        arr[:] = self.value


@register
class Uniform(Initializer):
    scale: float

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)

    def _init_weight(self, name: Any, arr: Any) -> None:
        arr[:] = nd.random.uniform(-self.scale, self.scale, arr.shape, dtype=arr.dtype)


@register
class Normal(Initializer):
    sigma: float

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)

    def _init_weight(self, name: Any, arr: Any) -> None:
        arr[:] = nd.random.normal(0, self.sigma, arr.shape, dtype=arr.dtype)


@register
class Orthogonal(Initializer):
    scale: float
    rand_type: str

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        _choose("rand_type", rand_type, "uniform", "normal")
        super().__init__(scale=scale, rand_type=rand_type)

    def _init_weight(self, name: Any, arr: Any) -> None:
        noise = nd.zeros((arr.shape[0], math.prod(arr.shape[1:])))
        (Uniform if self.rand_type == "uniform" else Normal)(1)._init_weight(name, noise)
        left, _, right = np.linalg.svd(noise.asnumpy(), full_matrices=False)
        arr[:] = self.scale * (left @ right).reshape(arr.shape)


@register
class Xavier(Initializer):
    rnd_type: str
    factor_type: str
    magnitude: float

    def __init__(
        self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3
    ) -> None:
        _choose("rnd_type", rnd_type, "uniform", "gaussian")
        _choose("factor_type", factor_type, "avg", "in", "out")
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)

    def _init_weight(self, name: Any, arr: Any) -> None:
        if arr.ndim < 2:
            raise ValueError(f"Xavier needs two axes or more, and {name} has shape {arr.shape}")
        outputs, inputs, *window = arr.shape
        units = {"in": inputs, "out": outputs, "avg": (inputs + outputs) / 2}[self.factor_type]
        spread = math.sqrt(self.magnitude / (units * math.prod(window)))
        (Uniform if self.rnd_type == "uniform" else Normal)(spread)._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """A tent over the last two axes, with which a deconvolution interpolates."""

    def _init_weight(self, name: Any, arr: Any) -> None:
        reach = math.ceil(arr.shape[3] / 2)
        peak = reach - 0.5 - reach % 2 / 2
        down, across = (1 - abs(np.arange(n) - peak) / reach for n in arr.shape[2:])
        arr[:] = np.broadcast_to(np.outer(down, across), arr.shape)


@register
class LSTMBias(Initializer):
    """Zero, except for the second of the four gates."""

    forget_bias: float

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)

    def _init_weight(self, name: Any, arr: Any) -> None:
        arr[:] = np.repeat([0, self.forget_bias, 0, 0], arr.shape[0] // 4)


class Load:
    """Takes values from a file or a dict, and leaves other names to `default_init`."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = param if isinstance(param, dict) else nd.load(param)
        self.param = {unmarked(name): x for name, x in arrays.items()}
        self.default_init = default_init

    def __call__(self, name: str, arr: Any) -> None:
        if name in self.param:
            if (shape := self.param[name].shape) != arr.shape:
                raise ValueError(f"{name} has shape {arr.shape}, and its stored value {shape}")
            arr[:] = self.param[name]
        elif self.default_init is None:
            raise ValueError(f"{name} has no stored value, and there is no default_init")
        else:
            self.default_init(name, arr)


class Mixed:
    """The first pattern that matches a name chooses its initializer."""

    def __init__(self, patterns: list[str], initializers: list[Any]) -> None:
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: Any) -> None:
        for pattern, initializer in self.map:
            if pattern.match(name):
                return initializer(name, arr)
        raise ValueError(f"no pattern matches {name!r}; a last one of '.*' would match any name")


def _choose(option: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{option} must be one of {choices}, got {value!r}")
