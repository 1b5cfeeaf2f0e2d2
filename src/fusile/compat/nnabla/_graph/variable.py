"""`Variable`: a place in a graph, with an array for its value and one for its gradient."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import missing
from fusile.compat.nnabla._graph.array import NdArray, holding
from fusile.compat.nnabla._graph.calls import Error, Shape, by_type
from fusile.compat.nnabla._graph.operators import Operators
from fusile.compat.nnabla._graph.plan import Plan, behind

if TYPE_CHECKING:
    from fusile.compat.nnabla._graph.building import Function


class Cell:
    """What unlinked variables share."""

    __slots__ = ("data", "grad")

    def __init__(self, data: NdArray) -> None:
        self.data, self.grad = data, NdArray(data.shape)


class Variable(Operators):
    _parent: Function | None = None
    _position = 0  # among the parent's outputs
    _need_grad: bool | None = None  # None follows the parent
    _persistent = _is_planned = False
    _plan: Plan | None = None  # of the last forward pass that had it as a root
    name, info, recompute = "", None, False

    def __init__(self, shape: Any = (), need_grad: bool | None = None, info: Any = None) -> None:
        self._cell = Cell(NdArray(shape))
        self._users: list[weakref.ref[Function]] = []
        self._need_grad, self.info = None if need_grad is None else bool(need_grad), info

    @staticmethod
    def from_numpy_array(data: Any, grad: Any = None, need_grad: bool | None = None) -> Variable:
        x = showing(NdArray.from_numpy_array(data), need_grad)
        if grad is not None:
            x.g = grad
        return x

    # Values

    @property
    def shape(self) -> Shape:
        return self._cell.data._shape

    @property
    def data(self) -> NdArray:
        return self._cell.data

    @data.setter
    def data(self, array: NdArray) -> None:
        old, self._cell.data = self._cell.data, self._fitting(array)
        if array is not old and (old._is_result or array._is_result):
            Plan.version += 1

    @property
    def grad(self) -> NdArray:
        return self._cell.grad

    @grad.setter
    def grad(self, array: NdArray) -> None:
        old, self._cell.grad = self._cell.grad, self._fitting(array)
        if array is not old and self._cell.data._is_result:
            Plan.version += 1

    def _fitting(self, array: NdArray) -> NdArray:
        if not isinstance(array, NdArray):
            raise TypeError(f"expected an NdArray, got {type(array).__name__}; use d or g")
        if array.shape != self.shape:
            raise Error(f"an array of shape {array.shape} does not fit a variable of {self.shape}")
        return array

    @property
    def d(self) -> Any:
        return self._cell.data.data

    @d.setter
    def d(self, value: Any) -> None:
        self._cell.data.data = value

    @property
    def g(self) -> Any:
        return self._cell.grad.data

    @g.setter
    def g(self, value: Any) -> None:
        self._cell.grad.data = value

    def _as_array(self) -> NdArray:
        return self.data

    def _as_key(self) -> Any:
        key = self.data._as_key()
        return self if key is self.data else key

    def reset_shape(self, shape: Any, force: bool = False) -> None:
        new, cell = NdArray(shape), self._cell
        if new.size != self.size and not force:
            raise Error(f"the shape {new.shape} has another size than {self.shape}; pass force")
        if new.shape != self.shape:
            cell.data = new.copy_from(cell.data) if new.size == self.size else new
            cell.grad = NdArray(shape)
            self._alter()

    def reshape(self, shape: Any, unlink: bool = False) -> Variable:
        return by_type["Reshape"](self.get_unlinked_variable() if unlink else self, shape)

    # Flags

    @property
    def need_grad(self) -> bool:
        if self._need_grad is not None:
            return self._need_grad
        return self._parent is not None and self._parent.need_grad

    @need_grad.setter
    def need_grad(self, value: Any) -> None:
        if bool(value) is not self._need_grad:
            self._need_grad = bool(value)
            self._alter()

    @property
    def persistent(self) -> bool:
        """Any value can be read. This only says that it will be."""
        return self._persistent

    @persistent.setter
    def persistent(self, value: Any) -> None:
        self._persistent = self.data._is_watched = bool(value)

    def apply(self, **kwargs: Any) -> Variable:
        for name, value in kwargs.items():
            setattr(self, name, value)
        return self

    # The graph

    def _alter(self) -> None:
        Plan.version += self._is_planned

    @property
    def parent(self) -> Function | None:
        return self._parent

    @property
    def rank(self) -> int:
        return 0 if self._parent is None else self._parent.rank

    @property
    def function_references(self) -> list[Function]:
        return list(dict.fromkeys(f for user in self._users if (f := user()) is not None))

    def get_number_of_references(self) -> int:
        return len(self.function_references)

    def get_unlinked_variable(self, need_grad: bool | None = None) -> Variable:
        """It shares the value and the gradient, and has no parent."""
        x = object.__new__(Variable)
        x._cell, x._users = self._cell, []
        x._need_grad = self.need_grad if need_grad is None else bool(need_grad)
        return x

    unlinked = get_unlinked_variable

    def rewire_on(self, var: Variable) -> None:
        """Stand for `var` from now on, for all that was built on this variable."""
        self._fitting(var.data)
        self._cell, self._need_grad = var._cell, var._need_grad
        self._parent, self._position = var._parent, var._position
        if self._parent is not None:
            self._parent.made[self._position] = weakref.ref(self)
        self._alter()

    def clear_all_graph_links(self) -> None:
        """Every result behind it becomes a leaf too, as truncated backpropagation needs."""
        for y in [self, *[y for function in behind([self]) for y in function.outputs]]:
            y._need_grad, y._parent, y._plan = y.need_grad, None, None
            y._alter()

    def no_grad(self) -> Variable:
        """Gradients still reach its inputs, but not its parameters."""
        from fusile.compat.nnabla.parameter import frozen  # which is built on variables

        return frozen(self)

    def visit(self, f: Callable[[Function], Any]) -> None:
        for function in behind([self]):
            f(function)

    def visit_check(self, f: Callable[[Function], Any]) -> bool:
        return any(map(f, behind([self])))

    def __setitem__(self, key: Any, value: Any) -> None:
        """What was built on this variable earlier keeps the old elements."""
        where = self._coordinates(key if isinstance(key, tuple) else (key,))
        value = as_variable(value)
        old, self._users = copy.copy(self), []
        for function in old.function_references:
            function.inputs = [old if x is self else x for x in function.inputs]
        shape = where.shape[1:] + self.shape[where.shape[0] :]
        value = old if value is self else value
        value = value.reshape((1,) * (len(shape) - value.ndim) + value.shape)
        spread = by_type["Broadcast"](value, shape)
        self.rewire_on(by_type["ScatterNd"](spread, where, self.shape, old))

    # Running

    def forward(
        self,
        clear_buffer: bool = False,
        clear_no_need_grad: bool = False,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> None:
        forward_all([self], clear_buffer, clear_no_need_grad, function_pre_hook, function_post_hook)

    def backward(
        self,
        grad: Any = 1,
        clear_buffer: bool = False,
        communicator_callbacks: Any = None,
        function_pre_hook: Any = None,
        function_post_hook: Any = None,
    ) -> None:
        """Add to the leaves' gradients. `grad` is a number, an array, or None for `self.grad`."""
        if function_pre_hook or function_post_hook:
            missing.feature("nnabla.Variable.backward with function hooks")
        if self._parent is None:
            return
        plan, run = self._plan, self._parent.last
        if plan is None or not plan.is_current or not plan.has_made(run):
            plan = Plan([self], as_it_ran=True)
            run = plan.start()
        roots, seeds = zip(*self._seeded(grad))
        plan.backward(run, roots, seeds)  # type: ignore[arg-type]

    def _seeded(self, grad: Any) -> list[tuple[Variable, Any]]:
        """The roots of a backward pass, each with its own gradient."""
        if self._parent is not None and self._parent.name == "Sink":
            grad = 1 if self._parent.arguments["one_input_grad"] else None
            inputs = [x for x in self._parent.inputs if x.need_grad]
            return [pair for x in inputs for pair in x._seeded(grad)] or [(self, 1.0)]
        if np.isscalar(grad):
            return [(self, float(grad))]  # type: ignore[arg-type]
        if grad is not None and not isinstance(grad, NdArray):
            given, grad = grad, NdArray(self.shape)
            grad.data = given
        return [(self, self._fitting(self.grad if grad is None else grad)._read())]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variable) and self._cell is other._cell

    def __hash__(self) -> int:
        return id(self._cell)

    def __copy__(self) -> Variable:
        twin = object.__new__(Variable)
        vars(twin).update(vars(self), _plan=None)
        return twin

    def __reduce__(self) -> Any:
        return showing, (self.data, self.need_grad)

    def __repr__(self) -> str:
        return f"<Variable({self.shape}, need_grad={self.need_grad}) at {id(self):#x}>"


def showing(array: NdArray, need_grad: bool | None = None) -> Variable:
    """A leaf whose value is this very array."""
    x = object.__new__(Variable)
    x._cell, x._users = Cell(array), []
    x._need_grad = None if need_grad is None else bool(need_grad)
    return x


def as_variable(x: Any) -> Variable:
    if isinstance(x, Variable):
        return x
    return showing(x if isinstance(x, NdArray) else NdArray.from_numpy_array(x))


def forward_all(
    variables: Sequence[Variable],
    clear_buffer: bool = False,
    clear_no_need_grad: bool = False,
    function_pre_hook: Any = None,
    function_post_hook: Any = None,
) -> None:
    """Run all that is behind these variables, once. No buffers are kept that could be cleared."""
    roots = list(variables)
    if function_pre_hook or function_post_hook:
        for function in behind(roots):
            for act in filter(None, [function_pre_hook, type(function).run, function_post_hook]):
                act(function)
        return
    key = tuple(map(id, roots))
    plans = (x._plan for x in roots if x._plan is not None)
    plan = next((x for x in plans if x.key == key and x.is_current), None) or Plan(roots)
    for root in roots:
        root._plan = plan
    plan.forward()


def _value(x: Variable) -> Tensor:
    """A graph that has never run is computed on the side, as `fs.export_onnx` needs."""
    if x._parent is None or x._parent.last is not None:
        return x.data._read()
    plan = Plan([x])
    return plan.start().value(plan.slot_of(x))


fs.register_pytree_node(
    Variable,
    lambda x: ([_value(x)], None),
    lambda _, parts: showing(holding(fs.stop_gradient(parts[0]))),
)
