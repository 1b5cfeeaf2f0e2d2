"""Train a JAX network to reshape noise into a spiral, with a loss over all pairs of points.

The network, the optimizer and the training step are plain JAX. Only the loss goes through fusile.
"""

import argparse
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fusile as fs

WIDTH, BLUR, RATE = 64, 0.01, 0.01


def soft_chamfer(xp: ModuleType, x: Any, y: Any) -> Any:
    """How far each point is from the other cloud, written as in a textbook."""
    closeness = xp.exp(-xp.sum((x[:, None] - y[None]) ** 2, axis=2) / BLUR)
    return -BLUR * sum(xp.mean(xp.log(xp.mean(closeness, axis=k))) for k in (0, 1))


# fusile never stores the pairs, and never takes the logarithm of a sum that has underflowed.
loss = fs.to_jax(lambda x, y: soft_chamfer(fs, x, y))


def network(layers: list[Any], x: jax.Array) -> jax.Array:
    for weight, bias in layers[:-1]:
        x = jnp.tanh(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


@jax.jit
def step(state: Any, count: int, noise: jax.Array, target: jax.Array) -> tuple[Any, jax.Array]:
    """One step of Adam."""
    layers, means, squares = state
    value, slopes = jax.value_and_grad(lambda layers: loss(network(layers, noise), target))(layers)
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, slopes)
    squares = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, squares, slopes)
    rate = RATE * jnp.sqrt(1 - 0.99**count) / (1 - 0.9**count)
    layers = jax.tree.map(lambda p, m, v: p - rate * m / (v**0.5 + 1e-8), layers, means, squares)
    return (layers, means, squares), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    angle = 3 * np.pi * np.sqrt(random.random(options.points))
    target = jnp.asarray(np.stack([np.cos(angle), np.sin(angle)], 1) * angle[:, None] / 2 + 3)
    noise = jnp.asarray(random.normal(size=target.shape))
    sizes = [(2, WIDTH), (WIDTH, WIDTH), (WIDTH, 2)]
    layers = [(random.normal(size=(m, n)) / m**0.5, np.zeros(n)) for m, n in sizes]
    zeros = jax.tree.map(np.zeros_like, layers)

    @jax.jit
    def compare(x: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = network(layers, x)
        return soft_chamfer(jnp, x, y), loss(x, y)

    print("In JAX alone: {:.3f}. Through fusile: {:.3f}".format(*compare(noise, target)))
    state = layers, zeros, zeros
    for k in range(1, options.steps + 1):
        state, value = step(state, k, noise, target)
        if k in (1, options.steps) or k % 25 == 0:
            print(f"  step {k:3}/{options.steps}  loss {value:7.3f}", flush=True)


if __name__ == "__main__":
    main()
