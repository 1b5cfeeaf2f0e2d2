"""Stands in for the CUDA driver and cuBLAS, under the back end's own launch code.

Kernels are the real CUDA source, built with g++. Misuse that a driver would refuse fails here too.
"""

import ctypes
import functools
import subprocess
from pathlib import Path

import numpy as np
from cuda.bindings import driver as real

from fusile._backends.cuda.kernels import prelude

HERE = Path(__file__).parent
OK = real.CUresult.CUDA_SUCCESS
GUARD = 64
# A misaligned vector load would fault on a device, so it traps here.
FLAGS = ["-std=c++17", "-w", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
# The process has the C library already, and linking it takes as long as compiling a kernel.
LINKING = ["-shared", "-pipe", "-nostdlib", "-lgcc"]


def queued(function):
    """Work for the stream, which a capture records and does not do."""

    @functools.wraps(function)
    def call(self, *args):
        assert self.contexts, "no context is current"
        work = functools.partial(function, self, *args)
        if self.captured is None:
            work()
        else:
            self.captured.append(work)
        return (OK,)

    return call


class Driver:
    CUdevice_attribute, CUstreamCaptureMode = real.CUdevice_attribute, real.CUstreamCaptureMode

    def __init__(self, folder):
        self.folder, self.capacity = folder, 1 << 31
        self.memory, self.sources, self.contexts, self.captured = {}, [], 0, None
        self.launches = self.graph_launches = self.products = 0
        header = folder / "all.h"
        header.write_text((HERE / "device.h").read_text() + prelude())
        subprocess.run(["g++", *FLAGS, header], check=True)  # precompiles it
        self.threads = self._build(HERE / "threads.cpp", "-O2", "-lc", mode=ctypes.RTLD_GLOBAL)

    def _build(self, source, *options, mode=ctypes.RTLD_LOCAL):
        library = self.folder / f"{source.stem}.so"
        subprocess.run(["g++", *FLAGS, source, *options, *LINKING, "-o", library], check=True)
        return ctypes.CDLL(library, mode)

    def _now(self):
        assert self.contexts and self.captured is None

    def cuInit(self, Flags):
        return (OK,)

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGet(self, ordinal):
        return OK, real.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attrib, dev):
        return OK, 8 if attrib.name.endswith("MAJOR") else 0

    def cuDevicePrimaryCtxRetain(self, dev):
        return OK, real.CUcontext(1)

    def cuCtxPushCurrent(self, ctx):
        self.contexts += 1
        return (OK,)

    def cuCtxPopCurrent(self):
        self.contexts -= 1
        return OK, real.CUcontext(1)

    def cuStreamCreate(self, Flags):
        self._now()
        return OK, real.CUstream(7)

    def cuStreamSynchronize(self, hStream):
        self._now()
        for memory, start, size in self.memory.values():
            assert (memory[:start] == 255).all() and (memory[start + size :] == 255).all()
        return (OK,)

    def cuMemAlloc(self, bytesize):
        self._now()
        if bytesize + sum(size for _, _, size in self.memory.values()) > self.capacity:
            return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
        memory = np.full(bytesize + 2 * GUARD + 256, 255, np.uint8)
        start = GUARD + -(memory.ctypes.data + GUARD) % 256
        self.memory[memory.ctypes.data + start] = memory, start, bytesize
        return OK, real.CUdeviceptr(memory.ctypes.data + start)

    def cuMemFree(self, dptr):
        self._now()
        del self.memory[dptr]
        return (OK,)

    def _holds(self, address, size):
        return any(k <= address <= k + n - size for k, (_, _, n) in self.memory.items())

    def _copy(self, target, source, size, sides):
        self._now()
        assert (self._holds(target, size), self._holds(source, size)) == sides
        ctypes.memmove(target, source, size)
        return (OK,)

    def cuMemcpyHtoDAsync(self, dstDevice, srcHost, ByteCount, hStream):
        return self._copy(dstDevice, srcHost, ByteCount, (True, False))

    def cuMemcpyDtoHAsync(self, dstHost, srcDevice, ByteCount, hStream):
        return self._copy(dstHost, srcDevice, ByteCount, (False, True))

    def cuMemcpyDtoDAsync(self, dstDevice, srcDevice, ByteCount, hStream):
        return self._copy(dstDevice, srcDevice, ByteCount, (True, True))

    def cuModuleLoadData(self, image):
        self._now()
        self.sources.append(image.decode())
        path = self.folder / f"kernel{len(self.sources)}.cpp"
        path.write_bytes(image)
        return OK, self._build(path, "-include", self.folder / "all.h")

    def cuModuleGetFunction(self, hmod, name):
        return OK, ctypes.cast(hmod[name.decode()], ctypes.c_void_p)

    @queued
    def cuLaunchKernel(
        self, f, gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
        sharedMemBytes, hStream, kernelParams, extra
    ):  # fmt: skip
        assert (gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ) == (1, 1, 256, 1, 1)
        assert gridDimX > 0 and sharedMemBytes <= 46 << 10
        self.launches += 1
        arguments = [kind(value) for value, kind in zip(*kernelParams)]
        assert self.threads.launch(f, gridDimX, sharedMemBytes, *arguments) == 0

    def cuStreamBeginCapture(self, hStream, mode):
        self._now()
        self.captured = []
        return (OK,)

    def cuStreamEndCapture(self, hStream):
        graph, self.captured = self.captured, None
        return OK, graph

    def cuGraphInstantiate(self, hGraph, flags):
        return OK, list(hGraph)

    def cuGraphDestroy(self, hGraph):
        hGraph.clear()
        return (OK,)

    def cuGraphExecDestroy(self, hGraphExec):
        hGraphExec.clear()
        return (OK,)

    @queued
    def cuGraphLaunch(self, hGraphExec, hStream):
        self.graph_launches += 1
        for work in hGraphExec:
            work()

    # cuBLAS

    def create(self):
        self._now()
        return 1

    def set_stream(self, handle, stream_id):
        assert stream_id == 7

    def set_workspace(self, handle, workspace, workspace_size_in_bytes):
        assert self._holds(workspace, workspace_size_in_bytes) and not workspace % 256

    def sgemm_strided_batched(self, *args):
        self._gemm(np.float32, *args)

    def dgemm_strided_batched(self, *args):
        self._gemm(np.float64, *args)

    def _gemm(self, dtype, handle, transa, transb, m, n, k, alpha, *rest):
        *operands, beta, c, ldc, stride_c, batch_count = rest
        size = np.dtype(dtype).itemsize
        assert [np.frombuffer(ctypes.string_at(x, size), dtype)[0] for x in (alpha, beta)] == [1, 0]

        def matrices(is_transposed, rows, columns, address, leading, stride):
            rows, columns = (columns, rows) if is_transposed else (rows, columns)
            span = size * ((batch_count - 1) * stride + (columns - 1) * leading + rows)
            assert leading >= rows and self._holds(address, span)
            memory = (ctypes.c_char * span).from_address(address)
            strides = size * stride, size, size * leading
            found = np.ndarray((batch_count, rows, columns), dtype, memory, 0, strides)
            return found.mT if is_transposed else found

        a, b = matrices(transa, m, k, *operands[:3]), matrices(transb, k, n, *operands[3:])
        self._multiply(a, b, matrices(False, m, n, c, ldc, stride_c))

    @queued
    def _multiply(self, a, b, c):
        self.products += 1
        with np.errstate(all="ignore"):
            c[...] = a @ b
