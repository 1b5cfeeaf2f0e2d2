"""Callbacks around the forward pass of one link, or of every link inside a `with` block."""

import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Self


class _Active(threading.local):
    def __init__(self) -> None:
        self.hooks: dict[str, LinkHook] = {}


active = _Active()


class _ForwardPreprocessCallbackArgs(SimpleNamespace):
    """It has `link`, `forward_name`, `args` and `kwargs`."""


class _ForwardPostprocessCallbackArgs(SimpleNamespace):
    """It has `out` too."""


class LinkHook:
    name = "LinkHook"

    def __enter__(self) -> Self:
        _add(active.hooks, self.name, self, None)
        return self

    def __exit__(self, *failure: object) -> None:
        active.hooks.pop(self.name).deleted(None)

    def _ignore(self, event: Any) -> None:
        pass

    added = deleted = forward_preprocess = forward_postprocess = _ignore


class Hooked:
    _local_link_hooks: Any = None

    @property
    def local_link_hooks(self) -> dict[str, LinkHook]:
        return vars(self).setdefault("_local_link_hooks", {})

    def add_hook(self, hook: LinkHook, name: str | None = None) -> Self:
        if not isinstance(hook, LinkHook):
            raise TypeError(f"expected a LinkHook, got {type(hook).__name__}")
        _add(self.local_link_hooks, name or hook.name, hook, self)
        return self

    def delete_hook(self, name: str) -> None:
        self.local_link_hooks.pop(name).deleted(self)


def _add(hooks: dict[str, LinkHook], name: str, hook: LinkHook, link: Any) -> None:
    if name in hooks:
        raise KeyError(f"there is already a hook called {name}")
    hooks[name] = hook
    hook.added(link)


def call(link: Hooked, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    hooks = list({**active.hooks, **link.local_link_hooks}.values())
    given = {"link": link, "forward_name": "forward", "args": args, "kwargs": kwargs}
    for hook in hooks:
        hook.forward_preprocess(_ForwardPreprocessCallbackArgs(**given))
    out = forward(*args, **kwargs)
    for hook in hooks:
        hook.forward_postprocess(_ForwardPostprocessCallbackArgs(**given, out=out))
    return out
