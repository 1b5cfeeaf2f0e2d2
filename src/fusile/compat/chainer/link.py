"""Links own parameters, and chains own links."""

from __future__ import annotations

import contextlib
import copy
import inspect
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from typing import Any, Self

import numpy as np

from fusile.compat import chainer, cupy
from fusile.compat.chainer import _arrays, backend, initializers, link_hook
from fusile.compat.chainer._placement import DeviceResident, device_of
from fusile.compat.chainer.variable import Parameter, Variable


class Link(DeviceResident, link_hook.Hooked):
    """A subclass with children says what they are in `_named_children`."""

    _within_init_scope = False
    _device: Any = None  # or else the CPU
    _states: tuple[str, ...] = ()  # attributes with variables that move with the link
    forward: Callable[..., Any]

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._params: set[str] = set()
        self._persistent: set[str] = set()
        self.name: str | None = None
        for name, spec in params.items():
            has_dtype = isinstance(spec, tuple) and not all(np.isscalar(n) for n in spec)
            self.add_param(name, *(spec if has_dtype else [spec]))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        forward = getattr(super(), "__call__", None) or self.forward  # noqa: B004
        if link_hook.active.hooks or self._local_link_hooks:
            return link_hook.call(self, forward, args, kwargs)
        return forward(*args, **kwargs)

    # Registration

    within_init_scope = property(lambda self: self._within_init_scope)

    @contextlib.contextmanager
    def init_scope(self) -> Iterator[None]:
        if "_params" not in vars(self):
            raise RuntimeError(f"{type(self).__name__} has to call Link.__init__() first")
        before, self._within_init_scope = self._within_init_scope, True
        try:
            yield
        finally:
            self._within_init_scope = before

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope:
            self._register(name, value)
        super().__setattr__(name, value)

    def _register(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            value.name = name
            self._params.add(name)
            self._persistent.discard(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._params.discard(name)
        self._persistent.discard(name)

    def _check_free(self, name: str) -> None:
        if name in vars(self):
            raise AttributeError(f"cannot register {name}: the link already has that attribute")

    def add_param(
        self, name: str, shape: Any = None, dtype: Any = np.float32, initializer: Any = None
    ) -> None:
        self._check_free(name)
        initializer = initializers.NaN(dtype) if initializer is None else initializer
        with self.init_scope():
            setattr(self, name, Parameter(initializer, shape))

    def add_persistent(self, name: str, value: Any) -> None:
        self._check_free(name)
        object.__setattr__(self, name, value)
        self.register_persistent(name)

    def register_persistent(self, name: str) -> None:
        if name not in vars(self) and not hasattr(self, name):
            raise AttributeError(f"cannot make {name} persistent: the link has no such attribute")
        self._persistent.add(name)
        self._params.discard(name)

    # Walking

    def _named_children(self) -> Iterable[tuple[str, Any]]:
        return ()

    def children(self) -> Iterator[Any]:
        return (child for _, child in self._named_children())

    def params(self, include_uninit: bool = True) -> Iterator[Any]:
        for name in sorted(self._params):
            if (param := vars(self)[name])._data is not None or include_uninit:
                yield param
        for _, child in self._named_children():
            yield from child.params(include_uninit)

    def namedparams(self, include_uninit: bool = True) -> Iterator[tuple[str, Any]]:
        for name in sorted(self._params):
            if (param := vars(self)[name])._data is not None or include_uninit:
                yield f"/{name}", param
        for name, child in self._named_children():
            yield from ((f"/{name}{path}", x) for path, x in child.namedparams(include_uninit))

    def links(self, skipself: bool = False) -> Iterator[Any]:
        return (link for _, link in self.namedlinks(skipself))

    def namedlinks(self, skipself: bool = False) -> Iterator[tuple[str, Any]]:
        if not skipself:
            yield "/", self
        for name, child in self._named_children():
            yield f"/{name}", child
            yield from ((f"/{name}{path}", x) for path, x in child.namedlinks(True))

    def count_params(self) -> int:
        if waiting := [name for name, x in self.namedparams() if x._data is None]:
            warnings.warn(
                f"{', '.join(waiting)} have no shape yet, and are not counted", stacklevel=2
            )
        return sum(x.size for x in self.params(False))

    # Devices

    device = property(lambda self: self._device or device_of(False))
    xp = property(lambda self: np if self._device is None else cupy)
    _device_id = property(lambda self: self._device and self._device.device.id)

    def _place(self, device: Any) -> None:
        self._device = None if device.xp is np else device
        for name in (*self._params, *self._persistent, *self._states):
            value = vars(self).get(name)
            if isinstance(value, Variable):
                if name in self._persistent:  # a copy of the link may hold the same variable
                    vars(self)[name] = value = copy.copy(value)
                value._place(device)
            elif isinstance(value, np.ndarray | cupy.ndarray):
                vars(self)[name] = device.send(value)
        for child in self.children():
            legacy = "to_cpu" if device.xp is np else "to_gpu"  # which old links override
            if getattr(type(child), legacy) is not getattr(Link, legacy):
                with backend.using_device(device):
                    getattr(child, legacy)()
            else:
                child._place(device)

    # Copies

    def copy(self, mode: str = "share") -> Self:
        if mode not in ("share", "copy", "init"):
            raise ValueError(f"the mode must be 'share', 'copy' or 'init', got {mode!r}")
        if mode != "share":
            twin = copy.deepcopy(self)
            for param in twin.params(False) if mode == "init" else ():
                param.initialize(param.shape)
            return twin
        twin = copy.copy(self)
        twin._params, twin._persistent, twin.name = set(self._params), set(self._persistent), None
        vars(twin).update({name: copy.copy(vars(self)[name]) for name in self._params})
        twin._share_children()
        return twin

    def _share_children(self) -> None:
        """Replace each child with a copy that shares its arrays."""

    def repeat(self, n_repeat: int, mode: str = "init") -> Any:
        return chainer.Sequential(*[self.copy(mode) for _ in range(n_repeat)])

    def _pairs_of_children(self, link: Link) -> list[tuple[Any, Any]]:
        theirs = dict(link._named_children())
        return [(child, theirs[name]) for name, child in self._named_children()]

    def copyparams(self, link: Link, copy_persistent: bool = True) -> None:
        for name in self._params:
            vars(self)[name].copydata(vars(link)[name])
        for name in self._persistent if copy_persistent else ():
            own, theirs = getattr(self, name), getattr(link, name)
            if all(isinstance(x, np.ndarray | cupy.ndarray) for x in (own, theirs)):
                _arrays.sharing(own).copy_(_arrays.to_tensor(theirs))
            else:
                setattr(self, name, copy.deepcopy(theirs))
        for own, theirs in self._pairs_of_children(link):
            own.copyparams(theirs, copy_persistent)

    def serialize(self, serializer: Any) -> None:
        for name in sorted(self._params):
            param = vars(self)[name]
            array = serializer(name, param.array)
            if param._data is None and array is not None:
                param.initialize(array.shape)
                param._values().copy_(_arrays.to_tensor(array))
        for name in sorted(self._persistent):
            setattr(self, name, serializer(name, getattr(self, name)))
        for name, child in self._named_children():
            child.serialize(serializer[name])

    # Gradients and updates

    def cleargrads(self) -> None:
        for param in self.params():
            param.cleargrad()

    def zerograds(self) -> None:
        for param in self.params():
            param.zerograd()

    def addgrads(self, link: Link) -> None:
        for name in self._params:
            vars(self)[name].addgrad(vars(link)[name])
        for own, theirs in self._pairs_of_children(link):
            own.addgrads(theirs)

    def _rules(self) -> list[Any]:
        return [x.update_rule for x in self.params() if x.update_rule is not None]

    def enable_update(self) -> None:
        for rule in self._rules():
            rule.enabled = True

    def disable_update(self) -> None:
        for rule in self._rules():
            rule.enabled = False

    update_enabled = property(lambda self: any(rule.enabled for rule in self._rules()))

    # Printing

    @property
    def printable_specs(self) -> Iterator[tuple[str, Any]]:
        """The constructor's options that the link keeps as plain attributes."""
        for name in inspect.signature(type(self).__init__).parameters:
            if isinstance(value := vars(self).get(name, self), int | float | tuple | None):
                yield name, value

    def _printed_parts(self) -> Iterable[tuple[Any, Any]]:
        return self._named_children()

    def __str__(self) -> str:
        parts = "".join(f"({name}): {part},\n" for name, part in self._printed_parts())
        specs = ", ".join(f"{name}={value}" for name, value in self.printable_specs)
        inside = "\n" + textwrap.indent(parts, "  ") if parts else specs
        return f"{type(self).__name__}({inside})"


class Chain(Link):
    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children: set[str] = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def _register(self, name: str, value: Any) -> None:
        super()._register(name, value)
        if isinstance(value, Link):
            self._check_free(name)
            value.name = name
            self._children.add(name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._children.discard(name)

    def add_link(self, name: str, link: Link) -> None:
        if not isinstance(link, Link):
            raise TypeError(f"a child must be a Link, got {type(link).__name__}")
        with self.init_scope():
            setattr(self, name, link)

    def _named_children(self) -> Iterable[tuple[str, Any]]:
        return [(name, vars(self)[name]) for name in sorted(self._children)]

    def _share_children(self) -> None:
        self._children = set(self._children)
        for name, child in self._named_children():
            vars(self)[name] = child.copy()
            vars(self)[name].name = name


class ChainList(Link, MutableSequence[Any]):
    def __init__(self, *links: Link) -> None:
        super().__init__()
        self._children: list[Any] = []
        for link in links:
            self.add_link(link)

    def _register(self, name: str, value: Any) -> None:
        if isinstance(value, Link):
            raise TypeError("a ChainList takes its children by add_link, not as attributes")
        super()._register(name, value)

    def _number_children(self) -> None:
        for name, child in self._named_children():
            vars(child)["name"] = name

    def __getitem__(self, index: Any) -> Any:
        return self._children[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._children[index] = value
        self._number_children()

    def __delitem__(self, index: Any) -> None:
        del self._children[index]
        self._number_children()

    def __iter__(self) -> Iterator[Any]:
        return iter(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def insert(self, index: int, link: Any) -> None:
        self._children.insert(index, link)
        self._number_children()

    def add_link(self, link: Link) -> None:
        self.append(link)

    def _named_children(self) -> Iterable[tuple[str, Any]]:
        return [(str(k), child) for k, child in enumerate(self._children)]

    def _share_children(self) -> None:
        self._children = [child.copy() for child in self._children]
        self._number_children()
