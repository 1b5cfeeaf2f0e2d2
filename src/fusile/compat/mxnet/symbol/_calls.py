"""How variables, operators and files become symbols."""

from collections.abc import Iterable
from typing import Any

from fusile.compat._common import files
from fusile.compat.mxnet._namespaces import sorted_arguments
from fusile.compat.mxnet._operators import Operator
from fusile.compat.mxnet._operators.options import DTYPES, as_dtype, as_text
from fusile.compat.mxnet.attribute import AttrScope
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.symbol import _json
from fusile.compat.mxnet.symbol._graph import Node
from fusile.compat.mxnet.symbol._symbol import Symbol, composed

__all__ = ["Group", "Variable", "load", "load_json", "var"]


def invoke(operator: Operator, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Symbol:
    kwargs.pop("out", None)
    kwargs.pop("inplace", None)
    inputs, named = sorted_arguments(operator, Symbol, args, kwargs)
    if "ctx" in operator.readers:  # a graph runs where it is bound
        kwargs.pop("ctx", None)
    return composed(operator, name, inputs, named, kwargs)


def var(
    name: str,
    attr: dict[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """Sparse storage would change no value, so `stype` has no effect."""
    if not isinstance(name, str):
        raise TypeError(f"a variable's name must be a string, got {name!r}")
    if strays := [key for key in kwargs if not key.startswith("__")]:
        raise ValueError(f"further attributes must have names like __this__, got {strays}")
    hints = {
        "__shape__": shape,
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else DTYPES.index(as_dtype(dtype)),
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        **kwargs,
    }
    attrs = AttrScope.current.get(attr) | {k: as_text(x) for k, x in hints.items() if x is not None}
    return Symbol(Node(name, attrs).outputs())


Variable = var


def Group(symbols: Iterable[Symbol]) -> Symbol:
    symbols = list(symbols)
    if not symbols or not all(isinstance(x, Symbol) for x in symbols):
        raise TypeError("Group takes a list of symbols")
    return Symbol([head for x in symbols for head in x._heads])


def load_json(json_str: str) -> Symbol:
    return Symbol(_json.read(json_str, "the text"))


def load(fname: Any) -> Symbol:
    source = repr(files.name_of(fname))
    try:
        with open(files.located(fname), "rb") as file:
            return Symbol(_json.read(file.read(), source))
    except OSError as cause:
        raise MXNetError(f"cannot read {source}: {cause.strerror}") from cause
