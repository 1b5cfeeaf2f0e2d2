"""Symbol: some outputs of a graph."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from fusile.compat._common import files, missing
from fusile.compat.mxnet import executor
from fusile.compat.mxnet._fluent import Fluent
from fusile.compat.mxnet._operators import OPERATORS, Operator
from fusile.compat.mxnet._operators.elementwise import MIRRORED, REVERSED
from fusile.compat.mxnet._operators.options import as_dtype, as_text, is_hint, is_known
from fusile.compat.mxnet.attribute import AttrScope
from fusile.compat.mxnet.base import MXNetError, NotImplementedForSymbol, numeric_types
from fusile.compat.mxnet.context import Context
from fusile.compat.mxnet.name import NameManager
from fusile.compat.mxnet.symbol import _graph, _inference, _json
from fusile.compat.mxnet.symbol._graph import Node, Output
from fusile.compat.mxnet.symbol._program import Program

_OLD_NAMES = {"plus", "minus", "mul", "div", "mod", "power", "maximum", "minimum"}
_ONLY_FOR_ARRAYS = {"asnumpy", "asscalar", "as_in_context", "backward", "detach", "shape"}


def composed(
    operator: Operator,
    hint: str,
    inputs: Sequence["Symbol"],
    named: dict[str, "Symbol"],
    options: dict[str, Any],
) -> "Symbol":
    """`options` may have a `name` and an `attr` too."""
    name = NameManager.current.get(options.pop("name", None), hint.lower())
    attrs = AttrScope.current.get(options.pop("attr", None))
    attrs = {k if is_hint(k) else f"__{k}__": x for k, x in attrs.items()}
    for key, value in options.items():
        if value is not None or (key in ("axis", "end") or operator.name == "Custom"):
            attrs[key] = as_text(value)
    node = Node(name, attrs, operator)
    node.connect([x._only() for x in inputs], {k: x._only() for k, x in named.items()})
    return Symbol(node.outputs())


class Symbol(Fluent):
    def __init__(self, heads: Sequence[Output]) -> None:
        self._heads = list(heads)

    def _only(self) -> Output:
        if len(self._heads) != 1:
            raise MXNetError(f"an input must be one output, got {self.list_outputs()}")
        return self._heads[0]

    def _nodes(self) -> list[Node]:
        return _graph.ordered(self._heads)

    def _node(self) -> Node | None:
        """The one that all the outputs belong to."""
        nodes = {node for node, _ in self._heads}
        return nodes.pop() if len(nodes) == 1 else None

    def _compiled(self) -> Program:
        return Program(self._heads)

    @staticmethod
    def _combine(name: str, lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, Symbol) and isinstance(rhs, Symbol):
            return composed(OPERATORS[f"_{name}"], f"_{name}", [lhs, rhs], {}, {})
        if not isinstance(lhs, Symbol):
            name, lhs, rhs = REVERSED.get(name) or MIRRORED.get(name, name), rhs, lhs
        if not isinstance(lhs, Symbol) or not isinstance(rhs, numeric_types):
            got = f"{type(lhs).__name__} and {type(rhs).__name__}"
            raise TypeError(f"{name} takes Symbols and numbers, got {got}")
        hint = f"_{name}scalar" if name.lstrip("r") in _OLD_NAMES else f"_{name}_scalar"
        number = int(rhs) if isinstance(rhs, bool) else rhs
        return composed(OPERATORS[f"_{name}_scalar"], hint, [lhs], {}, {"scalar": number})

    def astype(self, dtype: Any, name: str | None = None) -> "Symbol":
        return composed(OPERATORS["cast"], "cast", [self], {}, {"dtype": dtype, "name": name})

    def as_nd_ndarray(self) -> "Symbol":
        return self

    def __bool__(self) -> bool:
        raise NotImplementedForSymbol("a Symbol has no truth value; use `is None`, or sym.where")

    def __getattr__(self, name: str) -> Any:
        hint = ", which only an NDArray has" if name in _ONLY_FOR_ARRAYS else ""
        raise AttributeError(f"'Symbol' object has no attribute {name!r}{hint}")

    # Its parts

    @property
    def name(self) -> Any:
        return (node := self._node()) and node.name

    def __repr__(self) -> str:
        return f"<Symbol {self.name or 'group [{}]'.format(', '.join(x.name for x in self))}>"

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol([x]) for x in self._heads)

    def __getitem__(self, index: Any) -> "Symbol":
        if isinstance(index, str):
            if (count := (names := self.list_outputs()).count(index)) != 1:
                raise ValueError(f"{count} outputs have the name {index!r}")
            index = names.index(index)
        return Symbol(self._heads[index] if isinstance(index, slice) else [self._heads[index]])

    def list_outputs(self) -> list[str]:
        return [node.output_name(k) for node, k in self._heads]

    def list_inputs(self) -> list[str]:
        return [x.name for x in self._nodes() if x.operator is None]

    def list_arguments(self) -> list[str]:
        return [x.name for x in _graph.variables(self._nodes())[0]]

    def list_auxiliary_states(self) -> list[str]:
        return [x.name for x in _graph.variables(self._nodes())[1]]

    def get_internals(self) -> "Symbol":
        return Symbol([x for node in self._nodes() for x in node.outputs()])

    def get_children(self) -> "Symbol | None":
        inputs = [x for node in dict.fromkeys(node for node, _ in self._heads) for x in node.inputs]
        return Symbol(inputs) if inputs else None

    def attr(self, key: str) -> str | None:
        attrs = node.attrs if (node := self._node()) else {}
        return attrs.get(key, attrs.get(f"__{key}__"))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        missing.options("mxnet.sym.Symbol.list_attr", recursive=(recursive, False))
        return dict(node.attrs) if (node := self._node()) else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: dict(node.attrs) for node in self._nodes() if node.attrs}

    def _set_attr(self, **kwargs: str) -> None:
        self._heads[0][0].attrs.update({_graph.hint_key(k): x for k, x in kwargs.items()})

    def debug_str(self) -> str:
        return "\n".join(
            f"{x.name} = {x.operator.name}({', '.join(y.name for y, _ in x.inputs)}) {x.attrs}"
            for x in self._nodes()
            if x.operator
        )

    # Copies

    def __call__(self, *args: "Symbol", name: str | None = None, **kwargs: "Symbol") -> "Symbol":
        """A copy, in which these symbols stand for its variables."""
        free = [x for x in self._nodes() if x.operator is None]
        if len(args) > len(free) or kwargs.keys() - {x.name for x in free}:
            raise MXNetError(f"the symbol has the inputs {self.list_inputs()}, got {list(kwargs)}")
        given = dict(zip(free, args)) | {x: kwargs[x.name] for x in free if x.name in kwargs}
        copy = Symbol(_graph.substituted(self._heads, {x: y._only() for x, y in given.items()}))
        if name and (node := copy._node()) and node.operator:
            node.name = name
        return copy

    def __copy__(self) -> "Symbol":
        return self()

    def __deepcopy__(self, memo: Any) -> "Symbol":
        return self()

    def __getstate__(self) -> dict[str, str]:
        return {"handle": self.tojson()}

    def __setstate__(self, state: dict[str, str]) -> None:
        self._heads = _json.read(state["handle"], "the pickle")

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return _json.written(self._heads)

    def save(self, fname: Any, remove_amp_cast: bool = True) -> None:
        files.write(fname, [self.tojson().encode()])

    # Shapes and dtypes: each gives those of the arguments, the outputs and the auxiliary states

    def _inferred(self, infer: Any, args: Any, kwargs: Any, read: Any) -> list[list[Any]]:
        nodes = self._nodes()
        arguments, states = _graph.variables(nodes)
        given = dict(zip(arguments, args))
        given |= {x: kwargs[x.name] for x in arguments + states if x.name in kwargs}
        known = infer(nodes, {node: read(x) for node, x in given.items() if x is not None})
        groups = [(x, 0) for x in arguments], self._heads, [(x, 0) for x in states]
        return [list(map(known.get, group)) for group in groups]

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Any:
        found = self._inferred(_inference.shapes_of, args, kwargs, tuple)
        return tuple([shape or () for shape in group] for group in found)

    def infer_shape(self, *args: Any, **kwargs: Any) -> Any:
        found = self.infer_shape_partial(*args, **kwargs)
        if all(is_known(shape) for group in found for shape in group):
            return found
        unknown = [x for x, s in zip(self.list_arguments(), found[0]) if not is_known(s)]
        warnings.warn(f"the shapes of {unknown[:10]} cannot be inferred", stacklevel=2)
        return None, None, None

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Any:
        found = self._inferred(_inference.dtypes_of, args, kwargs, as_dtype)
        return tuple([None if x is None else x.type for x in group] for group in found)

    def infer_type(self, *args: Any, **kwargs: Any) -> Any:
        found = self.infer_type_partial(*args, **kwargs)
        return (None, None, None) if any(None in group for group in found) else found

    # Running

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Any = None,
    ) -> executor.Executor:
        return executor.Executor(self, ctx, args, args_grad, grad_req, aux_states)

    simple_bind = executor.simple_bind

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> Any:
        return self.bind(ctx or Context.current, kwargs).forward()
