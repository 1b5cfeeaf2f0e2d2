"""Turns LLVM IR into machine code, and loads it into the process."""

import functools
import itertools
import os
import threading
from typing import Any

from fusile._backends.cpu.target import Target, host

_libraries = itertools.count()
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # or a child could inherit LLVM in the middle of a job
    os.register_at_fork(
        before=_lock.acquire,
        after_in_parent=_lock.release,
        after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
    )


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # slow to import, and a program may never need a kernel

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@functools.cache
def _machine(target: Target) -> Any:
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")
    )


@functools.cache
def _process() -> Any:
    jit = _llvm().create_lljit_compiler(suppress_errors=True)
    jit.detach = jit.close = lambda: None  # workers may still be in its code at exit
    return jit


def toolchain() -> str:
    return f"LLVM {'.'.join(map(str, _llvm().llvm_version_info))}"


def compile_object(source: str, target: Target, optimise: bool = False) -> bytes:
    """Our own IR is already vectorised, and only needs its variables put in registers."""
    with _lock:
        llvm, machine = _llvm(), _machine(target)
        module = llvm.parse_assembly(source, llvm.create_context())
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        builder = _pass_builder(target, 2 if optimise else 0)
        passes = (
            builder.getModulePassManager() if optimise else llvm.create_new_module_pass_manager()
        )
        passes.add_sroa_pass()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))


def _pass_builder(target: Target, level: int) -> Any:
    llvm = _llvm()
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(level))


class Loaded:
    """Machine code, which stays mapped for as long as this object lives."""

    def __init__(self, code: bytes, *names: str) -> None:
        with _lock:
            builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
            for name in names:
                builder.export_symbol(name)
            self._library = builder.link(_process(), f"fusile{next(_libraries)}")
            self.addresses: dict[str, int] = {name: self._library[name] for name in names}


def load(source: str, *names: str) -> Loaded:
    return Loaded(compile_object(source, host()), *names)
