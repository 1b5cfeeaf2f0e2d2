"""Layers as objects, each with a parameter scope of its own."""

import functools
import inspect
import re
from collections import OrderedDict
from typing import Any

from fusile.compat.nnabla import parameter
from fusile.compat.nnabla._graph.variable import Variable


def _in_own_scope(method: Any) -> Any:
    @functools.wraps(method)
    def scoped(self: "Module", *args: Any, **kwargs: Any) -> Any:
        with parameter.parameter_scope("", self.parameter_scope):
            return method(self, *args, **kwargs)

    return scoped


class Module:
    """Define `call`. A subclass's methods run in the module's scope, and need no `super()`."""

    parameter_scope: dict[str, Any]
    submodules: dict[str, "Module"]
    parent: "Module | None" = None
    training = True

    def __init_subclass__(cls) -> None:
        for name, method in list(vars(cls).items()):
            if inspect.isfunction(method):
                setattr(cls, name, _in_own_scope(method))

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        vars(self).update(parameter_scope=OrderedDict(), submodules=OrderedDict())
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module):
            self.submodules[name] = value
            vars(value).update(parent=self, _name=name)
        else:
            self.submodules.pop(name, None)
        vars(self)[name] = value
        for child in self.submodules.values() if name == "training" else ():
            child.training = value

    @property
    def name(self) -> str:
        words = re.sub("(?<=.)([A-Z])", r"_\1", type(self).__name__).lower()
        return vars(self).get("_name", words)

    def is_root(self) -> bool:
        return self.parent is None

    def get_path_name(self) -> str:
        return ("" if self.parent is None else f"{self.parent.get_path_name()}/") + f"@{self.name}"

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define call")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    def get_parameters(self, recursive: bool = True, grad_only: bool = False) -> Any:
        """A child's come first, under `@name/`. A shared one appears once."""
        names: dict[Variable, str] = {}
        for child, module in self.submodules.items() if recursive else ():
            for name, x in module.get_parameters(True, grad_only).items():
                names.setdefault(x, f"@{child}/{name}")
        with parameter.parameter_scope("", self.parameter_scope):
            for name, x in parameter.get_parameters(grad_only=grad_only).items():
                names.setdefault(x, name)
        return OrderedDict((name, x) for x, name in names.items())

    def _owner(self, key: str, raise_if_missing: bool) -> "tuple[Module | None, str]":
        if not key.startswith("@"):
            return self, key
        child, _, rest = key[1:].partition("/")
        if child in self.submodules and rest:
            return self.submodules[child]._owner(rest, raise_if_missing)
        if raise_if_missing or not rest:
            raise ValueError(f"{self!r} has no child for the parameter {key!r}")
        return None, key

    def set_parameter(self, key: str, param: Variable, raise_if_missing: bool = False) -> None:
        self.set_parameters({key: param}, raise_if_missing)

    def set_parameters(self, params: dict[str, Variable], raise_if_missing: bool = False) -> None:
        places = [self._owner(key, raise_if_missing) for key in params]
        for (owner, name), x in zip(places, params.values()):
            if owner is not None:
                with parameter.parameter_scope("", owner.parameter_scope):
                    parameter.set_parameter(name, x)

    def save_parameters(self, path: Any, extension: str = ".h5") -> None:
        parameter.save_parameters(path, self.get_parameters(), extension)

    def load_parameters(
        self, path: Any, extension: str = ".h5", raise_if_missing: bool = True
    ) -> None:
        """They replace the module's, so graphs that are already built keep the old ones."""
        with parameter.parameter_scope("", {}):
            parameter.load_parameters(path)
            self.set_parameters(parameter.get_parameters(grad_only=False), raise_if_missing)

    def zero_grad(self) -> None:
        for x in self.get_parameters().values():
            x.grad.zero()

    def __repr__(self) -> str:
        return type(self).__name__


class Sequential(Module):
    """Calls modules in turn. Each may come as `(name, module)`."""

    def __init__(self, *args: Any) -> None:
        for k, entry in enumerate(args):
            name, module = entry if isinstance(entry, tuple) else (None, entry)
            if not isinstance(module, Module):
                raise TypeError(f"Sequential takes modules, got {type(module).__name__}")
            setattr(self, name or f"{module.name}_{k}", module)

    def __len__(self) -> int:
        return len(self.submodules)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        result: Any = args
        for module in self.submodules.values():
            result = module(*(result if isinstance(result, tuple) else (result,)), **kwargs)
        return result
