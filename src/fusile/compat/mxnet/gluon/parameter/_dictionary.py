"""Parameters by name, which blocks share, save and load."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fusile.compat.mxnet import initializer
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.gluon.parameter._parameter import Constant, Parameter
from fusile.compat.mxnet.ndarray._files import unmarked


def named_arrays(filename: Any) -> dict[str, Any]:
    stored = nd.load(filename)
    if stored and not isinstance(stored, dict):
        raise ValueError(f"{filename} holds a list of arrays, and no names of parameters")
    return dict(stored)


def fill(
    params: Mapping[str, Parameter],
    stored: dict[str, Any],
    source: Any,
    ctx: Any,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Nothing changes unless all fits. A parameter with several names needs only one of them."""
    if dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', got {dtype_source!r}")
    found = {params[name]: value for name, value in stored.items() if name in params}
    absent = [name for name, param in params.items() if param not in found]
    extra = [name for name in stored if name not in params]
    if absent and not allow_missing:
        raise AssertionError(
            f"{source} lacks {_some(absent)}, and has {_some(list(stored))}; "
            "allow_missing=True would leave those as they are"
        )
    if extra and not ignore_extra:
        raise AssertionError(
            f"{source} has {_some(extra)}, which the network lacks; "
            "ignore_extra=True would skip those"
        )
    for param, value in found.items():
        param._check_loadable(value, cast_dtype)
    for param, value in found.items():
        param._load_init(value, ctx, cast_dtype, dtype_source)


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if names[4:] else "")


class ParameterDict:
    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Any] = {}

    @property
    def prefix(self) -> str:
        return self._prefix

    def __repr__(self) -> str:
        rows = "\n".join(f"  {param}" for param in self.values())
        return f"{self._prefix} (\n{rows}\n)".lstrip()

    def __getitem__(self, name: str) -> Any:
        return self._params[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, name: str) -> bool:
        return name in self._params

    def keys(self) -> Any:
        return self._params.keys()

    def values(self) -> Any:
        return self._params.values()

    def items(self) -> Any:
        return self._params.items()

    def _existing(self, name: str) -> Any:
        if name not in self and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Any:
        """The parameter of this name after the prefix. It is made unless it exists or is shared."""
        name = self._prefix + name
        if (param := self._existing(name)) is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        for key, value in kwargs.items():
            old = getattr(param, key, None)
            if key == "shape" and old and value is not None:
                sizes = (value,) if np.isscalar(value) else value
                param.shape = [n or k for n, k in zip(sizes, old)] + list(sizes[len(old) :])
            elif old is None:
                setattr(param, key, value)
            elif value is not None and not _agree(key, old, value):
                raise AssertionError(f"{name} exists with {key}={old!r}, and cannot take {value!r}")
        return param

    def get_constant(self, name: str, value: Any = None) -> Any:
        name = self._prefix + name
        if (param := self._existing(name)) is not None:
            return param
        if value is None:
            raise KeyError(f"there is no constant {name}; pass a value to make it")
        return self._params.setdefault(name, Constant(name, value))

    def update(self, other: Any) -> None:
        for name, param in other.items():
            if self._params.get(name, param) is not param:
                raise AssertionError(f"two parameters are named {name}; give one another prefix")
        self._params.update(other.items())

    def initialize(
        self, init: Any = None, ctx: Any = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        if verbose:
            init = initializer.create(init or "uniform").set_verbosity(True)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit)

    def zero_grad(self) -> None:
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Any) -> None:
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Any]:
        return list(dict.fromkeys(ctx for param in self.values() for ctx in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: Any, strip_prefix: str = "") -> None:
        if others := [x.name for x in self.values() if not x.name.startswith(strip_prefix)]:
            raise ValueError(
                f"the prefix {strip_prefix!r} is not on {_some(others)}; "
                "make children within name_scope(), or use save_parameters"
            )
        nd.save(filename, {x.name.removeprefix(strip_prefix): x._reduce() for x in self.values()})

    def load(
        self,
        filename: Any,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        options = ctx, allow_missing, ignore_extra, restore_prefix, filename
        self.load_dict(named_arrays(filename), *options, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: dict[str, Any],
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Any = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        stored = {restore_prefix + unmarked(k): x for k, x in param_dict.items()}
        options = ctx, allow_missing, ignore_extra, cast_dtype, dtype_source
        fill(self._params, stored, filename or "the dictionary", *options)


def _agree(key: str, old: Any, new: Any) -> bool:
    return bool(np.dtype(old) == np.dtype(new) if key == "dtype" else old == new)
