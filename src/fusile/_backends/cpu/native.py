"""Turns LLVM IR into machine code, and loads it into the process."""

import ctypes
import functools
import itertools
import sys
import threading
from collections.abc import Iterable
from typing import Any

from fusile._backends.cpu.target import Target
from fusile._base import locks, settings

# Code reaches its constants and the C library by 32-bit offsets, so they must be loaded side by
# side, as JITLink does. On Windows the older linker serves, with ELF and 64-bit addresses.
_USES_JITLINK = sys.platform != "win32"
_CODE_MODEL = "small" if _USES_JITLINK else "jitdefault"

_libraries = itertools.count()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # slow to import, and a program may never need a kernel

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def _new_machine(target: Target) -> Any:
    if target.triple != _llvm().get_process_triple():
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic", codemodel=_CODE_MODEL
        )
    )


_machine = functools.cache(_new_machine)
_idle_machines: dict[Target, list[Any]] = {}  # each serves one thread at a time


@functools.cache
def _process() -> Any:
    jit = _llvm().create_lljit_compiler(use_jit_link=_USES_JITLINK, suppress_errors=True)
    jit.detach = jit.close = lambda: None  # workers may still be in its code at exit
    return jit


def toolchain() -> str:
    """What object code depends on, besides its source and its target."""
    return f"LLVM {'.'.join(map(str, _llvm().llvm_version_info))}, {_CODE_MODEL} code model"


def compile_object(source: str, target: Target, optimise: bool = False) -> bytes:
    return compile_objects([(source, optimise)], target)[0]


def compile_objects(sources: Iterable[tuple[str, bool]], target: Target) -> list[bytes]:
    """Each source comes with whether to optimise it. They compile while the next are written."""
    with locks.llvm:
        room, jobs = threading.Semaphore(settings.threads), []
        try:
            for source, optimise in sources:
                jobs.append(_Emission(_module(source, target, optimise), target, room))
        finally:
            for job in jobs:
                job.wait()
        return [job.result() for job in jobs]


def _module(source: str, target: Target, optimise: bool) -> Any:
    """Our own IR is already vectorised, and only needs its variables put in registers."""
    llvm = _llvm()
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    module.verify()
    builder = _pass_builder(target, 2 if optimise else 0)
    passes = builder.getModulePassManager() if optimise else llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(module, builder)
    return module


class _Emission:
    """Machine code that another thread is generating."""

    def __init__(self, module: Any, target: Target, room: threading.Semaphore) -> None:
        self._module, self._target, self._room = module, target, room
        self._buffer, self._problem = None, ctypes.c_char_p()
        self._thread: threading.Thread | None = threading.Thread(
            target=self._run, name="fusile llvm"
        )
        try:
            self._thread.start()
        except RuntimeError:  # Python is shutting down, or has no threads left
            self._thread = None
            self._run()

    def _run(self) -> None:
        # llvmlite takes one lock for all calls. LLVM needs none where threads share no context
        # and no machine, so the long call goes to the function that llvmlite wraps.
        wrapped = _llvm().ffi.lib.LLVMPY_TargetMachineEmitToMemory
        emit = getattr(wrapped, "_cfn", wrapped)
        idle = _idle_machines.setdefault(self._target, [])
        with self._room:
            try:
                machine = idle.pop()
            except IndexError:
                machine = _new_machine(self._target)
            self._buffer = emit(machine, self._module, 1, ctypes.byref(self._problem))
            idle.append(machine)

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def result(self) -> bytes:
        if not self._buffer:
            raise RuntimeError(f"LLVM could not generate code: {self._problem.value!r}")
        library = _llvm().ffi.lib
        start, size = library.LLVMPY_GetBufferStart, library.LLVMPY_GetBufferSize
        code = ctypes.string_at(start(self._buffer), size(self._buffer))
        library.LLVMPY_DisposeMemoryBuffer(self._buffer)
        return code


def _pass_builder(target: Target, level: int) -> Any:
    llvm = _llvm()
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options(level))


class Loaded:
    """Machine code, which stays mapped for as long as this object lives."""

    def __init__(self, code: bytes, *names: str) -> None:
        with locks.llvm:
            builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
            if sys.platform == "win32":  # whose C library has it under another name
                found = ctypes.cast(ctypes.CDLL("ucrtbase")._hypotf, ctypes.c_void_p)
                builder.import_symbol("hypotf", found.value)
            for name in names:
                builder.export_symbol(name)
            self._library = builder.link(_process(), f"fusile{next(_libraries)}")
            self.addresses: dict[str, int] = {name: self._library[name] for name in names}
