"""One GPU, through NVIDIA's bindings. All its work goes in order through one stream."""

import ctypes
import functools
import importlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fusile._backends.cuda import nvrtc
from fusile._backends.cuda.kernels import BLOCK
from fusile._backends.memory import Buffer, rounded_up
from fusile._base import devices
from fusile._base.devices import DeviceError
from fusile._base.dtypes import DType, float32
from fusile._base.errors import error
from fusile._graph.node import Shape

_BLAS_WORKSPACE = 32 << 20  # its own, so that cuBLAS allocates nothing while a graph is captured
_opening = threading.Lock()
_opened: dict[str, "Gpu"] = {}


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as problem:
        message = f"a GPU needs the 'cuda' extra: pip install 'fusile[cuda]' ({problem})"
        raise error(DeviceError, "cuda", message) from None


def _call(name: str, *args: Any) -> Any:
    """A function of the driver, which gives a status and then at most one result."""
    status, *results = getattr(_library("cuda.bindings.driver"), name)(*args)
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise MemoryError(f"the GPU is out of memory ({name})")
    if status.name != "CUDA_SUCCESS":
        raise error(DeviceError, "cuda", f"{name} failed with {status.name}")
    return results[0] if results else None


def count() -> int:
    """Raises `DeviceError`, with the reason, rather than give 0."""
    _library("cuda.bindings.driver")
    try:
        _call("cuInit", 0)
        return _call("cuDeviceGetCount")
    except (RuntimeError, OSError) as problem:  # without a driver, the bindings raise their own
        raise error(DeviceError, "cuda", f"no GPU is available: {problem}") from None


def gpu(device: str) -> "Gpu":
    with _opening:
        if device not in _opened:
            if devices.number_of(device) >= (found := count()):
                raise error(
                    DeviceError, "cuda", f"there is no {device!r}; this machine has {found} GPUs"
                )
            _opened[device] = Gpu(device)
            devices.in_use.add(device)
        return _opened[device]


class DeviceBuffer:
    """The bytes of one array, in C order."""

    __slots__ = ("_gpu", "_owner", "_size", "address", "device")

    def __init__(self, gpu: "Gpu", address: int, size: int = 0, owner: Any = None) -> None:
        self._gpu, self.device, self.address, self._size, self._owner = (
            gpu,
            gpu.device,
            address,
            size,
            owner,
        )

    def __del__(self) -> None:
        if self._size:  # whatever still uses it is ahead of its next user in the stream
            self._gpu.idle.setdefault(self._size, []).append(self.address)

    def item(self, dtype: DType) -> Any:
        return self.array((), dtype).item()

    def array(self, shape: Shape, dtype: DType) -> Any:
        """A read-only copy on the host."""
        array = np.empty(shape, dtype)
        self._gpu.download(array.ctypes.data, self.address, array.nbytes)
        array.flags.writeable = False
        return array


class Operand(NamedTuple):
    """A batch of matrices, as cuBLAS takes them."""

    is_transposed: bool
    address: int
    leading: int
    stride: int


class Gpu:
    def __init__(self, device: str) -> None:
        self._driver = driver = _library("cuda.bindings.driver")
        self.device, self.lock, self._process = device, threading.RLock(), os.getpid()
        self.idle: dict[int, list[int]] = {}
        handle, names = _call("cuDeviceGet", devices.number_of(device)), driver.CUdevice_attribute
        major = _call(
            "cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle
        )
        minor = _call(
            "cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle
        )
        self._architecture = 10 * major + minor
        self._context = _call(
            "cuDevicePrimaryCtxRetain", handle
        )  # the one that other libraries use
        self._capture_mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._functions: dict[str, Any] = {}
        with self:
            # It is ordered with the legacy default stream, on which DLPack hands memory over.
            self._stream = _call("cuStreamCreate", 0)

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise error(DeviceError, "cuda", "a GPU cannot be used after fork; use spawn")
        self.lock.acquire()
        try:
            _call("cuCtxPushCurrent", self._context)
        except BaseException:
            self.lock.release()
            raise

    def __exit__(self, *problem: Any) -> None:
        try:
            _call("cuCtxPopCurrent")
        finally:
            self.lock.release()

    # Memory

    def allocate(self, nbytes: int) -> DeviceBuffer:
        size = rounded_up(max(nbytes, 1))
        with self:
            if self.idle.get(size):
                return DeviceBuffer(self, self.idle[size].pop(), size)
            for is_last_try in (False, True):
                try:
                    return DeviceBuffer(self, int(_call("cuMemAlloc", size)), size)
                except MemoryError:
                    if not is_last_try:
                        self._free_idle()
        raise error(MemoryError, "cuda", f"{self.device!r} cannot allocate {size:,} bytes")

    def _free_idle(self) -> None:
        self.wait()
        for addresses in list(self.idle.values()):
            while addresses:
                _call("cuMemFree", addresses.pop())

    def within(self, owner: Any, address: int) -> DeviceBuffer:
        return DeviceBuffer(self, address, owner=owner)

    def copy_of(self, buffer: Buffer | DeviceBuffer, nbytes: int) -> DeviceBuffer:
        """From the host or from another GPU."""
        array, copy = buffer.array((nbytes,), np.dtype("uint8")), self.allocate(nbytes)
        self.upload(copy.address, array.ctypes.data, nbytes)
        return copy

    def _copy(self, name: str, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            with self:
                _call(name, target, source, nbytes, self._stream)

    def upload(self, target: int, source: int, nbytes: int) -> None:
        """The driver has staged pageable memory by the time it returns, so that can be reused."""
        self._copy("cuMemcpyHtoDAsync", target, source, nbytes)

    def download(self, target: int, source: int, nbytes: int) -> None:
        self._copy("cuMemcpyDtoHAsync", target, source, nbytes)
        self.wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._copy("cuMemcpyDtoDAsync", target, source, nbytes)

    def wait(self) -> None:
        with self:
            _call("cuStreamSynchronize", self._stream)

    # Work. These are called inside `with gpu`.

    def function(self, source: str) -> Any:
        if source not in self._functions:
            module = _call("cuModuleLoadData", nvrtc.cubin(source, self._architecture))
            self._functions[source] = _call("cuModuleGetFunction", module, b"kernel")
        return self._functions[source]

    def launch(self, function: Any, blocks: int, shared_bytes: int, table: int, frame: int) -> None:
        arguments = (table, frame), (ctypes.c_void_p, ctypes.c_void_p)
        _call(
            "cuLaunchKernel",
            function,
            blocks,
            1,
            1,
            BLOCK,
            1,
            1,
            shared_bytes,
            self._stream,
            arguments,
            0,
        )

    @functools.cached_property
    def blas(self) -> tuple[Any, int, DeviceBuffer]:
        cublas = _library("nvmath.bindings.cublas")
        handle, workspace = cublas.create(), self.allocate(_BLAS_WORKSPACE)
        cublas.set_stream(handle, int(self._stream))  # first, since it resets the workspace
        cublas.set_workspace(handle, workspace.address, _BLAS_WORKSPACE)
        return cublas, handle, workspace

    def multiply(
        self,
        dtype: DType,
        sizes: tuple[int, int, int],
        a: Operand,
        b: Operand,
        c: Operand,
        batch: int,
    ) -> None:
        """c = a @ b, for column-major matrices with `sizes` (rows, columns, terms)."""
        cublas, handle, _ = self.blas
        gemm = cublas.sgemm_strided_batched if dtype is float32 else cublas.dgemm_strided_batched
        factors = np.array([1, 0], dtype)
        one, zero = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
        gemm(handle, int(a[0]), int(b[0]), *sizes, one, *a[1:], *b[1:], zero, *c[1:], batch)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function that does the same launches as one CUDA graph."""
        _call("cuStreamBeginCapture", self._stream, self._capture_mode)
        try:
            work()
        finally:
            graph = _call("cuStreamEndCapture", self._stream)
        try:
            executable = _call("cuGraphInstantiate", graph, 0)
        finally:
            _call("cuGraphDestroy", graph)
        replay = functools.partial(_call, "cuGraphLaunch", executable, self._stream)
        weakref.finalize(replay, self._destroy, executable).atexit = False
        return replay

    def _destroy(self, executable: Any) -> None:
        if os.getpid() == self._process:
            self._driver.cuGraphExecDestroy(executable)
