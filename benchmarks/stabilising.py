"""What stabilising costs where nothing needs it: a value and its gradient, beside `fs.strict()`.

python -m benchmarks.stabilising [WORD]
"""

import contextlib
import sys
import time

import numpy as np

import fusile as fs

rng = np.random.default_rng(0)


def normal(*shape):
    return fs.asarray(rng.standard_normal(shape, "float32"))


def running_shares(x):
    return (fs.cumsum(fs.exp(x), 1) / fs.sum(fs.exp(x), 1, keepdims=True)).sum()


def cox(weights, x, died):
    risk = fs.exp(x @ weights)
    return fs.sum(died * fs.log(risk / fs.cumsum(risk)))


def kalman(logs, ys):
    q, r = fs.exp(logs[0]), fs.exp(logs[1])
    mean, variance, total = 0.0, 1.0, 0.0
    for y in ys:
        variance = variance + q
        spread, surprise = variance + r, y - mean
        gain = variance / spread
        mean, variance = mean + gain * surprise, (1 - gain) * variance
        total = total + fs.log(spread) + surprise**2 / spread
    return total


def log_product(w, h):
    return fs.log(fs.exp(w) @ fs.exp(h)).sum()


def sinkhorn(cost, epsilon=1.0):
    kernel, v = fs.exp(-cost / epsilon), fs.ones(len(cost))
    for _ in range(20):
        u = 1 / (kernel @ v)
        v = 1 / (kernel.T @ u)
    return u @ ((kernel * cost) @ v)


def scaled_hmm(emissions, moves):
    def step(alpha, emission):
        alpha = (alpha @ moves) * fs.exp(emission)
        total = alpha.sum(1, keepdims=True)
        return alpha / total, fs.log(total)

    return fs.scan(step, fs.ones(emissions.shape[1:]), emissions)[1].sum()


def distances(count):
    return fs.sum((normal(count, 1, 2) - normal(count, 2)) ** 2, 2)


CASES = {
    running_shares: lambda: [normal(256, 4096)],
    cox: lambda: [normal(16) / 4, normal(100_000, 16), normal(100_000) > 0],
    kalman: lambda: [normal(2), normal(100)],
    log_product: lambda: [normal(1024, 256), normal(256, 1024)],
    sinkhorn: lambda: [distances(1000)],
    scaled_hmm: lambda: [normal(200, 64, 16), fs.softmax(normal(16, 16)).numpy().copy()],
}


def milliseconds(function, args, context=contextlib.nullcontext) -> float:
    times = []
    with context():
        for _ in range(12):
            start = time.perf_counter()
            fs.eval(function(*args))
            times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def main(word: str = "") -> None:
    print(
        f"{'ms':16}{'plain':>9}{'strict':>9}{'multiple':>9}{'jit':>9}{'strict':>9}{'multiple':>9}"
    )
    for formula, make in CASES.items():
        if word in formula.__name__:
            args, row = [fs.asarray(x) for x in make()], []
            fs.eval(args)
            for function in (both := fs.value_and_grad(formula)), fs.jit(both):
                ours, strict = milliseconds(function, args), milliseconds(function, args, fs.strict)
                row += ours, strict, ours / strict
            print(f"{formula.__name__:16}" + "".join(f"{x:9.2f}" for x in row), flush=True)
    if word in "tiny":
        function, points = fs.jit(fs.value_and_grad(sinkhorn)), fs.random.rand(2, 1000, 2)
        square = fs.sum((points[0][:, None] - points[1]) ** 2, 2)
        for kind, cost in ("subnormal entries", square), ("scalings out of range", distances(1000)):
            usual, tiny = (milliseconds(function, [cost, epsilon]) for epsilon in (1.5, 0.005))
            print(f"Sinkhorn with {kind} takes {tiny / usual:.2f} times as long")


if __name__ == "__main__":
    main(*sys.argv[1:])
