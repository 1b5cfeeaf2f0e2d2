"""The machine code for each loop: from memory, else from the disk, else from LLVM."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TypeAlias

from fusile._backends import disk_cache
from fusile._backends.cpu import native
from fusile._backends.cpu.driver import driver_source
from fusile._backends.cpu.loops import loop_source
from fusile._backends.cpu.matmul import matmul_source
from fusile._backends.cpu.routines import routine_source
from fusile._backends.cpu.target import host
from fusile._base import settings
from fusile._compiler.ir import Code, Loop, Matmul, Points

DRIVER = "the driver"
LOADED = 4096  # the code that was used least recently goes when there is more, unless a plan has it
_EXPORTS = {True: ["run", "work"], False: ["kernel"]}

Wanted: TypeAlias = Code | str

compiled = 0  # how many times this process has run LLVM
_loaded: OrderedDict[Wanted, native.Loaded] = OrderedDict()


def load(wanted: Iterable[Wanted]) -> dict[Wanted, native.Loaded]:
    found = {code: _loaded.pop(code, None) for code in dict.fromkeys(wanted)}
    objects = _objects([code for code, loaded in found.items() if loaded is None])
    ready = {
        code: loaded or native.Loaded(objects[code], *_EXPORTS[code is DRIVER])
        for code, loaded in found.items()
    }
    _loaded.update(ready)
    with suppress(KeyError):  # another thread may be doing the same
        while len(_loaded) > LOADED:
            _loaded.popitem(last=False)
    return ready


def _objects(codes: list[Wanted]) -> dict[Wanted, bytes]:
    global compiled
    objects: dict[Wanted, bytes] = {}
    keys: dict[Wanted, str] = {}  # of those that are not on the disk

    def sources() -> Iterator[tuple[str, bool]]:
        for code in codes:
            source = source_of(code)
            key = hashlib.sha256(f"{native.toolchain()}\n{host()}\n{source}".encode()).hexdigest()
            if (stored := disk_cache.fetch(key)) is not None:
                objects[code] = stored
            else:
                keys[code] = key
                settings.log(f"compiling {_described(code)}")
                yield source, isinstance(code, Points)

    for made, (code, key) in zip(native.compile_objects(sources(), host()), keys.items()):
        objects[code], compiled = made, compiled + 1
        disk_cache.keep(key, made)
    return objects


def source_of(code: Wanted) -> str:
    if isinstance(code, str):
        return driver_source(host())
    if isinstance(code, Loop):
        return loop_source(code, host())
    return matmul_source(code, host()) if isinstance(code, Matmul) else routine_source(code, host())


def _described(code: Wanted) -> str:
    if isinstance(code, Loop):
        return f"a loop of {', '.join({x.op: 0 for x in code.values if x.args}) or 'copies'}"
    if isinstance(code, Matmul):
        return f"a {code.dtype} matrix product"
    return code if isinstance(code, str) else code.routine.name
