"""Programs whose shapes or lengths change at every step, beside eager PyTorch.

    python -m benchmarks.shapes [WORD]

Each contestant has a process of its own, and a kernel cache that an earlier run has filled. A cell
is the mean step in ms over shapes that the process has not met, then over the same shapes again.
"""

import json
import subprocess
import sys
import time

import numpy as np

from benchmarks.networks import module

WARM_UP, STEPS, ROUNDS = 8, 24, 2
rng = np.random.default_rng(0)


def normal(lib, *shape):
    return lib.asarray(rng.standard_normal(shape, np.float32))


def lengths(low, high):
    return rng.permutation(np.arange(low, high))[: WARM_UP + STEPS].tolist()


def training(lib, wrap, model, inputs):
    optimizer = lib.optim.Adam(model.parameters(), lr=1e-4)

    @wrap
    def train(x):
        optimizer.zero_grad()
        (loss := (model(x) ** 2).mean()).backward()
        optimizer.step()
        return loss.detach()

    return lambda k: train(inputs[k]).item()


def sentences(lib, wrap):
    layers = [lib.nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in "ab"]
    model = lib.nn.Sequential(*layers, lib.nn.Linear(128, 512))
    return training(lib, wrap, model, [normal(lib, 8, n, 128) for n in lengths(33, 129)])


def images(lib, wrap):
    nn, layers = lib.nn, []
    for a, b in (3, 16), (16, 32), (32, 64):
        layers += [nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2)]
    inputs = [normal(lib, 4, 3, *sides) for sides in zip(lengths(48, 128), lengths(48, 128))]
    return training(lib, wrap, nn.Sequential(*layers), inputs)


def recurrent_layer(lib, wrap):
    model = module(lib, lambda self, x: self.gru(x)[0], gru=lib.nn.GRU(64, 128))
    return training(lib, wrap, model, [normal(lib, n, 16, 64) for n in lengths(33, 129)])


def unrolled_cell(lib, wrap):
    def forward(self, xs):
        h = None
        for x in xs:
            h = self.cell(x, h)
        return h

    model = module(lib, forward, cell=lib.nn.GRUCell(64, 128))
    return training(lib, wrap, model, [normal(lib, n, 16, 64) for n in lengths(20, 60)])


def mixture_of_experts(lib, wrap):
    """Each of 1,024 tokens goes to two of eight experts, so each expert's batch differs."""
    nn = lib.nn

    def forward(self, x):
        weights, chosen = lib.topk(nn.functional.softmax(self.router(x), dim=-1), 2, dim=-1)
        total = lib.zeros_like(x)
        for k, expert in enumerate(self.experts):
            rows, slots = lib.where(chosen == k)
            total = total.index_add(0, rows, expert(x[rows]) * weights[rows, slots, None])
        return total

    experts = [nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)) for _ in range(8)]
    model = module(lib, forward, router=nn.Linear(128, 8), experts=nn.ModuleList(experts))
    return training(lib, wrap, model, [normal(lib, 1024, 128) for _ in range(WARM_UP + STEPS)])


def decoding(lib, wrap):
    """A token of SmolLM2-135M's architecture, with random weights and a cache grown by concat."""
    nn, width, heads, shared, size = lib.nn, 576, 9, 3, 64
    angles = np.arange(256)[:, None] * np.tile(1e5 ** -np.linspace(0, 1, size // 2, False), 2)
    cos, sin = (lib.asarray(f(angles).astype("float32")) for f in (np.cos, np.sin))

    def rotated(x, at):
        halves = [-x[..., size // 2 :], x[..., : size // 2]]
        return x * cos[at] + lib.concat(halves, axis=-1) * sin[at]

    def layer(self, x, keys, values):
        h, at = self.first(x), keys.shape[2]
        q, k, v = (f(h).reshape(1, -1, 1, size) for f in (self.q, self.k, self.v))
        keys, values = lib.concat([keys, rotated(k, at)], axis=2), lib.concat([values, v], axis=2)
        attend = nn.functional.scaled_dot_product_attention
        x = x + self.o(attend(rotated(q, at), keys, values, enable_gqa=True).reshape(x.shape))
        h = self.second(x)
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h)), (keys, values)

    sides = {"q": (width, heads * size), "o": (width, width), "down": (1536, width)}
    sides |= dict.fromkeys("kv", (width, shared * size)) | dict.fromkeys(
        ["gate", "up"], (width, 1536)
    )
    layers = []
    for _ in range(30):
        parts = {name: nn.Linear(*own, bias=False) for name, own in sides.items()}
        layers.append(
            module(lib, layer, first=nn.RMSNorm(width), second=nn.RMSNorm(width), **parts)
        )
    table, norm, state = nn.Embedding(49152, width), nn.RMSNorm(width), {}

    @wrap
    @lib.no_grad()
    def advance(token, caches):
        x, grown = table(token), []
        for block, cache in zip(layers, caches):
            x, cache = block(x, *cache)
            grown.append(cache)
        return (norm(x) @ table.weight.T).argmax(-1), grown

    def step(k):
        if k in (0, WARM_UP):
            caches = [tuple(normal(lib, 1, shared, 40 + k, size) for _ in "kv") for _ in layers]
            state["now"] = lib.asarray([1]), caches
        state["now"] = advance(*state["now"])
        state["now"][0].item()

    return step


CASES = [sentences, images, recurrent_layer, unrolled_cell, mixture_of_experts, decoding]
CONTESTANTS = ["torch", "fusile", "fusile.jit"]


def run_here(name: str, contestant: str) -> list[float]:
    lib = __import__(contestant.partition(".")[0])
    step = globals()[name](lib, lib.jit if contestant == "fusile.jit" else lambda f: f)
    for k in range(WARM_UP):
        step(k)
    laps = []
    for _ in range(2):
        start = time.perf_counter()
        for k in range(WARM_UP, WARM_UP + STEPS):
            step(k)
        laps.append(1e3 * (time.perf_counter() - start) / STEPS)
    return laps


def run_apart(name: str, contestant: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.shapes", name, contestant]
    return json.loads(subprocess.check_output(command))


def main(word: str = "") -> None:
    print(f"{'':20}" + "".join(f"{x:>18}" for x in CONTESTANTS))
    for name in [case.__name__ for case in CASES if word in case.__name__]:
        rounds = [[run_apart(name, x) for x in CONTESTANTS] for _ in range(ROUNDS)]
        cells = [f"{new:.1f}, {known:.1f}" for new, known in np.min(rounds, axis=0)]
        print(f"{name:20}" + "".join(f"{x:>18}" for x in cells), flush=True)


if __name__ == "__main__":
    print(run_here(*sys.argv[1:])) if sys.argv[2:] else main(*sys.argv[1:])
