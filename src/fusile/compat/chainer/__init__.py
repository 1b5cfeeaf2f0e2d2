"""Chainer 7.8.1.

variable, _operators      variables and parameters, which wrap engine tensors
_backprop, _history       the backward pass, and the record of who made what
_leftovers                what an optimizer's step computes besides the parameters
_arrays, _placement       the arrays that programs see, and their devices
_builtin, functions       formulas as functions of variables
function, function_node   functions that users write
link, sequential, links   models; link_hook watches them
distributions             probability distributions
initializer, initializers initial values
configuration             settings such as `train`
utils, gradient_check, testing, computational_graph   helpers for users' code
backend, backends, _chainerx   devices
optimizer, optimizers, optimizer_hooks   updates
serializer, serializers, _conversion   checkpoints
dataset, datasets, iterators, training, reporter   the training loop
_paths                    the original's long module paths
"""

# ruff: noqa: F401
from typing import TextIO

import numpy as np

import fusile as fs
from fusile.compat.chainer import (
    _operators,
    _paths,
    backend,
    backends,
    computational_graph,
    configuration,
    dataset,
    datasets,
    distributions,
    function,
    function_node,
    functions,
    gradient_check,
    initializer,
    initializers,
    iterators,
    link,
    link_hook,
    links,
    optimizer,
    optimizer_hooks,
    optimizers,
    reporter,
    serializer,
    serializers,
    testing,
    training,
    utils,
    variable,
)
from fusile.compat.chainer._backprop import backward, grad
from fusile.compat.chainer.backend import get_device, using_device
from fusile.compat.chainer.backends import cuda
from fusile.compat.chainer.backends.cuda import should_use_cudnn
from fusile.compat.chainer.configuration import (
    config,
    force_backprop_mode,
    get_dtype,
    global_config,
    is_debug,
    no_backprop_mode,
    set_debug,
    using_config,
)
from fusile.compat.chainer.distributions import (
    Distribution,
    cross_entropy,
    kl_divergence,
    register_kl,
)
from fusile.compat.chainer.function import Function, FunctionAdapter
from fusile.compat.chainer.function_node import FunctionNode
from fusile.compat.chainer.initializer import Initializer
from fusile.compat.chainer.link import Chain, ChainList, DeviceResident, Link
from fusile.compat.chainer.link_hook import LinkHook
from fusile.compat.chainer.optimizer import GradientMethod, Optimizer, UpdateRule
from fusile.compat.chainer.reporter import (
    DictSummary,
    Reporter,
    Summary,
    get_current_reporter,
    report,
    report_scope,
)
from fusile.compat.chainer.sequential import Sequential
from fusile.compat.chainer.serializer import AbstractSerializer, Deserializer, Serializer
from fusile.compat.chainer.variable import Parameter, Variable, as_array, as_variable

__version__ = "7.8.1"
disable_experimental_feature_warning = False
_backend = backend
basic_math = functions

_operators.install()
_paths.install()


def _get_link_hooks() -> dict[str, LinkHook]:
    return link_hook.active.hooks


def get_array_types() -> tuple[type, ...]:
    return np.ndarray, cuda.ndarray


def get_cpu_array_types() -> tuple[type, ...]:
    return (np.ndarray,)


def is_arrays_compatible(arrays: list[object]) -> bool:
    return utils.type_check.same_types(*[x for x in arrays if x is not None])


def print_runtime_info(out: TextIO | None = None) -> None:
    print(f"Chainer: {__version__}, on fusile {fs.__version__}\nNumPy: {np.__version__}", file=out)
