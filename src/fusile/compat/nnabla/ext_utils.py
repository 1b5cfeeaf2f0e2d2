"""Contexts by the name of an extension."""

from types import ModuleType
from typing import Any

from fusile.compat.nnabla import _ext
from fusile.compat.nnabla.context import Context


def list_extensions() -> list[str]:
    return list(_ext.__all__)


def import_extension_module(ext_name: str) -> ModuleType:
    name = ext_name.removeprefix("cuda.")
    if name not in list_extensions():
        raise ModuleNotFoundError(f"the extensions are cpu, cuda and cudnn; got {ext_name!r}")
    return getattr(_ext, name)


def get_extension_context(ext_name: str, **kw: Any) -> Context:
    return import_extension_module(ext_name).context(**kw)


extension_context = get_extension_context  # its name in `nnabla.contrib.context`
