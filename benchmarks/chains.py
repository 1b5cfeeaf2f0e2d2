"""Small statistical loops under `fs.jit`, beside the same source under `jax.jit`, in ms.

    python -m benchmarks.chains [WORD ...]

The steps of these loops are short, so they measure what a step costs besides its
arithmetic. With words, it runs only the workloads whose names have one of them.
"""

import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import fusile as fs

DRAWS, LEAPS, GROUPS, POINTS = 1000, 10, 85, 900
EFFECTS = np.array([28, 8, -3, 7, -1, 1, 18, 12], "float32")
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18], "float32")
STATES, OBSERVED, STEPS = 4, 2, 1000

Workload = tuple[Callable[..., Any], list[np.ndarray]]


class Model(NamedTuple):
    energy: Callable[[Any], Any]
    size: int
    step: float


def eight_schools(xp: Any) -> Model:
    effects, errors = xp.asarray(EFFECTS), xp.asarray(ERRORS)

    def energy(q):
        mean, log_spread, offsets = q[0], q[1], q[2:]
        spread = xp.exp(log_spread)
        prior = (mean / 5) ** 2 / 2 + xp.log1p((spread / 5) ** 2) - log_spread
        residuals = (effects - mean - spread * offsets) / errors
        return prior + xp.sum(offsets**2) / 2 + xp.sum(residuals**2) / 2

    return Model(energy, 10, 0.2)


def grouped_regression(xp: Any) -> Model:
    """A line with an intercept for each group, which is too large to be a single kernel."""
    rng = np.random.default_rng(1)
    groups = xp.asarray(rng.integers(0, GROUPS, POINTS))
    x, y = map(xp.asarray, rng.normal(size=(2, POINTS)).astype("float32"))

    def energy(q):
        intercepts = q[0] + xp.exp(q[1]) * q[3:]
        return xp.sum(q**2) / 2 + xp.sum((y - intercepts[groups] - q[2] * x) ** 2) / 2

    return Model(energy, GROUPS + 3, 0.01)


def hamiltonian(
    lib: Any, chains: int | None, model: Callable[[Any], Model] = eight_schools
) -> Workload:
    """The noise is an argument, so that both libraries follow the same path."""
    xp, (energy, size, step) = lib.xp, model(lib.xp)
    force = lib.grad(energy)

    def leap(state, _):
        q, p = state
        p = p - step / 2 * force(q)
        q = q + step * p
        return (q, p - step / 2 * force(q)), None

    def draw(q, noise):
        p, chance = noise
        (new_q, new_p), _ = lib.scan(leap, (q, p), None, length=LEAPS)
        gain = energy(q) + xp.sum(p**2) / 2 - energy(new_q) - xp.sum(new_p**2) / 2
        q = xp.where(xp.log(chance) < gain, new_q, q)
        return q, q

    def chain(start, momenta, chances):
        return lib.scan(draw, start, (momenta, chances))[1]

    rng, batch = np.random.default_rng(0), () if chains is None else (chains,)
    noise = [rng.normal(size=(*batch, DRAWS, size)), rng.uniform(size=(*batch, DRAWS))]
    return lib.vmap(chain) if batch else chain, [np.zeros((*batch, size)), *noise]


def kalman(lib: Any, with_gradient: bool) -> Workload:
    """The log-likelihood of a linear Gaussian model, as textbooks print it."""
    xp = lib.xp

    def likelihood(model, ys):
        F, H, Q, R = model

        def step(state, y):
            x, P = state
            x, P = F @ x, F @ P @ F.T + Q
            v, S = y - H @ x, H @ P @ H.T + R
            K = P @ H.T @ xp.linalg.inv(S)
            term = xp.log(xp.linalg.det(2 * np.pi * S)) + v @ xp.linalg.inv(S) @ v
            return (x + K @ v, (xp.eye(STATES) - K @ H) @ P), -term / 2

        return xp.sum(lib.scan(step, (xp.zeros(STATES), xp.eye(STATES)), ys)[1])

    function = lib.value_and_grad(likelihood) if with_gradient else likelihood
    rng = np.random.default_rng(0)
    motion = 0.9 * np.eye(STATES) + 0.1 * np.eye(STATES, k=OBSERVED)
    model = [motion, rng.normal(size=(OBSERVED, STATES)), 0.1 * np.eye(STATES), np.eye(OBSERVED)]
    return lambda ys, *model: function(model, ys), [rng.normal(size=(STEPS, OBSERVED)), *model]


WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    "HMC, 1 chain": lambda lib: hamiltonian(lib, None),
    "HMC, 4 chains": lambda lib: hamiltonian(lib, 4),
    "HMC, 16 chains": lambda lib: hamiltonian(lib, 16),
    "HMC, 64 chains": lambda lib: hamiltonian(lib, 64),
    "HMC, regression": lambda lib: hamiltonian(lib, None, grouped_regression),
    "HMC, regression, 4 chains": lambda lib: hamiltonian(lib, 4, grouped_regression),
    "Kalman filter": lambda lib: kalman(lib, False),
    "Kalman filter, gradient": lambda lib: kalman(lib, True),
}


def libraries() -> dict[str, Any]:
    import jax

    def library(top: Any, xp: Any, scan: Any, wait: Any) -> Any:
        transforms = {x: getattr(top, x) for x in ("jit", "vmap", "grad", "value_and_grad")}
        return SimpleNamespace(xp=xp, scan=scan, wait=wait, **transforms)

    return {
        "fusile": library(fs, fs, fs.scan, fs.eval),
        "JAX": library(jax, jax.numpy, jax.lax.scan, jax.block_until_ready),
    }


def first_result(results: Any) -> np.ndarray:
    """Rounding sends chains apart in the end, so only their first draws can be compared."""
    if isinstance(results, tuple):
        return np.concatenate([np.ravel(x) for x in (results[0], *results[1])])
    return np.asarray(results)[..., :5, :] if results.ndim else np.asarray(results)


def measure(lib: Any, workload: Callable[[Any], Workload]) -> tuple[float, float, np.ndarray]:
    """The seconds of the first call and of the quickest, and the result."""
    function, arrays = workload(lib)
    compiled, arguments = lib.jit(function), [lib.xp.asarray(x.astype("float32")) for x in arrays]
    times = []
    for _ in range(10):
        start = time.perf_counter()
        lib.wait(results := compiled(*arguments))
        times.append(time.perf_counter() - start)
    return times[0], min(times), first_result(results)


def main() -> None:
    both = libraries()
    print(f"{'':26}{'fusile':>9}{'JAX':>9}{'ratio':>7}   first calls")
    for name, workload in WORKLOADS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            firsts, (ours, theirs), results = zip(*[measure(x, workload) for x in both.values()])
            np.testing.assert_allclose(*results, rtol=2e-3, atol=2e-3)
            row = f"{name:26}{1e3 * ours:9.3f}{1e3 * theirs:9.3f}{ours / theirs:7.2f}"
            print(row, *[f"{1e3 * x:6.0f}" for x in firsts], flush=True)


if __name__ == "__main__":
    main()
