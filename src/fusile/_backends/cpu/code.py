"""The machine code for each loop: from memory, else from the disk, else from LLVM."""

import functools
import hashlib

from fusile._backends import disk_cache
from fusile._backends.cpu import native
from fusile._backends.cpu.loops import loop_source
from fusile._backends.cpu.matmul import matmul_source
from fusile._backends.cpu.routines import routine_source
from fusile._backends.cpu.target import host
from fusile._base import settings
from fusile._compiler.ir import Code, Loop, Matmul, Points

compiled = 0  # how many times this process has run LLVM


@functools.lru_cache(4096)
def code_for(code: Code) -> native.Loaded:
    if isinstance(code, Loop):
        description = f"a loop of {', '.join({x.op: 0 for x in code.values if x.args}) or 'copies'}"
    else:
        description = (
            f"a {code.dtype} matrix product" if isinstance(code, Matmul) else code.routine.name
        )
    return load(source_of(code), description, "kernel", optimise=isinstance(code, Points))


def source_of(code: Code) -> str:
    if isinstance(code, Loop):
        return loop_source(code, host())
    return matmul_source(code, host()) if isinstance(code, Matmul) else routine_source(code, host())


def load(source: str, description: str, *names: str, optimise: bool = False) -> native.Loaded:
    global compiled
    key = hashlib.sha256(f"{native.toolchain()}\n{host()}\n{source}".encode()).hexdigest()
    code = disk_cache.fetch(key)
    if code is None:
        settings.log(f"compiling {description}")
        compiled += 1
        code = native.compile_object(source, host(), optimise)
        disk_cache.keep(key, code)
    return native.Loaded(code, *names)
