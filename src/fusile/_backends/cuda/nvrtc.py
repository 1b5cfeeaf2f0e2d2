"""Compiles CUDA C. It needs no device."""

import hashlib
from typing import Any

from fusile._backends import disk_cache
from fusile._backends.cuda.kernels import prelude
from fusile._base import settings
from fusile._base.devices import DeviceError

# Arithmetic stays as written: a sum asks for its fused multiply-adds by name.
_OPTIONS = [b"--std=c++17", b"--fmad=false", b"--disable-warnings"]


def cubin(source: str, architecture: int) -> bytes:
    """`architecture` is a compute capability, such as 90."""
    from cuda.bindings import nvrtc

    def checked(status: Any, *results: Any) -> Any:
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise DeviceError(f"NVRTC failed with {status.name}")
        return results

    text, options = prelude() + source, [*_OPTIONS, b"--gpu-architecture=sm_%d" % architecture]
    key = hashlib.sha256(f"{checked(*nvrtc.nvrtcVersion())}{options}{text}".encode()).hexdigest()
    if (code := disk_cache.fetch(key)) is not None:
        return code
    settings.log(f"compiling a kernel for sm_{architecture}")
    (program,) = checked(*nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(*checked(*nvrtc.nvrtcGetProgramLogSize(program)))
            checked(*nvrtc.nvrtcGetProgramLog(program, log))
            raise DeviceError(f"NVRTC failed with {status.name}:\n{log.decode(errors='replace')}")
        image = bytearray(*checked(*nvrtc.nvrtcGetCUBINSize(program)))
        checked(*nvrtc.nvrtcGetCUBIN(program, image))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    disk_cache.keep(key, bytes(image))
    return bytes(image)
