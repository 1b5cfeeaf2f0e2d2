"""The machine code for each loop: from memory, else from the disk, else from LLVM."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

from fusile._backends import disk_cache
from fusile._backends.cpu import native
from fusile._backends.cpu.driver import driver_source
from fusile._backends.cpu.loops import loop_source
from fusile._backends.cpu.matmul import matmul_source
from fusile._backends.cpu.routines import routine_source
from fusile._backends.cpu.target import host
from fusile._backends.cpu.thin_matmul import thin_matmul_source
from fusile._base import settings
from fusile._compiler.ir import Code, Loop, Matmul, Points, Reading

DRIVER = "the driver"
LOADED = 4096  # the code that was used least recently goes when there is more, unless a plan has it


Wanted: TypeAlias = Code | str

compiled = 0  # how many times this process has run LLVM
_keys: OrderedDict[Wanted, str] = OrderedDict()
_loaded: OrderedDict[str, native.Loaded] = OrderedDict()  # by key


def load(wanted: Iterable[Wanted]) -> dict[Wanted, tuple[str, native.Loaded]]:
    """The machine code for each, with the key under which a later process can `find` it."""
    global compiled
    keys = {code: _keys.pop(code, "") for code in dict.fromkeys(wanted)}
    ready, missing = dict[str, native.Loaded](), dict[str, Wanted]()

    def sources() -> Iterator[tuple[str, bool]]:
        for code, key in keys.items():
            if not (loaded := key and find(key, code is DRIVER)):
                source = source_of(code)
                keys[code] = key = disk_cache.key(maker(), source)
                loaded = find(key, code is DRIVER)
            if loaded:
                ready[key] = loaded
            elif key not in missing:
                missing[key] = code
                settings.log(f"compiling {_described(code)}")
                yield source, isinstance(code, Points)

    for made, (key, code) in zip(native.compile_objects(sources(), host()), missing.items()):
        disk_cache.keep(key, made)
        ready[key], compiled = _linked(made, code is DRIVER), compiled + 1
    _remember(_keys, keys)
    _remember(_loaded, ready)
    return {code: (key, ready[key]) for code, key in keys.items()}


def maker() -> str:
    """What machine code depends on, besides its source."""
    return f"{native.toolchain()}\n{host()}"


def find(key: str, is_driver: bool = False) -> native.Loaded | None:
    """Code that was compiled before, by this process or another."""
    loaded = _loaded.pop(key, None)
    if loaded is None and (stored := disk_cache.fetch(key)) is not None:
        loaded = _linked(stored, is_driver)
    if loaded is not None:
        _remember(_loaded, {key: loaded})
    return loaded


def _linked(machine_code: bytes, is_driver: bool) -> native.Loaded:
    names = ["run", "work", "member", "loop"] if is_driver else ["kernel"]
    return native.Loaded(machine_code, *names)


def _remember(cache: OrderedDict[Any, Any], items: dict[Any, Any]) -> None:
    cache.update(items)
    with suppress(KeyError):  # another thread may be doing the same
        while len(cache) > LOADED:
            cache.popitem(last=False)


def source_of(code: Wanted) -> str:
    if isinstance(code, str):
        return driver_source(host())
    if isinstance(code, Loop):
        return loop_source(code, host())
    if isinstance(code, Points):
        return routine_source(code, host())
    return (matmul_source if code.reading is Reading.PACKED else thin_matmul_source)(code, host())


def _described(code: Wanted) -> str:
    if isinstance(code, Loop):
        return f"a loop of {', '.join({x.op: 0 for x in code.values if x.args}) or 'copies'}"
    if isinstance(code, Matmul):
        return f"a {code.dtype} matrix product"
    return code if isinstance(code, str) else code.routine.name
