"""The least time that each workload could take on this machine, in ms.

    python -m benchmarks.floors

By memory: its inputs and results, once each, at the speed of NumPy's copies on all cores. By
arithmetic: its graph's operations at the speed of NumPy's large matrix product. An `exp` counts as
the operations of its polynomial.
"""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.contestants import CONTESTANTS, WORKLOADS
from fusile._base import settings
from fusile._compiler.simplify import simplify
from fusile._compiler.thresholds import CPU
from fusile._graph.node import Kind, Node, topological
from fusile._inspect.observing import observing


def bytes_per_second(size: int) -> float:
    """For so many bytes, half of them read and half written, which caches may hold."""
    pairs = np.ones((settings.threads, 2, size // 8 // settings.threads), "float32")

    def copy(pair: np.ndarray) -> float:
        return min(timeit.repeat(lambda: np.positive(*pair), number=20, repeat=5)) / 20

    with ThreadPoolExecutor(settings.threads) as threads:
        return pairs.nbytes / max(threads.map(copy, pairs))


def operations_per_second(n: int = 2048) -> float:
    a, b = np.ones((2, n, n), "float32")
    return 2 * n**3 / min(timeit.repeat(lambda: a @ b, number=1, repeat=10))


def operations(node: Node) -> int:
    if node.op.kind is Kind.MATMUL:
        return 2 * node.size * node.inputs[0].shape[-1]
    if node.op.kind is Kind.REDUCE:
        return node.inputs[0].size
    return node.size * node.op.cost if node.op.kind is Kind.MAP else 0


def needs(workload: str) -> tuple[int, int]:
    """The bytes and the operations of one step."""
    step, programs = CONTESTANTS["fusile.jit"].prepare(WORKLOADS[workload]), []
    step()

    def run(plan, capture, inputs, scalars, outputs) -> None:
        programs.append(plan.program)
        plan.run(inputs, scalars, outputs)

    with observing(run):
        step()
    graphs = [topological(simplify(x.outputs, CPU), lambda node: node.inputs) for x in programs]
    moved = sum(x.nbytes for x in {*programs[0].inputs, *programs[0].outputs})
    return moved, sum(operations(node) for graph in graphs for node in graph)


if __name__ == "__main__":
    peak = operations_per_second()
    print(f"{f'at {peak / 1e9:.0f} GFLOP/s':24}{'GB/s':>8}{'memory':>10}{'arithmetic':>12}")
    for name in WORKLOADS:
        moved, count = needs(name)
        speed = bytes_per_second(max(moved, 1 << 20))
        print(f"{name:24}{speed / 1e9:8.0f}{1e3 * moved / speed:10.2f}{1e3 * count / peak:12.2f}")
