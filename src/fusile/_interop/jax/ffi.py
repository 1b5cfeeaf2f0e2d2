"""The one handler that XLA calls, through its C interface, to run any executable.

A few native instructions stand between XLA and Python. They give XLA a proper error if Python fails
before its `try`, as it may on Ctrl-C, and they keep XLA's threads out of an interpreter that is
shutting down. They also undo XLA's flushing of subnormal numbers, which fusile's threads would
inherit.
"""

import atexit
import ctypes
import functools
import os
import sys
import time
import weakref
from contextlib import suppress
from ctypes import POINTER, Structure, c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import jax

from fusile._backends.cpu import native, target
from fusile._interop.jax.executable import Executable

TARGET = "fusile"
_API_VERSION = 0, 3  # that the structures below follow
_UNKNOWN = 2  # an error code
_ENVIRONMENT_BYTES = 512  # more than any system's `fenv_t`


def _struct(**fields: Any) -> Any:
    """The leading fields of one of XLA's structures, after the two that they all begin with."""
    named = [("struct_size", c_size_t), ("extension", c_void_p), *fields.items()]
    return type("Struct", (Structure,), {"_fields_": named})


_Version = _struct(major=c_int, minor=c_int)
_Error = _struct(message=c_char_p, code=c_int)
_Api = _struct(
    version=_Version, internal=c_void_p, new_error=ctypes.CFUNCTYPE(c_void_p, POINTER(_Error))
)
_Buffer = _struct(dtype=c_int, data=c_size_t)
_Buffers = _struct(count=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Attributes = _struct(count=c_int64, types=c_void_p, names=c_void_p, items=POINTER(c_void_p))
_CallFrame = _struct(
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    inputs=_Buffers,
    outputs=_Buffers,
    attributes=_Attributes,
)


class _Scalar(Structure):
    _fields_ = ("dtype", c_int), ("value", POINTER(c_int64))


class _Extension(Structure):
    """The only kind there is, with which XLA asks what version a handler follows."""

    _fields_ = (
        ("struct_size", c_size_t),
        ("kind", c_int),
        ("next", c_void_p),
        ("metadata", c_void_p),
    )


class _Metadata(Structure):
    _fields_ = ("struct_size", c_size_t), ("version", _Version), ("traits", ctypes.c_uint32)


_METADATA = 1
_executables: weakref.WeakValueDictionary[int, Executable] = weakref.WeakValueDictionary()


def lowered(context: Any, executable: Executable, operands: Any) -> Any:
    """The custom call that runs the executable, on those of the operands that it reads."""
    _register()
    # It is random, so that a program saved by another process finds nothing here.
    handle = int.from_bytes(os.urandom(8)) >> 1
    _executables[handle] = executable
    # JAX holds a callback until the program and its last run are gone.
    context.module_context.add_host_callback(executable)
    context = context.replace(avals_in=[context.avals_in[k] for k in executable.reads])
    rule = jax.ffi.ffi_lowering(TARGET)
    return rule(context, *[operands[k] for k in executable.reads], handle=handle)


def _handle(address: int, error: Any) -> None:
    """Serve one call, and set `error` to null or to one of XLA's errors."""
    frame = _CallFrame.from_address(address)
    try:
        if not _described(frame.extension):
            _run(frame)
    except BaseException as problem:
        message = f"{type(problem).__name__}: {problem}".encode(errors="replace")
        error[0] = frame.api[0].new_error(_error(message))
    else:
        error[0] = None


def _described(address: int | None) -> bool:
    """Whether the call only asks for the handler's metadata, which is then filled in."""
    while address:
        if (extension := _Extension.from_address(address)).kind == _METADATA:
            metadata = _Metadata.from_address(extension.metadata)
            metadata.version = _Version(ctypes.sizeof(_Version), None, *_API_VERSION)
            metadata.traits = 0
            return True
        address = extension.next
    return False


def _run(frame: Any) -> None:
    handle = _Scalar.from_address(frame.attributes.items[0]).value[0]
    if (executable := _executables.get(handle)) is None:
        raise RuntimeError("[to_jax] a compiled function runs only in the process that traced it")
    executable(_addresses(frame.inputs), _addresses(frame.outputs))


def _addresses(buffers: Any) -> list[int]:
    return [x[0].data for x in buffers.items[: buffers.count]]


def _error(message: bytes) -> Any:
    return _Error(_Error.code.offset + _Error.code.size, None, message, _UNKNOWN)


_ENTRY = """
define ptr @entry(ptr %frame) nounwind {{
  %error = alloca ptr
  %theirs = alloca [{environment_bytes} x i8], align 64
  store ptr {unset}, ptr %error
  atomicrmw add ptr {running}, i64 1 seq_cst
  %closed = load atomic i64, ptr {closed} seq_cst, align 8
  %is_open = icmp eq i64 %closed, 0
  br i1 %is_open, label %run, label %ran
run:
  call i32 {fegetenv}(ptr %theirs)
  call i32 {fesetenv}(ptr {ours})
  call void {handle}(ptr %frame, ptr %error)
  call i32 {fesetenv}(ptr %theirs)
  br label %ran
ran:
  atomicrmw sub ptr {running}, i64 1 seq_cst
  %result = load ptr, ptr %error
  %is_unset = icmp eq ptr %result, {unset}
  br i1 %is_unset, label %failed, label %done
done:
  ret ptr %result
failed:
  %api_at = getelementptr i8, ptr %frame, i64 {api_offset}
  %api = load ptr, ptr %api_at
  %new_error_at = getelementptr i8, ptr %api, i64 {new_error_offset}
  %new_error = load ptr, ptr %new_error_at
  %stopped = call ptr %new_error(ptr {stopped})
  ret ptr %stopped
}}
"""


@functools.cache
def _register() -> None:
    library = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    running, closed = c_int64(), c_int64()
    library.fegetenv(ours := ctypes.create_string_buffer(_ENVIRONMENT_BYTES))
    stopped = _error(b"[to_jax] the call was interrupted, or Python is shutting down")
    handle = ctypes.CFUNCTYPE(None, c_size_t, POINTER(c_void_p))(_handle)
    data = {"running": running, "closed": closed, "ours": ours, "stopped": stopped}
    code = {"handle": handle, "fegetenv": library.fegetenv, "fesetenv": library.fesetenv}
    addresses = {name: ctypes.addressof(x) for name, x in data.items()} | {"unset": 1}
    addresses |= {name: ctypes.cast(x, c_void_p).value or 0 for name, x in code.items()}
    source = _ENTRY.format(
        environment_bytes=_ENVIRONMENT_BYTES,
        api_offset=_CallFrame.api.offset,
        new_error_offset=_Api.new_error.offset,
        **{name: f"inttoptr (i64 {at} to ptr)" for name, at in addresses.items()},
    )
    loaded = native.Loaded(native.compile_object(source, target.host()), "entry")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((loaded, data, code)))  # XLA may outlive Python
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(loaded.addresses["entry"]))
    atexit.register(_close, running, closed, os.getpid())


def _close(running: c_int64, closed: c_int64, process: int) -> None:
    """Let the calls that have begun finish, and refuse any others."""
    if os.getpid() != process:  # a forked child has none of XLA's threads
        return
    with suppress(Exception):
        jax.effects_barrier()
    closed.value = 1
    time.sleep(0)  # which makes the store visible before the load
    while running.value:
        time.sleep(0.001)
