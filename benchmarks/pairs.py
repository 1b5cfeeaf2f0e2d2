"""A log-sum-exp over all pairs of two point clouds, with its gradient, beside KeOps.

python -m benchmarks.pairs [POINTS] [FEATURES]
"""

import importlib.util
import subprocess
import sys
import time

import numpy as np

from benchmarks.timing import peak_megabytes


def with_fusile(x, y, expanded=False):
    import fusile as fs

    def loss(x, y):
        if expanded:
            d2 = fs.sum(x * x, axis=1)[:, None] + fs.sum(y * y, axis=1) - 2 * x @ y.T
        else:
            d2 = fs.sum((x[:, None] - y[None]) ** 2, axis=2)
        return -fs.mean(fs.log(fs.sum(fs.exp(-d2), axis=1)))

    value, slope = fs.value_and_grad(loss)(fs.asarray(x), fs.asarray(y))
    fs.eval(value, slope)
    return float(value), np.asarray(slope)


def inside_pytorch(x, y):
    import torch

    def loss(x, y):
        return -torch.log(torch.exp(-((x[:, None] - y[None]) ** 2).sum(2)).sum(1)).mean()

    x, y = torch.tensor(x, requires_grad=True), torch.tensor(y)
    value = torch.compile(loss, backend="fusile")(x, y)
    return value.item(), torch.autograd.grad(value, x)[0].numpy()


def with_keops(x, y):
    import torch
    from pykeops.torch import LazyTensor

    x, y = torch.tensor(x, requires_grad=True), torch.tensor(y)
    d2 = ((LazyTensor(x[:, None]) - LazyTensor(y[None])) ** 2).sum(2)
    value = -(-d2).logsumexp(1).mean()
    return value.item(), torch.autograd.grad(value, x)[0].numpy()


WAYS = {
    "fusile": with_fusile,
    "fusile, as a matmul": lambda x, y: with_fusile(x, y, expanded=True),
    "torch, through fusile": inside_pytorch,
    "pykeops": with_keops,
}


def measure(way: str, points: int, features: int) -> None:
    clouds = np.random.default_rng(0).standard_normal((2, points, features), "float32")
    clouds *= (3 / features) ** 0.5
    times = []
    for _ in range(2):  # the first run compiles
        start = time.perf_counter()
        value, slope = WAYS[way](*clouds)
        times.append(time.perf_counter() - start)
    found = f"value {value:.5f}, gradient norm {np.linalg.norm(slope):.5g}"
    print(f"{way:22} {times[-1]:8.2f} s {peak_megabytes():6.0f} MB   {found}")


if __name__ == "__main__":
    points, features, *chosen = sys.argv[1:] + ["20000", "3"][len(sys.argv) - 1 :]
    if chosen:
        measure(chosen[0], int(points), int(features))
    else:
        for way in WAYS:
            if importlib.util.find_spec(way.partition(",")[0]):
                subprocess.run([sys.executable, "-m", "benchmarks.pairs", points, features, way])
