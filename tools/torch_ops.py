"""Runs the ops of PyTorch's `OpInfo` table through `torch.compile(backend="fusile")`, beside eager.

    python tools/torch_ops.py [--samples 5] [--dtype float32] [--fallbacks] [PATTERN ...]

An op agrees if, on each sample, its results, its inputs afterwards and its gradients for random
cotangents are those of eager. It is native if each sample is one graph with no fallback.
It needs the packages `expecttest` and `hypothesis`.
"""

import argparse
import fnmatch
import logging
import warnings
from collections import Counter

import torch
from torch._dynamo.utils import counters
from torch.testing._internal import common_methods_invocations as table
from torch.utils._pytree import tree_leaves, tree_map_only

import fusile as fs

# Relative to each element, and to the largest one.
TOLERANCES = {torch.float16: (1e-2, 2e-3), torch.bfloat16: (5e-2, 2e-2), None: (1e-4, 1e-5)}
VERDICTS = "crashes", "disagrees", "agrees"
ROUTES = "falls back", "has no whole graph", "is native"
# Their elements are whatever was in memory.
UNINITIALISED = "empty* new_empty* resize_ resize_as_".split()


def spread(samples, count):
    """Evenly spaced, from the last to the first."""
    step = max((len(samples) - 1) / max(count - 1, 1), 1)
    return [samples[-1 - round(k * step)] for k in range(min(count, len(samples)))]


def copied(x):
    """With the same strides and offset, which some ops depend on."""
    if x.layout is not torch.strided:
        return x.detach().clone().requires_grad_(x.requires_grad)
    copy = torch.empty(0, dtype=x.dtype)
    copy.set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    copy = copy.conj() if x.is_conj() else copy
    return (copy._neg_view() if x.is_neg() else copy).detach().requires_grad_(x.requires_grad)


def outcome(function, sample):
    """The results, the inputs and their gradients, by name."""
    given = tree_map_only(torch.Tensor, copied, (sample.input, sample.args, sample.kwargs))
    torch.manual_seed(0)
    results = function(*given)
    inputs = [x for x in tree_leaves(given) if torch.is_tensor(x)]
    wanted = [x for x in inputs if x.requires_grad]
    if wanted:  # which drops what is not unique, such as the signs of eigenvectors
        results = sample.output_process_fn_grad(results)
    found = {"result": tree_leaves(results), "input": inputs}
    ends = [y for y in found["result"] if torch.is_tensor(y) and y.requires_grad]
    if ends := [y for y in ends if y.layout is torch.strided]:
        cotangents = [torch.randn(y.shape, dtype=y.dtype) for y in ends]
        gradients = torch.autograd.grad(ends, wanted, cotangents, allow_unused=True)
        found["gradient"] = [
            torch.zeros_like(x) if g is None else g for x, g in zip(wanted, gradients)
        ]
    return {f"{name} {k}": x for name, some in found.items() for k, x in enumerate(some)}


def difference(got, want, has_values):
    """How two outcomes differ, or None."""
    if got.keys() != want.keys():
        return f"it gives {', '.join(got)} for {', '.join(want)}"
    for name, a, b in zip(want, got.values(), want.values()):
        rtol, atol = TOLERANCES.get(getattr(b, "dtype", None), TOLERANCES[None])
        if torch.is_tensor(b) and b.layout is torch.strided:
            if not has_values:
                a, b = torch.zeros_like(a), torch.zeros_like(b)
            if not (b.is_floating_point() or b.is_complex()):
                rtol = atol = 0
            elif b.numel():
                atol *= max(b.detach().to(torch.complex128).abs().nan_to_num(0, 0).max().item(), 1)
        elif not isinstance(b, torch.Tensor | float | complex):
            if a != b:
                return f"{name} is {a}, not {b}"
            continue
        try:
            torch.testing.assert_close(a, b, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as problem:
            return f"{name}: {' '.join(str(problem).split()).removeprefix('Tensor-likes are ')}"
    return None


def trial(function, sample, want, has_values, **options):
    """Its verdict, and what went wrong."""
    torch._dynamo.reset()
    counters.clear()
    fs.torch_fallbacks(clear=True)
    try:
        got = outcome(torch.compile(function, **options), sample)
    except Exception as problem:
        return "crashes", f"{type(problem).__name__}: {' '.join(str(problem).split())[:300]}"
    found = difference(got, want, has_values)
    return ("agrees", None) if found is None else ("disagrees", found)


def route():
    """Who ran the last trial, and why."""
    if fallbacks := fs.torch_fallbacks():
        return "falls back", f"{fallbacks[0].op}: {fallbacks[0].reason[:150]}"
    if counters["graph_break"] or counters["stats"]["unique_graphs"] != 1:
        return "has no whole graph", "Dynamo breaks the graph, or finds no op in it"
    return "is native", None


def samples_of(op, dtype, count):
    """Some samples that eager can run, with their outcomes, and the function to run on them."""

    def function(x, args, kwargs):
        return op.op(x, *args, **kwargs)

    torch.manual_seed(0)
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_gradient = has_gradient and (dtype.is_floating_point or dtype.is_complex)
    usable = []
    for sample in op.sample_inputs("cpu", dtype, requires_grad=has_gradient):
        try:
            usable.append((sample, outcome(function, sample)))
        except (AssertionError, RuntimeError, TypeError):
            continue
    return function, spread(usable, count)


def judged(name, op, options):
    """The verdicts and routes of an op's samples. It prints the first sample of each bad kind."""
    function, samples = samples_of(op, getattr(torch, options.dtype), options.samples)
    has_values = not any(fnmatch.fnmatch(name, pattern) for pattern in UNINITIALISED)
    found = Counter()
    for sample, want in samples:
        given = function, sample, want, has_values
        verdict, problem = trial(*given, backend="fusile", dynamic=options.dynamic)
        who, why = route()
        if problem and trial(*given, backend="eager", dynamic=options.dynamic)[0] == verdict:
            problem = f"(so does Dynamo with no back end) {problem}"
        if problem and not found[verdict]:
            print(f"{name} {verdict}: {problem}\n    on {sample.summary()}", flush=True)
        if why and options.fallbacks and not found[who]:
            print(f"{name} {who}: {why}", flush=True)
        found.update([verdict, who])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of ops, as in 'linalg.*'")
    parser.add_argument("--samples", type=int, default=5, help="how many of each op")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    parser.add_argument("--fallbacks", action="store_true", help="print why an op is not native")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    # The table seeds each random op in a way that Dynamo cannot trace. `outcome` does it instead.
    table.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)

    ops, samples = Counter(), Counter()
    for op in table.op_db:
        is_chosen = any(fnmatch.fnmatch(op.full_name, pattern) for pattern in options.patterns)
        is_chosen = is_chosen and getattr(torch, options.dtype) in op.supported_dtypes("cpu")
        if is_chosen and (found := judged(op.full_name, op, options)):
            samples += found
            for worst_first in VERDICTS, ROUTES:
                ops[next(kind for kind in worst_first if found[kind])] += 1
    totals = [sum(counts[kind] for kind in VERDICTS) for counts in (ops, samples)]
    print(f"\nOf {totals[0]} ops and {totals[1]} samples, with PyTorch {torch.__version__}:")
    for kind in *VERDICTS[::-1], *ROUTES[::-1]:
        shares = [f"{c[kind]:6} {c[kind] / max(n, 1):6.1%}" for c, n in zip((ops, samples), totals)]
        print(f"{kind:20}", *shares)


if __name__ == "__main__":
    main()
