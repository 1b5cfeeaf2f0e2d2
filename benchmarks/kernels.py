"""User kernels beside the same formula on tensors, and beside Numba where they loop.

python -m benchmarks.kernels
"""

import math
import time

import numba
import numpy as np

import fusile as fs

rng = np.random.default_rng(0)


def race(title, ours, theirs, rival):
    """The two take turns, so that both see the same machine."""
    np.testing.assert_allclose(ours(), theirs(), 1e-3, 1e-4)
    best = [math.inf, math.inf]
    for _ in range(5):
        for k, function in enumerate((ours, theirs)):
            time.sleep(0.2)  # the other's threads stop spinning
            for _ in range(5):
                start = time.perf_counter()
                function()
                best[k] = min(best[k], time.perf_counter() - start)
    print(f"{title:26} {1e3 * best[0]:7.2f} ms  {best[0] / best[1]:5.2f}× the time of {rival}")


def computed(function, *args, **options):
    args = [fs.asarray(x) for x in args]
    return lambda: np.asarray(function(*args, **options))


def straight():
    x, t = rng.standard_normal((2, 4096, 1024), "float32")

    @fs.kernel
    def gated(x, t):
        if x > 0:
            return x * math.tanh(t)
        return 0.1 * math.expm1(x)

    tensors = computed(lambda x, t: fs.where(x > 0, x * fs.tanh(t), 0.1 * fs.expm1(x)), x, t)
    in_c = fs.elementwise("T x, T t", "T y", "y = x > 0 ? x * tanh(t) : 0.1f * expm1(x)")
    race("gate, in C", computed(in_c, x, t), tensors, "tensors")
    race("gate, in Python", computed(gated, x, t), tensors, "tensors")
    distance = fs.reduce("T x, T t", "T y", "(x - t) * (x - t)", "a + b", "y = sqrt(a)", 0)
    tensors = computed(lambda x, t: fs.sqrt(fs.sum((x - t) ** 2, axis=1)), x, t)
    race("distance, in C", computed(distance, x, t, axis=1), tensors, "tensors")


def tree_loss(row, word, x, w, begins, nodes, signs):
    loss = 0.0
    for p in range(begins[word], begins[word + 1]):
        dot = 0.0
        for k in range(x.shape[1]):
            dot += x[row, k] * w[nodes[p], k]
        loss += math.log1p(math.exp(-signs[p] * dot))
    return loss


def escape_time(real, imaginary):
    x, y, steps = 0.0, 0.0, 0
    while x * x + y * y < 4 and steps < 100:
        x, y, steps = x * x - y * y + real, 2 * x * y + imaginary, steps + 1
    return steps


def looping():
    words, x = rng.integers(0, 1000, 20_000), rng.standard_normal((20_000, 64))
    tree = np.arange(1001) * 12, rng.integers(0, 1000, 12_000), rng.choice([-1.0, 1.0], 12_000)
    args = (words, x, rng.standard_normal((1000, 64)) / 8, *tree)
    one_loss, one_time = numba.njit(tree_loss), numba.njit(escape_time)

    @numba.njit(parallel=True)
    def losses(words, x, w, begins, nodes, signs):
        found = np.empty(len(words))
        for row in numba.prange(len(words)):
            found[row] = one_loss(row, words[row], x, w, begins, nodes, signs)
        return found

    @numba.njit(parallel=True)
    def times(real, imaginary):
        found = np.empty(len(real), np.int64)
        for k in numba.prange(len(real)):
            found[k] = one_time(real[k], imaginary[k])
        return found

    in_c = fs.elementwise(
        "int64 word, raw T x, raw T w, raw int64 begins, raw int64 nodes, raw T signs",
        "T loss",
        """
        const int n = x.shape()[1];
        loss = 0;
        for (int p = begins[word]; p < begins[word + 1]; p++) {
            T dot = 0;
            for (int k = 0; k < n; k++) dot += x[i * n + k] * w[nodes[p] * n + k];
            loss += log1p(exp(-signs[p] * dot));
        }""",
    )
    in_python = computed(fs.kernel(tree_loss), np.arange(len(words)), *args)
    race("tree softmax, in C", computed(in_c, *args), lambda: losses(*args), "Numba")
    race("tree softmax, in Python", in_python, lambda: losses(*args), "Numba")
    points = rng.uniform(-1.5, 1, (2, 200_000))
    ours = computed(fs.kernel(escape_time), *points)
    race("escape time, in Python", ours, lambda: times(*points), "Numba")


if __name__ == "__main__":
    straight()
    looping()
