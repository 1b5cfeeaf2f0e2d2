"""One trace serves many sizes, and gives at each the graph that a trace at that size would."""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile._graph.dims import Dim, Formulas, Symbols, maximum, minimum
from fusile._runtime import plans
from fusile._transforms.jit.proofs import is_never_negative
from fusile.nn import functional as F

SIZES = 9, 14, 11, 20, 13


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """A graph has its sizes before any back end sees it."""
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def leaves(x):
    if isinstance(x, list | tuple):
        return [leaf for item in x for leaf in leaves(item)]
    return [np.asarray(x.detach() if isinstance(x, fs.Tensor) else x)]


def assert_alike(found, wanted):
    for a, b in zip(leaves(found), leaves(wanted), strict=True):
        if a.dtype.kind == "f":
            assert_allclose(a, b, 1e-4, 1e-5, strict=True)
        else:
            assert_array_equal(a, b, strict=True)


def check(function, calls):
    """Compares each call with plain code, and gives the number of traces."""
    jitted = fs.jit(function)
    for args in calls:
        fs.manual_seed(0)
        found = jitted(*args)
        fs.manual_seed(0)
        assert_alike(found, function(*args))
    assert not jitted.replay_info().plain_runs, jitted.replay_info()
    return jitted.replay_info().traces


def written(x):
    y = x.clone()
    y[1::2] = x[: len(x) // 2]
    y[-1, len(x) - len(x)] += len(x)
    return y, y[len(x) // 2 :].T  # which is returned as a view


TABLE = fs.asarray(normal(64, 6))
FORMULAS = {
    "numbers": lambda x: (x / math.sqrt(len(x)), x.size, x.size(0) ** 2, x.numel(), x.shape),
    "builtins": lambda x: x[: max(3, min(len(x) - 2, 50))] * np.prod(x.shape) / float(len(x)),
    "types": lambda x: (isinstance(len(x), int), type(len(x)) is int, callable(x.size)),
    "statistics": lambda x: (x.mean(), x.var(0), F.layer_norm(x.T, x.shape[:1]), x.argmax(0)),
    "slices": lambda x: (x + TABLE[: len(x)], x[::-2], x[-3:], x[len(x) // 2], x.chunk(2)),
    "writes": written,
    "creation": lambda x: (fs.arange(2, len(x)), fs.eye(len(x)).tril(), fs.linspace(0, 1, len(x))),
    "arrays": lambda x: x[np.arange(len(x)), x.argmax(1)] + fs.tensor([len(x)]),
    "joins": lambda x: (fs.concat([x, x[1:]]), fs.roll(x, 2, 0), fs.pad(x, 2, "reflect")),
    "reshapes": lambda x: x.reshape(-1, 3).T.flatten().view(len(x), -1),
    "random": lambda x: F.dropout(x) + fs.random.randn(*x.shape),
    "stabilised": lambda x: (fs.log(fs.exp(99 * x).sum(0)), fs.exp(99 * x), fs.sigmoid(x)),
    "vmap": fs.vmap(fs.grad(lambda row: fs.sqrt(fs.sum(row**2)))),
    "scan": fs.grad(lambda x: fs.scan(lambda h, y: (fs.tanh(h + y), h), x[0], x)[1].sum()),
    "while_loop": lambda x: fs.while_loop(lambda y: y.std() > 0.1, lambda y: y / len(x), x),
    "cond": lambda x: fs.cond(x.sum() > 0, lambda: fs.sort(x, 0), lambda: x * len(x)),
    "host steps": lambda x: (x.topk(len(x) - 3, 0), fs.fft.rfft(x, axis=0).real),
}


@pytest.mark.parametrize("function", FORMULAS.values(), ids=FORMULAS)
def test_two_traces_serve_all_sizes(function):
    assert check(function, [[fs.asarray(normal(n, 6))] for n in SIZES]) == 2


def test_sizes_that_python_needs_are_specialised():
    scales, members = {n: n + 0.5 for n in SIZES}, {(11, 6), (13, 6)}
    for function in (
        lambda x: x * {9: 1, 11: 2}.get(len(x), 3),
        lambda x: x * scales[x.shape[0]] + (x.shape in members),
        lambda x: x * len({9, 14}.union(x.shape)),
        lambda x: sum(row * k for k, row in enumerate(x)),
        lambda x: x * len(f"{len(x)}") + [1.0] * len(x) @ x,
        lambda x: x * sum(fs.arange(len(x)).tolist()),
        lambda x: x.sum(len(x) % 2) if len(x) > 10 else -x,
        lambda x: x[:12].mean(0) + (0 if len(x) == 11 else len(x) // (len(x) - 11)),
    ):
        check(function, [[fs.asarray(normal(n, 6))] for n in SIZES])


def test_a_division_by_a_size_of_zero_raises():
    function = fs.jit(lambda x: x * (2 * (len(x) - 11) // (len(x) - 11)))
    assert [function(fs.ones(n)).tolist() for n in (9, 14)] == [[2] * 9, [2] * 14]
    with pytest.raises(ZeroDivisionError):
        function(fs.ones(11))


def test_lengths_that_were_equal_may_differ_or_be_tiny():
    shapes = [(6, 6), (7, 7), (8, 8), (8, 9), (11, 5), (1, 7), (1, 9), (0, 5), (7, 1)]
    calls = [(normal(m, 3), normal(n, 3)) for m, n in shapes]
    assert check(lambda a, b: (fs.asarray(a) @ fs.asarray(b).T).squeeze(), calls) == 6


def test_a_shape_that_does_not_fit_raises_as_in_plain_code():
    function = fs.jit(lambda a, b: a + b)
    for n in SIZES:
        function(fs.ones(n), fs.ones(n))
    with pytest.raises(ValueError, match=r"\(9,\) and \(10,\)"):
        function(fs.ones(9), fs.ones(10))
    assert function(fs.ones(10), fs.ones(10)).tolist() == [2] * 10
    assert function.replay_info().why_plain is None


def test_integers_that_change_become_sizes():
    def function(x, k):
        return x[: k + 1] * fs.arange(k + 1), fs.zeros((2, k)).reshape(k, -1), x[2:k], x[-k:]

    assert check(function, [(fs.arange(30.0), k) for k in SIZES]) == 2


class Decoder(nn.Module):
    """Keeps its keys in a cache that grows, and its values in one that is filled."""

    def __init__(self):
        super().__init__()
        self.keys, self.values, self.position = fs.zeros(0, 6), fs.zeros(64, 6), 0

    def forward(self, x):
        self.keys = fs.concat([self.keys, x + TABLE[self.position]])
        self.values[self.position : self.position + 1] = x
        self.position += 1
        return F.scaled_dot_product_attention(x, self.keys, self.values[: self.position])


def test_a_growing_cache_is_never_run_as_plain_code():
    jitted, plain = fs.jit(Decoder()), Decoder()
    for row in normal(40, 1, 6):
        assert_alike(jitted(fs.asarray(row)), plain(fs.asarray(row)))
    assert jitted.replay_info()[:2] == (40, 0) and jitted.replay_info().traces < 9


def test_a_function_that_cannot_be_replayed_is_not_traced_at_each_size():
    function = fs.jit(lambda x: x.sum().item())
    assert [function(fs.ones(n)) for n in SIZES] == list(SIZES)
    assert function.replay_info()[:3] == (0, 5, 3)


def test_what_fails_with_symbols_is_traced_without():
    def function(x):
        weights = np.zeros(len(x), np.float32)
        weights[-1] = 2
        return x * weights

    check(function, [[fs.asarray(normal(n))] for n in SIZES])


def test_results_keep_their_history_and_their_forms():
    weight = fs.ones(6, requires_grad=True)
    first, second = fs.jit(lambda x: fs.softmax(200 * x, 1)), fs.jit(lambda p: fs.log(p) @ weight)
    for n in SIZES:
        x, weight.grad = normal(n, 6), None
        second(first(x)).mean().backward()
        logs = 200 * x - np.logaddexp.reduce(200.0 * x, 1, float, keepdims=True)
        assert_allclose(weight.grad, logs.mean(0), 1e-5)
    assert [f.replay_info()[:3] for f in (first, second)] == [(5, 0, 2)] * 2


class Unet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU())
        self.up, self.join = nn.ConvTranspose2d(3, 2, 2, 2), nn.Conv2d(4, 2, 1)

    def forward(self, x):
        y = self.up(F.max_pool2d(self.down(x), 2))
        y = F.pad(y, (0, x.size(3) - y.size(3), 0, x.size(2) - y.size(2)))
        return F.adaptive_max_pool2d(self.join(fs.concat([x, y], 1)), 1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(4, 2, batch_first=True, bidirectional=True)
        self.layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)

    def forward(self, x):
        return self.layer(self.gru(x)[0], src_key_padding_mask=x[..., 0] > 1, is_causal=True)


@pytest.mark.parametrize(
    "make, shape", [(Unet, lambda n: (2, 2, n, 30 - n)), (Encoder, lambda n: (3, n, 4))]
)
def test_a_replay_has_the_graph_of_a_concrete_trace(make, shape, monkeypatch):
    model, planned, plan_for = make(), [], plans.plan_for

    def step(x):
        model.zero_grad()
        (loss := model(x).square().mean()).backward()
        return loss, [p.grad for p in model.parameters()]

    def noting(graph, *others, **options):
        planned.append(graph)
        return plan_for(graph, *others, **options)

    def run(function, n):
        x = fs.asarray(normal(*shape(n)))
        fs.eval(*model.parameters(), *model.buffers())
        fs.manual_seed(0)
        planned.clear()
        return leaves(function(x)), planned[:]

    monkeypatch.setattr(plans, "plan_for", noting)
    jitted = fs.jit(step)
    (found, graphs), (wanted, concrete) = [run(jitted, n) for n in SIZES][-1], run(fs.jit(step), 13)
    assert jitted.replay_info()[:3] == (5, 0, 2) and graphs == concrete != []
    assert [x.tobytes() for x in found] == [x.tobytes() for x in wanted]
    assert_alike(found, run(step, 13)[0])


def test_bits_do_not_depend_on_the_order_of_sizes(monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    results = set()
    for order in itertools.permutations([7, 40, 300]):
        function = fs.jit(lambda x: fs.softmax(x, 0).var(0) / math.sqrt(len(x)))
        found = {n: np.asarray(function(fs.asarray(normal(n, 6)))).tobytes() for n in order}
        results.add(tuple(sorted(found.items())))
    assert len(results) == 1


def test_proofs_are_sound():
    rng, proved = random.Random(0), 0
    steps = [operator.add, operator.sub, operator.sub, minimum, maximum]
    for _ in range(150):
        symbols = Symbols(Dim)
        sizes = [symbols.symbol(9, 1), symbols.symbol(6, 1)]
        for _ in range(4):
            a, b = rng.choice(sizes), rng.choice([*sizes, 2, 5])
            quotient = (a + rng.randrange(3)) // rng.randrange(2, 5) * rng.randrange(1, 4)
            sizes.append(rng.choice([quotient, rng.choice(steps)(a, b)]))
        claims = [a - b for a, b in itertools.permutations(sizes, 2) if is_never_negative(a - b)]
        formulas, proved = Formulas.of(symbols, claims), proved + len(claims)
        for values in itertools.product([1, 2, 3, 7, 40], repeat=2):
            assert min(formulas(values), default=0) >= 0
    assert proved > 1000
