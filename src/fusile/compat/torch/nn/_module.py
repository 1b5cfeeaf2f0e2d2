"""The base class of layers and models. Programs and old pickles rely on its three dictionaries."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from fusile.compat.torch._ops.table import fitted
from fusile.compat.torch._values import Parameter, Tensor, Value
from fusile.compat.torch.autograd.gradcheck import zero_gradients
from fusile.compat.torch.nn import _hooks

_MEMBERS = ("_parameters", "_buffers", "_modules")
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_hooks")


class Module:
    """A layer or a model. A subclass sets attributes in `__init__` and defines `forward`."""

    dump_patches = False

    def __init__(self) -> None:
        self.__setstate__({})

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        own = vars(self)
        own.update({name: OrderedDict() for name in _MEMBERS + _HOOKS}, **state)
        own.pop("_backend", None)  # an old file's, which would hide a layer's
        own.setdefault("training", True)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_hooks or self._backward_hooks:
            return _hooks.call(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        return _hooks.RemovableHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        return _hooks.RemovableHandle(self._forward_hooks, hook)

    def register_backward_hook(self, hook: Callable[..., Any]) -> _hooks.RemovableHandle:
        return _hooks.RemovableHandle(self._backward_hooks, hook)

    # Attributes

    def _table_with(self, name: str) -> str | None:
        own = vars(self)
        for table in _MEMBERS:
            if name in own.get(table, ()):
                return table
        return None

    def __getattr__(self, name: str) -> Any:
        if (table := self._table_with(name)) is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return vars(self)[table][name]

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_with(name)
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Module) and table != "_parameters":
            table = "_modules"
        if table is None:
            object.__setattr__(self, name, value)
        else:
            self._register(table, name, value)

    def __delattr__(self, name: str) -> None:
        if (table := self._table_with(name)) is None:
            object.__delattr__(self, name)
        else:
            del vars(self)[table][name]

    def _register(self, key: str, name: str, value: Any) -> None:
        if key not in vars(self):
            raise AttributeError(f"cannot set {name!r} before Module.__init__() is called")
        kind = {"_parameters": Parameter, "_modules": Module}.get(key)
        if value is not None and not isinstance(value, kind or Value):
            wanted = (kind or Tensor).__name__
            raise TypeError(f"{name!r} must be a {wanted} or None, got {type(value).__name__}")
        for table in (vars(self), *[vars(self)[other] for other in _MEMBERS if other != key]):
            table.pop(name, None)
        vars(self)[key][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Any) -> None:
        self._register("_buffers", name, tensor)

    def add_module(self, name: str, module: Module | None) -> None:
        if name not in self._modules and hasattr(self, name):
            raise KeyError(f"the attribute {name!r} already exists")
        self._register("_modules", name, module)

    # Members

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items(), set())

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(self, memo: Any = None, prefix: str = "") -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self not in memo:
            memo.add(self)
            yield prefix, self
            for name, child in self.named_children():
                yield from child.named_modules(memo, _joined(prefix, name))

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(self, memo: Any = None, prefix: str = "") -> Iterator[tuple[str, Any]]:
        memo = set() if memo is None else memo
        for name, parameter in _distinct(self._parameters.items(), memo):
            yield _joined(prefix, name), parameter
        for name, child in self.named_children():
            yield from child.named_parameters(memo, _joined(prefix, name))

    def parameters(self) -> Iterator[Any]:
        return (parameter for _, parameter in self.named_parameters())

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Saving and loading

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> Any:
        """The parameters' data and the buffers, which see later updates."""
        state = OrderedDict() if destination is None else destination
        for name, x in self._parameters.items():
            if x is not None:
                state[prefix + name] = x if keep_vars else x.data
        state.update({prefix + name: x for name, x in self._buffers.items() if x is not None})
        options = {"keep_vars": True} if keep_vars else {}  # an override may be older than it
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(state, f"{prefix}{name}.", **options)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """If anything does not fit, nothing changes."""
        own = self.state_dict()
        unexpected = [name for name in state_dict if name not in own]
        missing = [name for name in own if name not in state_dict]
        if strict and (unexpected or missing):
            raise KeyError(
                f"state_dict has unexpected keys {unexpected} and missing keys {missing}"
            )
        copies = []
        for name in [name for name in own if name in state_dict]:
            target, value = own[name]._t.detach(), state_dict[name]
            if not isinstance(value, Value):
                raise TypeError(f"{name!r} must be a tensor, got {type(value).__name__}")
            if value._t.size != target.size:
                raise RuntimeError(f"{name!r} has size {value._t.shape}, not {target.shape}")
            copies.append((target, fitted(target, value._t.detach(), in_place=True)))
        for target, value in copies:
            target.copy_(value)

    # Changes to the whole module

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        zero_gradients(self.parameters())

    def _apply(self, fn: Callable[[Any], Any]) -> Self:
        for child in self.children():
            child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                parameter.data = fn(parameter.data)
        self._buffers.update({k: fn(x) for k, x in self._buffers.items() if x is not None})
        return self

    def cuda(self, device: int | None = None, device_id: int | None = None) -> Self:
        return self._apply(lambda x: x.cuda(device, device_id=device_id))

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def type(self, dst_type: Any) -> Self:
        return self._apply(lambda x: x.type(dst_type))

    def float(self) -> Self:
        return self._apply(lambda x: x.float())

    def double(self) -> Self:
        return self._apply(lambda x: x.double())

    def half(self) -> Self:
        return self._apply(lambda x: x.half())

    def share_memory(self) -> Self:
        return self._apply(lambda x: x.share_memory_())

    def _describe(self) -> str:
        return ""

    def __repr__(self) -> str:
        lines = "".join(f"({name}): {child!r}\n" for name, child in self._modules.items())
        inside = "\n" + textwrap.indent(lines, "  ") if lines else self._describe()
        return f"{type(self).__name__}({inside})"


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterable[tuple[str, Any]], memo: set[Any]) -> Iterator[tuple[str, Any]]:
    for name, member in named:
        if member is not None and member not in memo:
            memo.add(member)
            yield name, member
