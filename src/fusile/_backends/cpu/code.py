"""The machine code for each loop: from memory, else from the disk, else from LLVM."""

import functools
import hashlib

from fusile._backends import disk_cache
from fusile._backends.cpu import native
from fusile._backends.cpu.loops import loop_source
from fusile._backends.cpu.matmul import matmul_source
from fusile._backends.cpu.target import host
from fusile._base import settings
from fusile._compiler.ir import Loop, Matmul

compiled = 0  # how many times this process has run LLVM


@functools.lru_cache(4096)
def code_for(loop: Loop | Matmul) -> native.Loaded:
    if isinstance(loop, Matmul):
        return load(source_of(loop), f"the {loop.dtype} matrix product", "kernel")
    ops = dict.fromkeys(x.op for x in loop.values if x.args)
    return load(source_of(loop), f"a loop of {', '.join(ops) or 'copies'}", "kernel")


def source_of(loop: Loop | Matmul) -> str:
    return matmul_source(loop, host()) if isinstance(loop, Matmul) else loop_source(loop, host())


def load(source: str, description: str, *names: str) -> native.Loaded:
    global compiled
    key = hashlib.sha256(f"{native.toolchain()}\n{host()}\n{source}".encode()).hexdigest()
    code = disk_cache.fetch(key)
    if code is None:
        settings.log(f"compiling {description}")
        compiled += 1
        code = native.compile_object(source, host())
        disk_cache.keep(key, code)
    return native.Loaded(code, *names)
