"""Values, gradients and order. Every rank knows all ranks' inputs, and so the right answer."""

import multiprocessing
import os
from contextlib import contextmanager

import numpy as np
from checks import RANK, SIZE, close, own, raises, run

import fusile as fs
from fusile import distributed as dist
from fusile._base import settings
from fusile.distributed import _exchanges, _transfers

TOTAL = SIZE * (SIZE + 1) // 2

# The collective, and each rank's result as a function of every rank's input.
COLLECTIVES = [
    (dist.all_reduce, lambda xs: [xs.sum(0)] * SIZE),
    (lambda x: dist.all_reduce(x, "mean"), lambda xs: [xs.mean(0)] * SIZE),
    (lambda x: dist.all_reduce(x, "max"), lambda xs: [xs.max(0)] * SIZE),
    (lambda x: dist.all_reduce(x, op="min"), lambda xs: [xs.min(0)] * SIZE),
    (dist.all_gather, lambda xs: [fs.concat(list(xs))] * SIZE),
    (dist.reduce_scatter, lambda xs: fs.array_split(xs.sum(0), SIZE)),
    (lambda x: dist.reduce_scatter(x, "mean"), lambda xs: fs.array_split(xs.mean(0), SIZE)),
    (lambda x: dist.broadcast(x, SIZE - 1), lambda xs: [xs[-1]] * SIZE),
    (dist.global_mean, lambda xs: [xs.mean()] * SIZE),
]


@contextmanager
def counting(expected):
    transfer, seen = _exchanges._transfer, []
    _exchanges._transfer = lambda *arguments: seen.append(transfer(*arguments))
    yield
    _exchanges._transfer = transfer
    assert len(seen) == expected, len(seen)


def check_values():
    for dtype in (fs.float32, fs.bfloat16, fs.int64, fs.bool):
        for shape in [(5, 2), (1,), (0, 3), (2, 0)] if dtype is fs.float32 else [(5, 2)]:
            xs = fs.random.randint(0, 9, (SIZE, *shape)).to(dtype)
            for collective, formula in COLLECTIVES:
                expected = formula(xs.double())[RANK]
                close(collective(xs[RANK]), expected, 2**-8 if dtype is fs.bfloat16 else 1e-6)
            assert dist.all_gather(xs[RANK]).dtype is dist.all_reduce(xs[0], "max").dtype is dtype
    close(dist.all_gather(RANK), range(SIZE))
    close(dist.all_gather(fs.full((RANK,), RANK)), np.repeat(range(SIZE), range(SIZE)))
    for how in ("max", "min"):
        assert fs.all(fs.isnan(dist.all_reduce(fs.where(fs.arange(SIZE) == RANK, fs.nan, 1), how)))


def check_complex_values():
    for dtype in (np.complex64, np.complex128):
        xs = np.random.default_rng(0).normal(size=(SIZE, 5, 4)).view(complex).astype(dtype)
        for collective, formula in COLLECTIVES[:2] + COLLECTIVES[4:]:
            found = collective(fs.asarray(xs[RANK]))
            assert found.dtype == dtype
            np.testing.assert_allclose(found, formula(xs)[RANK], 100 * np.finfo(dtype).eps)


def check_more_than_fits_one_call():
    most, _transfers.MOST_BYTES = _transfers.MOST_BYTES, 24
    check_values()
    check_complex_values()
    _transfers.MOST_BYTES = most


def check_gradients():
    xs = fs.random.randn(SIZE, 4, 2)
    xs[:, 0] = 1  # ties
    for collective, formula in COLLECTIVES:

        def here(x, collective=collective):
            return fs.sum(collective(x) ** 2) * (RANK + 1)

        def everywhere(xs, formula=formula):
            return sum(fs.sum(y**2) * (k + 1) for k, y in enumerate(formula(xs)))

        expected = fs.grad(everywhere)(xs)[RANK]
        slope = fs.grad(here)
        close((fs.jit(slope) if RANK else slope)(xs[RANK]), expected)


def check_second_gradients():
    def curvature(loss):
        return fs.grad(lambda x: fs.sum(fs.grad(loss)(x) ** 2))

    xs = fs.random.randn(SIZE, 4)
    for collective, formula in COLLECTIVES:
        expected = curvature(lambda xs, f=formula: sum(fs.sum(y**3) for y in f(xs)))(xs)
        close(curvature(lambda x, f=collective: fs.sum(f(x) ** 3))(xs[RANK]), expected[RANK])
    x = fs.ones(RANK, requires_grad=True)
    fs.sum(dist.all_gather(x) * (RANK + 1)).backward()
    close(x.grad, [TOTAL] * RANK)


def check_order():
    """Ranks use the results in different orders, drop different ones, and only one has `jit`."""

    def step(x):
        results = [dist.all_reduce(x * k) for k in (1, 10, 10)]
        dist.barrier()
        return results[::-1] if RANK == 1 else results[:1]

    for function in (step, fs.jit(step), fs.jit(step) if RANK else step):
        for _ in range(2):
            with counting(4):
                found = function(fs.full((2,), RANK + 1.0))
                close(found[0], [TOTAL * (10 if RANK == 1 else 1)] * 2)


def check_order_of_gradients():
    def step(a, b):
        first, second = dist.all_reduce(a), dist.all_reduce(b)
        return fs.sum(first + 10 * second if RANK else 10 * second + first)

    ones = fs.ones(2), fs.ones(2)
    slopes = fs.grad(step, (0, 1))
    for function in (slopes, fs.jit(slopes)):
        close(fs.stack(function(*ones)), [[SIZE] * 2, [10 * SIZE] * 2])
    a, b = (fs.ones(2, requires_grad=True) for _ in "ab")
    with counting(4):
        fs.jit(step)(a, b).backward()  # its result needs a history
    close(fs.stack([a.grad, b.grad]), [[SIZE] * 2, [10 * SIZE] * 2])


def check_never_twice():
    """One rank alone takes each of the paths on which the engine computes something again."""
    kept = []

    @fs.jit
    def leaking(x):
        total = dist.all_reduce(x)
        if RANK == 0:
            kept.append(total + 1)
        return total

    @fs.jit
    def overflowing(x, shift):
        return fs.sum(fs.exp(fs.cumsum(dist.all_reduce(x)) * shift) * x)

    for _ in range(3):
        with counting(2):
            close(leaking(fs.ones(2)), [SIZE] * 2)
            close(fs.stack(kept or [fs.full((2,), SIZE + 1)])[-1], [SIZE + 1] * 2)
            shift = 500.0 if RANK else 1.0
            found = fs.log(overflowing(fs.ones(2), shift))
            close(found, np.logaddexp(SIZE * shift, 2 * SIZE * shift))
    with counting(1), fs.detect_anomaly():
        try:
            fs.jit(lambda x: fs.log(dist.all_reduce(x) - 9 * RANK))(fs.ones(2))
            assert RANK == 0
        except FloatingPointError:
            assert RANK > 0


def check_custom_rules():
    @fs.custom_vjp
    def shared(x):
        return dist.all_reduce(x, "mean")

    shared.defvjp(lambda x: (shared(x), None), lambda _, g: (dist.all_reduce(g, "max"),))
    slope = fs.grad(lambda x: shared(shared(x)) * (RANK + 1))
    for function in (slope, fs.jit(slope)):
        close(function(fs.ones(())), SIZE)


def check_errors():
    """After each, the ranks are still in step."""
    with raises(RuntimeError, "rank 0 calls all_reduce(float32[1], 'sum'), and rank 1 calls"):
        dist.all_reduce(fs.ones(RANK + 1))
    with raises(RuntimeError, "rank 1 calls barrier()"):
        dist.barrier() if RANK else dist.broadcast(1)
    with raises(ValueError, "under jit every rank must bring as many rows"):
        fs.jit(dist.all_gather)(fs.ones(RANK + 1))
    with raises(fs.TraceError, "inside vmap, scan"):
        fs.scan(lambda total, x: (total + dist.all_reduce(x), x), 0.0, fs.ones(3))
    with raises(fs.TraceError, "jacobian"):
        fs.jacobian(dist.all_reduce)(fs.ones(2))
    close(dist.all_gather(own(fs.arange(7))), range(7))


def in_worker(queue):
    with raises(RuntimeError, "worker process"):
        dist.barrier()
    queue.put((dist.rank(), dist.size()))


def check_host():
    assert dist.local_rank() == RANK
    assert "FUSILE_NUM_THREADS" not in os.environ
    assert settings.threads == max(1, settings._usable_cores() // SIZE)
    context = multiprocessing.get_context("spawn" if RANK == 1 else "fork")
    worker = context.Process(target=in_worker, args=[queue := context.Queue()])
    worker.start()
    assert queue.get(timeout=60) == (RANK, SIZE)
    worker.join()


if __name__ == "__main__":
    run(globals())
