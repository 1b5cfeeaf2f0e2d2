"""The vocabulary of `load`: PyTorch's tensors become fusile's, and its small types plain values."""

import argparse
import math
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any, NoReturn

import ml_dtypes
import numpy as np

from fusile._base import dtypes
from fusile._base.dtypes import DType
from fusile._io.nesting import as_loaded
from fusile._io.pytorch.vocabulary import Storage, Vocabulary, exactly
from fusile._io.refusals import Unreadable
from fusile._io.safetensors import CODES, MOST_AXES
from fusile._tensor.tensor import Tensor

_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL | set(CODES)}  # PyTorch has the same names
_STORED = {
    "Untyped": np.uint8,
    "Bool": np.bool_,
    "Byte": np.uint8,
    "Char": np.int8,
    "Short": np.int16,
    "Int": np.int32,
    "Long": np.int64,
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Float": np.float32,
    "Double": np.float64,
    "ComplexFloat": np.complex64,
    "ComplexDouble": np.complex128,
}
_PUT_OFF = {"conj": np.conj, "neg": np.negative}
_WHOLE = "save its state_dict() instead, with torch.save(x.state_dict(), path)"
_EARLY = "an object of PyTorch 0.3 or earlier; `fusile convert` reads such files"
# What the names that people most often meet mean, by how they start.
_REFUSED = {
    "torch.nn.modules.": f"a whole model, which is made of code; {_WHOLE}",
    "torch.optim.": f"a whole optimizer or scheduler, which is made of code; {_WHOLE}",
    "torch._utils._rebuild_sparse": "a sparse tensor; call to_dense() before saving",
    "torch._utils._rebuild_qtensor": "a quantised tensor; call dequantize() before saving",
    "torch._utils._rebuild_nested": "a nested tensor; call unbind() before saving",
    "torch._utils._rebuild_meta": "a tensor on the meta device, which has no values",
    "torch._utils._rebuild_wrapper": "a subclass of tensor that is made of code, such as DTensor",
    "torch.autograd.variable.": _EARLY,
    **{f"torch{place}.{x}Tensor": _EARLY for x in _STORED for place in ("", ".cuda")},
}
_LEAVES = (Tensor, np.ndarray, np.generic, np.dtype, int, float, complex, str, bytes, bytearray)


class _StorageClass:
    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)


class Tensors(Vocabulary):
    """Each tensor is a copy on the CPU, with no gradient."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self.names |= {f"torch.{name}": dtype for name, dtype in _DTYPES.items()}
        for module in ("torch", "torch.cuda", "torch.storage"):
            self.names |= {f"{module}.{k}Storage": _StorageClass(x) for k, x in _STORED.items()}
        self.names["torch.Tensor"] = Tensor
        self.define("torch._utils._rebuild_tensor", self.tensor)
        self.define("torch._utils._rebuild_tensor_v2", self._typed)
        self.define("torch._utils._rebuild_tensor_v3", self._untyped)
        self.define("torch._tensor._rebuild_from_type_v2", self._with_attributes)
        self.define("torch._utils._rebuild_device_tensor_from_cpu_tensor", _moved)
        self.define("torch._utils._rebuild_parameter", _data)
        self.define("torch._utils._rebuild_parameter_with_state", _data)
        self.define("torch.nn.parameter.Parameter", _data)
        self.define("torch.Size", _integers)
        self.define("torch.device", _device)
        self.define("torch.torch_version.TorchVersion", lambda text: exactly(text, str))
        for module in ("pathlib", "pathlib._local"):
            self.define(f"{module}.PosixPath", lambda *parts: str(PurePosixPath(*parts)))
            self.define(f"{module}.WindowsPath", lambda *parts: str(PureWindowsPath(*parts)))

    def find_other(self, module: str, name: str) -> NoReturn:
        dotted = f"{module[:100]}.{name[:100]}"
        dotted = dotted if dotted.isprintable() else repr(dotted)
        for start, what in _REFUSED.items():
            if dotted.startswith(start):
                raise Unreadable(f"it holds {what} (it names {dotted})")
        raise Unreadable(
            f"it names {dotted}, and loading runs no code. A checkpoint may hold tensors, NumPy "
            f"arrays and plain data. If that is the class of a whole model, {_WHOLE}"
        )

    def dtype_of(self, kind: Any) -> DType | None:
        return kind.dtype if type(kind) is _StorageClass else None

    def placed(self, storage: Storage, location: str) -> Storage:
        return storage

    def tensor(self, storage: Any, offset: int, size: Any, stride: Any) -> Tensor:
        return self._typed(storage, offset, size or (0,), stride or (1,), False, None)

    def _typed(
        self, storage: Any, offset: int, size: Any, stride: Any, _: Any, __: Any, bits: Any = None
    ) -> Tensor:
        return self._copy(storage, exactly(storage, Storage).dtype, offset, size, stride, bits)

    def _untyped(self, storage: Any, offset: int, size: Any, stride: Any, *rest: Any) -> Tensor:
        _, _, dtype, *bits = rest
        if not isinstance(dtype, np.dtype):
            raise Unreadable("it is damaged: a tensor in it has no dtype")
        return self._copy(exactly(storage, Storage), dtype, offset, size, stride, *bits)

    def _with_attributes(self, build: Any, kind: Any, arguments: Any, state: Any) -> Tensor:
        """The attributes are dropped."""
        return exactly(self.make(build, arguments, False), Tensor)

    def _copy(
        self, storage: Storage, dtype: DType, offset: int, size: Any, stride: Any, bits: Any = None
    ) -> Tensor:
        """`bits` has the conjugation and negation that PyTorch had put off."""
        shape, steps, width = _integers(size), _integers(stride), dtype.itemsize
        if len(steps) != len(shape) or min([exactly(offset, int), *shape, *steps]) < 0:
            raise Unreadable("a tensor in it has impossible sizes or strides")
        if 0 in shape:
            return as_loaded(np.empty(shape, dtype))
        last = offset + sum((n - 1) * step for n, step in zip(shape, steps))
        if last >= (count := len(storage) * storage.dtype.itemsize // width):
            raise Unreadable(
                f"a tensor of shape {shape}, with strides {steps} and offset {offset}, reaches "
                f"past its storage of {count:,} elements"
            )
        self.allowance.spend(math.prod(shape) * width, "its tensors")
        strides = [step * width if n > 1 else 0 for n, step in zip(shape, steps)]
        array: Any = np.ndarray(shape, dtype, storage.elements(), offset * width, strides)
        for name, is_set in exactly(bits or {}, dict).items():
            array = np.asarray(_PUT_OFF[name](array)) if is_set else array
        return as_loaded(array)


def _integers(items: Any = ()) -> tuple[int, ...]:
    if len(exactly(items, tuple, list)) > MOST_AXES:
        raise Unreadable(f"a tensor in it has over {MOST_AXES} axes")
    return tuple(exactly(n, int) for n in items)


def _data(tensor: Any, *flags: Any) -> Tensor:
    return exactly(tensor, Tensor)


def _moved(tensor: Any, dtype: Any, *flags: Any) -> Tensor:
    """A tensor of XLA or the like, which was saved through the CPU."""
    return exactly(tensor, Tensor).astype(dtype if isinstance(dtype, np.dtype) else tensor.dtype)


def _device(kind: str, index: int | None = None) -> str:
    return exactly(kind, str) + ("" if index is None else f":{exactly(index, int)}")


def checked_state(state: Any) -> Any:
    """`state`, if none of the vocabulary's own parts were left in it as values."""
    items, seen = [state], set()
    while items:
        x = items.pop()
        if x is None or isinstance(x, _LEAVES) or id(x) in seen:
            continue
        seen.add(id(x))
        if isinstance(x, argparse.Namespace):
            items += vars(x).values()
        elif isinstance(x, dict):
            items += [*x, *x.values()]
        elif isinstance(x, list | tuple | set | frozenset):
            items += x
        else:
            raise Unreadable("it holds a storage, a class, a function or a NumPy dtype as a value")
    return state
