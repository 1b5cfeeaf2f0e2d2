"""Makes an original's module names import as the modules of its dialect."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

from fusile.compat._common import missing

_ROOT = "fusile.compat."
_BRIDGES = (
    '. The bridges, torch.compile(f, backend="fusile") and fs.to_torch(f), use the real PyTorch, '
    "so one process cannot have both them and the dialect"
)

# The names that each dialect provides, and where they are in this package.
DIALECTS = {
    "chainer": {
        "chainer": "chainer",
        "chainerx": "chainer._chainerx",
        "cupy": "cupy",
        "cupyx": "cupy._cupyx",
    },
    "cudarray": {"cudarray": "cudarray"},
    "mxnet": {"mxnet": "mxnet"},
    "nnabla": {"nnabla": "nnabla", "nnabla_ext": "nnabla._ext"},
    "torch": {"torch": "torch"},
}
PLACES = {name: place for names in DIALECTS.values() for name, place in names.items()}


def provide(dialect: str) -> None:
    for name in DIALECTS[dialect]:
        if sys.modules.get(name) and not _is_ours(sys.modules[name]):
            raise ImportError(
                f"the original {name} is already imported, so its dialect cannot take its place; "
                f"call fusile.compat.install({dialect!r}) before anything imports it"
                + (_BRIDGES if name == "torch" else "")
            )
    _finder.names.update(DIALECTS[dialect])
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _is_ours(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.startswith(_ROOT)


def resolve(name: str) -> ModuleType | None:
    """The dialect's module for one of the original's, such as "mxnet.nd.random"."""
    parent, _, child = name.rpartition(".")
    if not parent:
        return importlib.import_module(_ROOT + PLACES[name])
    package = resolve(parent)
    if package is None:
        return None
    if _is_ours(found := vars(package).get(child)):
        return found
    try:
        return importlib.import_module(own := f"{package.__name__}.{child}")
    except ModuleNotFoundError as failure:
        if not own.startswith(failure.name or "?"):
            raise
    return found if _is_ours(found := getattr(package, child, None)) else None


def _original_name(module: ModuleType) -> str:
    own = module.__name__.removeprefix(_ROOT)
    for name, place in PLACES.items():
        if name != place and f"{own}.".startswith(f"{place}."):
            return name + own.removeprefix(place)
    return own


def _complete(module: ModuleType, seen: set[str]) -> None:
    """Any module may have others below it, and says what is missing in the dialect's words."""
    seen.add(module.__name__)
    sys.modules.setdefault(module.__name__, module)  # where `from module import absent` looks
    vars(module).setdefault("__path__", [])
    vars(module).setdefault("__getattr__", missing.names_of(_original_name(module)))
    for name, value in list(vars(module).items()):
        namesake = sys.modules.get(f"{module.__name__}.{name}") if callable(value) else None
        if namesake and (alias := _original_name(namesake)).partition(".")[0] in _finder.names:
            sys.modules[alias] = value = namesake  # or importing it would replace the function
        if _is_ours(value) and value.__name__ not in seen:
            _complete(value, seen)


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        is_provided = name.partition(".")[0] in self.names
        return importlib.machinery.ModuleSpec(name, self) if is_provided else None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if (own := resolve(name)) is None:
            raise ModuleNotFoundError(missing.message(name), name=name)
        _complete(own, set())
        sys.modules[name] = own


_finder = _Finder()
