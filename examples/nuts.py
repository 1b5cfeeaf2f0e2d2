"""Sample the posterior of a hierarchical model with the No-U-Turn Sampler, in several chains.

The model is that of the eight schools: each school measured the effect of coaching, with a known
error, and their true effects come from one normal distribution of unknown mean and spread.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor, distributions

MEASURED = fs.asarray([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = fs.asarray([15.0, 10, 16, 11, 9, 11, 10, 18])
NAMES = ["mean", "spread", *[f"school {x}" for x in "ABCDEFGH"]]

DEEPEST = 8  # a trajectory doubles at most this often
DIVERGENCE = 1000  # an error in the energy that ends a trajectory
TARGET = 0.9  # the rate of acceptance that the step size is tuned for

# Without their checks, a proposal that overflows is rejected and does not end the chain.
Normal = partial(distributions.Normal, validate_args=False)
HalfCauchy = partial(distributions.HalfCauchy, validate_args=False)

Density = Callable[[Tensor], Tensor]


def parameters(q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the spread and the effects. Standardised effects leave no funnel to explore."""
    mean, spread = q[..., :1], fs.exp(q[..., 1:2])
    return mean, spread, mean + spread * q[..., 2:]


def log_posterior(q: Tensor) -> Tensor:
    mean, spread, effects = parameters(q)
    prior = Normal(0.0, 5.0).log_prob(mean) + HalfCauchy(5.0).log_prob(spread)
    schools = Normal(0.0, 1.0).log_prob(q[2:]) + Normal(effects, ERRORS).log_prob(MEASURED)
    return prior.sum() + schools.sum() + q[1]  # the last is the Jacobian of the spread


class Point(NamedTuple):
    """A place on a trajectory. The momentum is standardised by the masses."""

    position: Tensor
    momentum: Tensor
    log_density: Tensor
    slope: Tensor

    def energy(self) -> Tensor:
        return self.momentum @ self.momentum / 2 - self.log_density


class Stretch(NamedTuple):
    """What the sampler keeps of some consecutive points."""

    sample: Tensor  # one of their positions, drawn in proportion to its weight
    log_weight: Tensor
    momentum: Tensor  # summed
    acceptance: Tensor  # summed
    length: Tensor
    has_turned: Tensor
    has_diverged: Tensor


def choose(condition: Tensor, a: Any, b: Any) -> Any:
    """`where`, for named tuples."""
    return type(a)(*[fs.where(condition, x, y) for x, y in zip(a, b)])


def leapfrog(density: Density, point: Point, step: Tensor) -> Point:
    momentum = point.momentum + step / 2 * point.slope
    position = point.position + step * momentum
    log_density, slope = fs.value_and_grad(density)(position)
    return Point(position, momentum + step / 2 * slope, log_density, slope)


def turns_back(total: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Whether the momentum at either end of a stretch points against the sum over it."""
    return (fs.sum(total * first, axis=-1) <= 0) | (fs.sum(total * last, axis=-1) <= 0)


def empty_stretch(point: Point) -> Stretch:
    zero, no = fs.zeros(()), fs.asarray(False)
    return Stretch(point.position, zero - math.inf, 0 * point.momentum, zero, fs.asarray(0), no, no)


def extend(
    density: Density, end: Point, step: Tensor, count: Tensor, energy: Tensor
) -> tuple[Point, Stretch]:
    """Up to `count` more points after `end`, which are the leaves of a binary tree.

    In place of recursion, each level keeps the first and the summed momenta of its open subtree.
    """
    spans = 2 ** fs.arange(1, DEEPEST)

    def goes_on(state: Any) -> Tensor:
        _, new, _, _ = state
        return (new.length < count) & ~new.has_turned & ~new.has_diverged

    def add_leaf(state: Any) -> Any:
        point, new, firsts, totals = state
        point = leapfrog(density, point, step)
        gain = fs.nan_to_num(energy - point.energy(), nan=-math.inf)
        log_weight = fs.logaddexp(new.log_weight, gain)
        is_drawn = fs.log(fs.random.uniform()) < gain - log_weight
        place = new.length & (spans - 1)
        opens, closes = place[:, None] == 0, place == spans - 1
        firsts = fs.where(opens, point.momentum, firsts)
        totals = fs.where(opens, 0, totals) + point.momentum
        new = Stretch(
            sample=fs.where(is_drawn, point.position, new.sample),
            log_weight=log_weight,
            momentum=new.momentum + point.momentum,
            acceptance=new.acceptance + fs.exp(fs.minimum(gain, 0)),
            length=new.length + 1,
            has_turned=fs.any(closes & turns_back(totals, firsts, point.momentum)),
            has_diverged=gain < -DIVERGENCE,
        )
        return point, new, firsts, totals

    blank = fs.zeros((len(spans), len(end.position)))
    return fs.while_loop(goes_on, add_leaf, (end, empty_stretch(end), blank, blank))[:2]


def trajectory(density: Density, position: Tensor, step: Tensor) -> Stretch:
    """One transition: a trajectory doubles, forward or backward, until it turns or diverges."""
    start = Point(position, fs.random.randn(len(position)), *fs.value_and_grad(density)(position))

    def goes_on(state: Any) -> Tensor:
        _, _, whole = state
        return (whole.length < 2**DEEPEST - 1) & ~whole.has_turned & ~whole.has_diverged

    def double(state: Any) -> Any:
        back, front, whole = state
        is_forward = fs.random.uniform() < 0.5
        end, signed_step = choose(is_forward, front, back), fs.where(is_forward, step, -step)
        end, new = extend(density, end, signed_step, whole.length + 1, start.energy())
        back, front = choose(is_forward, back, end), choose(is_forward, end, front)
        # Favouring the new half leaves the posterior as it is, and moves further.
        is_drawn = fs.log(fs.random.uniform()) < new.log_weight - whole.log_weight
        is_drawn &= ~new.has_turned & ~new.has_diverged
        momentum = whole.momentum + new.momentum
        whole = Stretch(
            sample=fs.where(is_drawn, new.sample, whole.sample),
            log_weight=fs.logaddexp(whole.log_weight, new.log_weight),
            momentum=momentum,
            acceptance=whole.acceptance + new.acceptance,
            length=whole.length + new.length,
            has_turned=new.has_turned | turns_back(momentum, back.momentum, front.momentum),
            has_diverged=new.has_diverged,
        )
        return back, front, whole

    whole = empty_stretch(start)._replace(log_weight=fs.zeros(()), momentum=start.momentum)
    return fs.while_loop(goes_on, double, (start, start, whole))[2]


class Tuning(NamedTuple):
    """The state of one window of the warm-up."""

    scales: Tensor  # the inverse square roots of the masses
    anchor: Tensor  # a log of the step size, which dual averaging is drawn towards
    log_step: Tensor
    average: Tensor  # of the logs so far
    shortfall: Tensor  # of the rate of acceptance, on average
    count: Tensor
    mean: Tensor  # of the positions
    squares: Tensor  # of their distances from it, summed


def new_window(log_step: Tensor, scales: Tensor) -> Tuning:
    zero, zeros = fs.zeros(()), fs.zeros_like(scales)
    return Tuning(scales, log_step + math.log(10), log_step, log_step, zero, zero, zeros, zeros)


def tuned(old: Tuning, found: Stretch) -> Tuning:
    """One step of dual averaging for the step size, and of Welford's variance for the masses."""
    t, rate = old.count + 1, found.acceptance / found.length
    shortfall = old.shortfall + (TARGET - rate - old.shortfall) / (t + 10)
    log_step = old.anchor - 20 * fs.sqrt(t) * shortfall
    average = old.average + (log_step - old.average) / t**0.75
    mean = old.mean + (found.sample - old.mean) / t
    squares = old.squares + (found.sample - old.mean) * (found.sample - mean)
    return Tuning(old.scales, old.anchor, log_step, average, shortfall, t, mean, squares)


def chain(density: Density, warmup: int, draws: int, position: Tensor) -> Stretch:
    """The warm-up has four windows. Each but the last sets the masses from its positions."""
    ends = fs.asarray([int(share * warmup) for share in (0.1, 0.3, 0.8)])

    def draw(state: Any, k: Tensor) -> Any:
        position, tuning = state
        step = fs.exp(fs.where(k < warmup, tuning.log_step, tuning.average))
        found = trajectory(density, position, step * tuning.scales)
        tuning = choose(k < warmup, tuned(tuning, found), tuning)
        fresh = new_window(tuning.average, fs.sqrt(tuning.squares / tuning.count + 1e-3))
        return (found.sample, choose(fs.any(k == ends), fresh, tuning)), found

    start = position, new_window(fs.asarray(-2.0), fs.ones_like(position))
    _, every = fs.scan(draw, start, fs.arange(warmup + draws))
    return Stretch(*[x[warmup:] for x in every])


def r_hat(draws: np.ndarray) -> np.ndarray:
    """How much wider all the draws are than those of half a chain. Near 1, the chains agree."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return np.sqrt((half - 1) / half + between / within)


def summarise(draws: np.ndarray) -> None:
    print(f"{'':10}{'mean':>8}{'sd':>8}{'5%':>8}{'95%':>8}{'R-hat':>8}")
    for name, values, ratio in zip(NAMES, draws.T, r_hat(draws)):
        numbers = values.mean(), values.std(), *np.quantile(values, [0.05, 0.95])
        print(f"{name:10}" + "".join(f"{x:8.2f}" for x in numbers) + f"{ratio:8.3f}")


def plot(draws: np.ndarray, path: Path) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplot_mosaic([["mean", "schools"], ["spread", "schools"]])
    for name, chains in zip(NAMES[:2], draws.transpose(2, 0, 1)):
        bins = np.linspace(*np.quantile(chains, [0, 0.998]), 40)
        axes[name].hist(list(chains), bins, density=True, histtype="step")
        axes[name].set(yticks=[], xlabel="points in the test")
        axes[name].set_title(f"The {name} of the effects, in each chain", loc="left")
    low, middle, high = np.quantile(draws[..., 2:], [0.05, 0.5, 0.95], axis=(0, 1))
    schools, rows, errors = axes["schools"], np.arange(8), 1.645 * np.asarray(ERRORS)
    schools.errorbar(MEASURED.tolist(), rows - 0.15, xerr=errors, fmt="o", c="gray", label="alone")
    schools.errorbar(
        middle, rows + 0.15, xerr=[middle - low, high - middle], fmt="o", label="pooled"
    )
    schools.set(yticks=rows, yticklabels=NAMES[2:], ylim=(7.6, -0.6), xlabel="points in the test")
    schools.set_title("Each school's effect, with its 90% interval", loc="left")
    schools.legend(loc="center right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--warmup", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=4000)
    parser.add_argument("--picture", type=Path, default=Path("output/nuts.png"))
    options = parser.parse_args()
    if options.chains < 1 or options.warmup < 50 or options.draws < 4:
        parser.error("it needs at least 1 chain, 50 draws of warm-up and 4 draws")
    fs.manual_seed(0)

    sample = fs.jit(fs.vmap(partial(chain, log_posterior, options.warmup, options.draws)))
    started = time.perf_counter()
    found = sample(fs.random.uniform(-2, 2, (options.chains, len(NAMES))))
    draws = np.asarray(fs.concat(parameters(found.sample), axis=-1))
    seconds = time.perf_counter() - started

    summarise(draws)
    print(f"{options.chains} chains of {options.draws} draws in {seconds:.1f} s, with compiling")
    print(f"Leapfrog steps for each draw: {fs.mean(1.0 * found.length):.1f}")
    print(f"Divergent draws: {fs.sum(found.has_diverged).item()}")
    plot(draws, options.picture)
    print(f"The posterior: {options.picture}")


if __name__ == "__main__":
    main()
