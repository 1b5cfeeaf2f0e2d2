"""The dialect of PyTorch 0.1 to 0.3, where Tensors and Variables are different things.

_values         the two classes, and how they share elements
_ops            their operations, as functions of the engine's tensors
_calling        calls such a function by the rules of either class
_operations     makes functions, methods and operators of them
_methods        the other methods
_creation, _storage, _printing
_files          the checkpoint formats, behind `serialization` and `_conversion`
autograd, nn, optim, utils, backends, cuda, distributions, legacy, multiprocessing
                are the original's packages
"""

# ruff: noqa: F401

from typing import Any

from fusile.compat._common import missing, versions
from fusile.compat.torch import (
    _methods,
    _operations,
    _storage,
    _values,
    autograd,
    backends,
    cuda,
    distributions,
    multiprocessing,
    nn,
    optim,
    serialization,
    utils,
)
from fusile.compat.torch._creation import (
    Generator,
    arange,
    eye,
    from_numpy,
    get_rng_state,
    initial_seed,
    is_storage,
    is_tensor,
    linspace,
    logspace,
    manual_seed,
    ones,
    rand,
    randn,
    randperm,
    set_default_tensor_type,
    set_rng_state,
    typename,
    zeros,
)
from fusile.compat.torch._creation import inclusive_range as range
from fusile.compat.torch._printing import set_printoptions
from fusile.compat.torch._values import Size
from fusile.compat.torch.serialization import load, save

_RELEASES = {"0.3": "0.3.1", "0.2": "0.2.0", "0.1": "0.1.12"}

Tensor: Any = _values.BY_NAME["torch.FloatTensor"]
Storage: Any = _storage.CLASSES[Tensor._dtype]
_TensorBase = _values.Tensor


def numel(input: Any) -> int:
    return input.numel()


def set_num_threads(count: int) -> None:
    """It changes nothing: FUSILE_NUM_THREADS sizes the engine's pool."""


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _RELEASES[versions.chosen["torch"]]
    if name == "compile":  # missing, and not a function that fails, as programs ask `hasattr`
        raise missing.NotProvided(
            f"{missing.message('torch.compile')}, which has taken the name `torch` in this "
            'process. torch.compile(f, backend="fusile") and fs.to_torch(f) need the real PyTorch: '
            "run the program with `python`, and without installing the dialect"
        )
    return missing.names_of(__name__)(name)


globals().update({x.__name__: x for x in _values.CLASSES.values() if not x.is_cuda})
globals().update({x.__name__: x for x in _storage.CLASSES.values()}, **_operations.FUNCTIONS)
