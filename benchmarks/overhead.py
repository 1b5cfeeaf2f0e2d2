"""What Python costs where the tensors are tiny, without `jit`, beside eager PyTorch.

python -m benchmarks.overhead
"""

import statistics
import subprocess
import sys
import time

import torch

import fusile as fs

TURNS, ROUNDS = 300, 15


def tiny_ops_and_backward(lib) -> None:
    x = w = lib.ones(8, requires_grad=True)
    for _ in range(TURNS):
        x = lib.tanh(x * w + 0.1)
    x.sum().backward()
    w.grad.tolist()


def a_scalar_read_each_turn(lib) -> None:
    x, w = lib.ones(8), lib.ones(8)
    for _ in range(TURNS):
        x = lib.tanh(x * w + 0.1)
        if x.sum().item() > 100:
            break


def call_microseconds(backend: str | None) -> list[float]:
    """Of a PyTorch function: without a gradient, and as a loss with its backward pass."""

    def function(x, y):
        return (x * y + 1).tanh().sum()

    run = torch.compile(function, backend=backend) if backend else function
    x, w = torch.ones(8), torch.ones(8, requires_grad=True)
    calls = lambda: run(x, x), lambda: run(w, x).backward()
    return [1e6 * statistics.median(seconds(call) for _ in range(3000)) for call in calls]


def seconds(function, *arguments) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def import_seconds(name: str) -> float:
    source = f"import time; t = time.perf_counter(); import {name}; print(time.perf_counter() - t)"
    runs = [subprocess.check_output([sys.executable, "-c", source]) for _ in range(5)]
    return statistics.median(map(float, runs))


if __name__ == "__main__":
    print(f"{'':32}{'torch':>10}{'fusile':>10}{'multiple':>10}")
    for loop in tiny_ops_and_backward, a_scalar_read_each_turn:
        rounds = [[seconds(loop, lib) for lib in (torch, fs)] for _ in range(ROUNDS)]
        theirs, ours = (1e6 * statistics.median(times) / TURNS for times in zip(*rounds))
        print(f"{loop.__name__ + ', µs':32}{theirs:10.1f}{ours:10.1f}{ours / theirs:10.2f}")
    for backend in None, "eager", "fusile":  # the second is Dynamo alone
        title, (call, both) = f"back end {backend}, µs", call_microseconds(backend)
        print(f"{title:32}{call:10.1f} a call,{both:8.1f} with backward")
    theirs, ours = map(import_seconds, ["torch", "fusile"])
    print(f"{'import, s':32}{theirs:10.2f}{ours:10.2f}{ours / theirs:10.2f}")
