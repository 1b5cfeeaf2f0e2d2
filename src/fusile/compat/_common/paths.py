"""The originals' many module paths, without a file for each.

A module of a dialect that is an attribute of another imports under that name too, so
`nd = ndarray` is all that `import mxnet.nd.random` takes.
"""

from types import ModuleType
from typing import Any


def provide(package: ModuleType, source: ModuleType, *paths: str) -> None:
    """Add modules below `package`, such as "array.broadcast", that show the names in `source`."""
    for path in paths:
        parent = package
        for name in path.split("."):
            if not isinstance(vars(parent).get(name), ModuleType):
                if name in vars(parent):
                    raise ValueError(f"the path {path} would hide {parent.__name__}.{name}")
                setattr(parent, name, showing(source, f"{parent.__name__}.{name}"))
            parent = getattr(parent, name)


def showing(source: ModuleType, name: str) -> ModuleType:
    def find(attribute: str) -> Any:
        if attribute == "__all__":
            return getattr(source, "__all__", [x for x in vars(source) if x[0] != "_"])
        return getattr(source, attribute)

    module = ModuleType(name, source.__doc__)
    vars(module).update(__getattr__=find, __path__=[])
    return module
