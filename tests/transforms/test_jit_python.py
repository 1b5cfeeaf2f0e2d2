"""Programs whose Python state changes between calls give the same under `jit` as without it.

Each is a generator, which is given `jit` or a function that does nothing, and yields what it sees.
"""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import logging
import math
import operator
import random
import threading
import time
import types
import typing

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn import functional as F

PROGRAMS = {}
SCALE = 1.0


def program(traces=None, why_plain=None):
    """It is replayed after at most so many traces, or else some call runs plain for this reason."""

    def register(function):
        PROGRAMS[function.__name__] = function, traces, why_plain
        return function

    return register


def seen(x):
    """Plain data that can be compared."""
    if isinstance(x, fs.Tensor | np.ndarray):
        return type(x).__name__, str(x.dtype), np.array(x).round(5).tolist()
    if isinstance(x, dict):
        return type(x).__name__, [(key, seen(value)) for key, value in x.items()]
    if isinstance(x, list | tuple | collections.deque):
        return type(x).__name__, list(map(seen, x))
    if hasattr(x, "__dict__") and not isinstance(x, enum.Enum):
        return type(x).__name__, seen(vars(x))
    return type(x).__name__, x


@pytest.mark.parametrize("name", PROGRAMS)
def test_jit_changes_nothing(name, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    (function, traces, why_plain), jitted, reasons = PROGRAMS[name], [], set()

    def run(jit):
        fs.manual_seed(0), np.random.seed(0), random.seed(0)
        for x in function(jit):
            reasons.update(f.replay_info().why_plain for f in jitted)
            yield seen(x)

    expected = list(run(lambda f: f))
    assert list(run(lambda f: jitted.append(fs.jit(f)) or jitted[-1])) == expected
    if why_plain:
        assert any(why_plain in reason for reason in reasons - {None}), reasons
    else:
        assert reasons == {None}
        assert 0 < sum(f.replay_info().traces for f in jitted) <= traces, jitted[0].replay_info()


def one():
    return fs.ones(2)


# Variables, attributes and containers


@program(traces=1)
def rebound_variables(jit):
    global SCALE
    f = jit(lambda: w * beta + SCALE)
    for k in range(4):
        w, beta, SCALE = fs.full(2, float(k)), k / 2, 3.0 * k
        yield f()


@program(traces=1)
def a_new_model_for_each_fold(jit):
    @jit
    def step(x):
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        optimizer.step()
        return loss.detach()

    for _ in range(3):
        model = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))
        optimizer = fs.optim.Adam(model.parameters(), lr=0.1)
        yield [step(one()) for _ in range(2)]


@program(traces=1)
def written_variables(jit):
    global SCALE
    count, total, SCALE = 0, fs.zeros(2), 1.0

    @jit
    def f(x):
        global SCALE
        nonlocal count, total
        count, total, SCALE = count + 1, total + x * count, SCALE / 2

    for _ in range(4):
        yield f(one()), count, total, SCALE


@program(traces=3)
def accumulation_by_a_counter(jit):
    class Trainer:
        made = 0

        def __init__(self):
            self.w, self.steps = nn.Parameter(one()), 0
            self.optimizer = fs.optim.SGD([self.w], lr=0.1)

        @property
        def is_due(self):
            return self.steps % 3 == 0

        def step(self, x):
            (self.w * x).sum().backward()
            self.steps += 1
            type(self).made += 2
            if self.is_due:
                self.optimizer.step()
                self.optimizer.zero_grad()

    step = jit((trainer := Trainer()).step)
    for _ in range(10):
        yield step(one()), trainer.w.detach(), trainer.steps, Trainer.made


@program(traces=1)
def logs_that_grow(jit):
    log, recent, by_name = [], collections.deque(maxlen=2), collections.defaultdict(list)
    by_name["loss"].append(0)

    @jit
    def f(x):
        log.append({"x": x * len(log), "n": len(log)})
        recent.append(x + 1)
        by_name["loss"].append(x.sum())
        return log[-1]["x"]

    for k in range(5):
        yield f(one() * k), log, recent, by_name


@program(traces=4)
def containers_changed_between_calls(jit):
    weights, table, tags = [1.0, 2.0], {"a": 1.0}, {"on"}
    f = jit(lambda x: x * sum(weights) + table.get("b", 0) + sum(table.values()) + ("on" in tags))
    changes = lambda: weights.__setitem__(0, 5.0), lambda: weights.append(1.0), tags.clear
    for change in (tuple, *changes, lambda: table.update(b=2.0), lambda: table.update(b=3.0)):
        change()
        yield f(one())


@program(traces=1)
def containers_changed_by_the_call(jit):
    queue, table = [one() * k for k in range(3)], collections.OrderedDict(a=1, b=2)

    @jit
    def f():
        queue.append(queue.pop(0) * 2)
        queue.reverse()
        table["b"] = table.pop("b") + table["a"]

    for _ in range(4):
        yield f(), queue, table


@program(traces=4)
def arguments_changed_in_place(jit):
    @dataclasses.dataclass(slots=True)
    class Slotted:
        beta: float = 0.0

    f = jit(lambda x, box: x * (box["beta"] if hasattr(box, "keys") else box.beta))
    for box in argparse.Namespace(), Slotted(), collections.UserDict(), threading.local():
        for beta in (0.5, 2.0):
            box.update(beta=beta) if hasattr(box, "keys") else setattr(box, "beta", beta)
            yield f(one(), box)


@program(traces=2)
def a_mapping_of_inputs(jit):
    class Encoding(collections.abc.Mapping):
        def __init__(self, **items):
            self._items = items

        __iter__, __len__ = lambda self: iter(self._items), lambda self: len(self._items)
        __getitem__ = lambda self, key: self._items[key]  # noqa: E731

    table = fs.arange(10.0)
    f = jit(lambda batch: (lambda ids, mask: table[ids] * mask)(**batch))
    for k, n in enumerate([2, 2, 3, 2, 3]):
        yield f(Encoding(ids=np.arange(n) + k, mask=fs.ones(n) * k))


@program(traces=2)
def objects_that_come_to_be_the_same(jit):
    @jit
    def f(a, b):
        a["n"] += 1
        return one() * b["n"]

    a, b = {"n": 0}, {"n": 10}
    for pair in (a, b), (a, a), (b, a), (b, b):
        yield f(*pair), a, b


@program(traces=5)
def code_that_is_replaced(jit):
    class Base:
        def scale(self, x, by=2):
            return x * by

    class Derived(Base): ...

    box = Derived()
    f = jit(lambda x: activation(box.scale(x)))
    for activation in fs.tanh, lambda x: -x:  # noqa: B007
        yield f(one())
    Base.scale.__defaults__ = (3,)
    yield f(one())
    Derived.scale = lambda self, x: x + 7
    yield f(one())
    box.scale = fs.exp
    yield f(one())


@program(traces=1)
def results_are_made_anew(jit):
    Pair = typing.NamedTuple("Pair", [("a", fs.Tensor), ("b", list)])  # noqa: UP014

    @dataclasses.dataclass
    class Output:
        pair: Pair
        extras: dict = dataclasses.field(default_factory=dict)

    @jit
    def f(x):
        out = Output(Pair(x + 1, shared := [0]))
        out.extras.update(shared=shared, box=types.SimpleNamespace(k=np.arange(2)))
        return out

    for k in range(3):
        out = f(one() * k)
        out.extras["shared"].append(k)
        out.extras["box"].k += k
        yield out


@program(why_plain="a view of a dict")
def a_view_of_a_dictionary(jit):
    values = (table := {"a": 1.0}).values()
    f = jit(lambda x: x * sum(values))
    for table["a"] in (1.0, 2.0):
        yield f(one())


@program(traces=3)
def a_metaclass_decides_what_is_an_instance(jit):
    class Positive(type):
        def __instancecheck__(cls, x):
            return x > 0

    kind = Positive("Kind", (), {})
    f = jit(lambda x, k: x * isinstance(k, (str, kind)) + isinstance(x, collections.abc.Sized))
    for k in (1, -1, 2):
        yield f(one(), k)


@program(why_plain="not contiguous")
def a_copy_that_is_a_view_for_other_strides(jit):
    f, g = jit(lambda x: x.contiguous().add_(1)), jit(lambda x: x.reshape(-1))
    for order in (0, 1), (1, 0):
        x = fs.arange(4.0).reshape(2, 2).permute(order)
        yield f(x), g(x).mul_(2), x


# Arrays


@program(traces=1)
def arrays_are_inputs(jit):
    mask, rows, factor = np.zeros(2, "f"), np.array([0, 1]), np.float32(1)
    f = jit(
        lambda x: (x * mask + np.sqrt(mask) @ mask)[rows] * factor + fs.tensor(mask[::-1]).sum()
    )
    for k in range(3):
        mask[k % 2], rows, factor = k + 2, rows[::-1], factor * 2
        yield f(fs.arange(2.0))


@program(traces=2)
def a_mask_that_decides_a_shape(jit):
    keep = np.array([True, False, False])
    f = jit(lambda x: x[keep].sum())
    for k in (0, 0, 2):
        keep[k] = True
        yield f(fs.arange(3.0) + k)


@program(traces=1)
def an_array_argument_stays_an_array(jit):
    f = jit(lambda a: (a, a * 2, isinstance(a, np.ndarray), fs.asarray(a) / len(a)))
    for k in range(3):
        yield f(np.arange(3.0) + k)


@program(traces=1)
def equal_results_are_not_one_object(jit):
    array = np.zeros(2)

    @jit
    def f():
        first, second = array.tolist(), array.tolist()
        first.append(1.0)
        return array + 1, array + 1, first, second

    for _ in range(2):
        (found := f())[0][0] = 7
        yield found


@program(why_plain="in place")
def an_array_changed_in_place(jit):
    counts = np.zeros(2)

    @jit
    def f(x):
        nonlocal counts
        counts += 1
        return x * counts

    for _ in range(3):
        yield f(one()), counts


@program(why_plain="share memory")
def a_tensor_and_the_array_that_it_shares(jit):
    shared = fs.asarray(array := np.zeros(2, "f"), copy=False)
    f = jit(lambda: shared.add_(1) + array)
    for _ in range(3):
        yield f()


@program(why_plain="share memory")
def an_array_that_is_shared_inside(jit):
    array = np.zeros(2, "f")
    f, g = (
        jit(lambda: fs.from_dlpack(array) + 1),
        jit(lambda: fs.asarray(array, copy=False).add_(1)),
    )
    for _ in range(3):
        yield f(), g(), array


@program(traces=1)
def an_argument_that_has_only_dlpack(jit):
    class Exported:
        def __init__(self, array):
            self.__dlpack_device__, self.array = array.__dlpack_device__, array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    f = jit(lambda x: fs.from_dlpack(x) * 2)
    for k in range(3):
        yield f(Exported(np.arange(2.0) + k))


# Calls that cannot be replayed

for _name, _draw in {
    "rand": lambda: np.random.rand(),
    "Random.random": lambda: random.random(),
    "monotonic": lambda: time.monotonic() * 0,
}.items():

    def _drawing(jit, draw=_draw):
        f = jit(lambda x: x * draw())
        yield [f(one()) for _ in range(3)]

    PROGRAMS[f"a_call_of_{_name}"] = _drawing, None, _name


@program(why_plain="it calls")
def iterators_and_files(jit):
    numbers, file = itertools.count(), io.StringIO()
    f, g = jit(lambda x: x * next(numbers)), jit(lambda x: file.write("a") * x)
    for _ in range(3):
        yield f(one()), g(one()), file.getvalue()


@program(why_plain="it ")
def logging_is_not_lost(jit):
    logger = logging.Logger("steps")
    logger.addHandler(logging.StreamHandler(file := io.StringIO()))
    f = jit(lambda x, k: logger.info("step %d", k) or x + k)
    for k in range(3):
        yield f(one(), k), file.getvalue()


@program(why_plain="leaves behind a function")
def a_closure_that_is_returned(jit):
    f = jit(lambda x: lambda: x * 2)
    for k in range(3):
        yield f(one() * k)()


@program(why_plain="IndexError")
def an_error_that_the_function_catches(jit):
    table, tries = fs.arange(3.0), []

    @jit
    def f(index):
        tries.append(None)
        try:
            table[index]
        except IndexError:
            return -table[0:1] - 1
        return table[index]

    for k in (0, 7, 2):
        yield f(fs.tensor([k])), tries


@program(why_plain="LinAlgError")
def a_retry_with_jitter(jit):
    @jit
    def f(matrix):
        for jitter in (0.0, 2.0):
            with contextlib.suppress(np.linalg.LinAlgError):
                return fs.linalg.cholesky(matrix + jitter * fs.eye(2))

    for sign in (1.0, -1.0, 4.0):
        yield f(sign * fs.eye(2, requires_grad=sign == 4)).detach()


@program(why_plain="ValueError")
def an_error_after_some_effects(jit):
    total, calls = fs.zeros(2), []

    @jit
    def f(k):
        calls.append(total.add_(1).sum())
        if k % 2:
            raise ValueError("odd")
        calls.append(1 / (k - 2))

    for k in range(5):
        try:
            yield f(k)
        except (ValueError, ZeroDivisionError) as problem:
            yield type(problem).__name__
        yield total, calls, fs.is_grad_enabled()


@program(why_plain="RecursionError")
def a_recursion_that_is_too_deep_to_follow(jit):
    def depth(n):
        try:
            return n and depth(n - 1) + 1
        except RuntimeError:
            return 0

    f = jit(lambda x: x * depth(400))
    yield [f(one()) for _ in range(2)]


@program(why_plain="lazy layer")
def a_lazy_layer(jit):
    f = jit(nn.LazyLinear(2))
    yield f(one()).detach()
    yield [f(one() * k).detach() for k in range(3)]


@program(why_plain="fill a cache")
def caches_and_imports(jit):
    ramp = functools.cache(lambda n: fs.arange(float(n)))

    @jit
    def f(x):
        from math import tau

        return ramp(len(x)).add_(tau) * x

    for _ in range(3):
        yield f(one())


# Python's syntax


@program(traces=2)
def most_of_the_language(jit):
    class Kind(enum.Enum):
        A, B = 1, 2

    class Vector:
        def __init__(self, *parts):
            self.parts = parts

        def __add__(self, other):
            return Vector(*map(operator.add, self.parts, other.parts))

        def __iter__(self):
            yield from self.parts

    class Doubled(Vector):
        def __init__(self, *parts, **named):
            super().__init__(*[2 * x for x in parts], *named.values())

    @contextlib.contextmanager
    def noting(name):
        notes.append(f"{name!r:>5}{len(notes) % 2}")
        try:
            yield name
        finally:
            notes.append("end")

    @jit
    def f(x, *rest, kind=Kind.A, **named):
        a, *middle, b = Vector(x, *rest) + Doubled(x, 1, c=named["c"])
        with noting("a") as name, fs.no_grad():
            squares = {k: v * v for k, v in zip("pq", (a, b), strict=True) if k not in name}
        try:
            squares["r"]
        except KeyError:
            squares |= {"r": max(middle, key=abs)}
        else:
            del squares["p"]
        n = 0
        while (n := n + 1) < 3:
            x = functools.reduce(lambda u, v: u + v, sorted([n, -n, 3]), x)
        assert all(isinstance(v, fs.Tensor | float) for v in squares.values()), "a message"
        return squares, x if kind is Kind.A else -x, math.floor(b), "%d" % len(rest)  # noqa: UP031

    for k, kind in enumerate([Kind.A, Kind.A, Kind.B]):
        notes = []
        yield f(one() * k, 1.5, k / 3, kind=kind, c=float(k)), notes


@program(traces=3)
def a_match_statement(jit):
    @jit
    def f(x, option):
        match option:
            case "none":
                return x
            case None:
                return -x
            case _:
                return x * option

    for option in "none", None, 2.0, 3.0:
        yield f(one(), option)


# The engine calls the user's code


@program(traces=2)
def hooks(jit):
    layer, calls, factor = nn.Linear(2, 1), [], 1.0
    layer.weight.register_hook(lambda g: calls.append("back") or g * factor)
    handle = layer.register_forward_hook(lambda module, args, out: calls.append(out.detach()))

    @jit
    def f(x):
        layer.zero_grad()
        layer(x).sum().backward()

    for k in range(4):
        factor = k + 0.5
        handle.remove() if k == 2 else None
        yield f(one()), calls, layer.weight.grad


@program(traces=1)
def transforms(jit):
    class Reversed(fs.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.shift = box.k
            return x * box.k

        @staticmethod
        def backward(ctx, g):
            return g * -box.k + ctx.shift

    scaled = fs.custom_vjp(lambda x: x * box.k)
    scaled.defvjp(lambda x: (x * box.k, None), lambda _, g: (g * box.k**2,))
    slope = fs.grad(lambda x: (scaled(x) + Reversed.apply(x)).sum() * box.k)
    quiet, inner = fs.no_grad()(lambda x: x + box.k), fs.jit(lambda x: x - box.k)

    @jit
    def f(x):
        total, _ = fs.scan(lambda c, y: (c * box.k + y, None), 0.0, x)
        return slope(x), fs.vmap(lambda y: y * box.k)(x), total, quiet(x), inner(x)

    for k in (1.5, 2.5, 3.5):
        box = types.SimpleNamespace(k=k)
        yield f(one())


@program(traces=3)
def a_kernel_that_reads_outside_itself(jit):
    box, terms = types.SimpleNamespace(shift=0), [1.0]

    @fs.kernel
    def scaled(x):
        return x * scale + box.shift + terms[0]

    @jit
    def f(x):
        box.shift = 1 - box.shift
        return scaled(x)

    for scale, terms[0] in (1.0, 1.0), (1.0, 1.0), (1.0, 1.0), (2.0, 5.0):
        yield f(one())
        assert_allclose(scaled(one()), [scale + box.shift + terms[0]] * 2)


@program(traces=2)
def generators_of_random_numbers(jit):
    f = jit(lambda g: g.randn(2) + F.dropout(one()) + fs.random.Generator(3).rand(2))
    for k in range(3):
        yield f(fs.random.Generator(k))


@program(traces=1)
def weights_swapped_through_data(jit):
    layer, average = nn.Linear(2, 1), fs.zeros((1, 2))

    @jit
    def f(x):
        backup, layer.weight.data = layer.weight.data, average.add_(2)
        y = layer(x)
        layer.weight.data = backup
        return y.detach()

    for _ in range(3):
        yield f(one()), layer.weight.detach().clone(), average


@program(why_plain="whose elements are shared")
def data_assigned_under_a_snapshot(jit):
    layer = nn.Linear(2, 1)
    f = jit(lambda: setattr(layer.weight, "data", layer.weight.data + 1))
    for _ in range(2):
        snapshot = layer.state_dict()
        yield f(), snapshot, layer.state_dict()


@program(traces=2)
def copies_and_saved_states(jit):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    average = copy.deepcopy(model)

    @jit
    def f(x):
        model.train()(x)
        for mine, theirs in zip(average.state_dict().values(), model.state_dict().values()):
            mine.copy_(theirs)
        return average.eval()(x).detach()

    for _ in range(3):
        yield f(fs.random.randn(3, 2))
