"""Runs a PyTorch function in eager mode and through the back end, side by side."""

import torch

import fusile as fs


def compiled(function, **options):
    return torch.compile(function, backend="fusile", **options)


def fresh(x):
    """A leaf with the same elements and strides."""
    if not torch.is_tensor(x):
        return x
    return x.detach().clone().requires_grad_(x.requires_grad)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def outcome(function, args):
    """The results with their strides, the gradients, and the arguments afterwards."""
    torch.manual_seed(0)
    args = list(map(fresh, args))
    results = function(*args)
    results = list(results) if isinstance(results, tuple | list) else [results]
    outputs = [y for y in results if torch.is_tensor(y) and y.requires_grad]
    wanted = [x for x in args if torch.is_tensor(x) and x.requires_grad]
    seeds = [torch.randn(y.shape, dtype=y.dtype) for y in outputs]
    gradients = outputs and torch.autograd.grad(outputs, wanted, seeds, allow_unused=True)
    kinds = [(y.stride(), y.requires_grad) for y in results if torch.is_tensor(y)]
    return results, kinds, list(gradients), args


def assert_like_eager(function, *args, fallbacks=(), twin=None, **tolerances):
    """`fallbacks` are the ops that have to run in PyTorch."""
    fs.torch_fallbacks(clear=True)
    found, expected = outcome(twin or compiled(function), args), outcome(function, args)
    torch.testing.assert_close(found, expected, **tolerances)
    assert [x.op for x in fs.torch_fallbacks()] == list(fallbacks), fs.torch_fallbacks()
