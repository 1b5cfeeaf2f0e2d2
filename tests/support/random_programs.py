"""Random steps that run alike on NumPy and on fusile.

A maker takes a generator and the NumPy arrays so far. It gives a function of a namespace and of
that namespace's arrays, or None if it found nothing to work on.
"""

import math
from functools import partial
from itertools import accumulate
from unittest.mock import patch

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fusile as fs
from fusile._base import settings
from fusile.nn import functional as F

SMALL = (1, 2, 3, 4, 5, 8, 9, 17, 33)
LARGE = (1, 2, 3, 7, 20, 33, 64, 130, 257, 1030)
MOST_ELEMENTS = 600_000


def choose(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, sizes):
    while True:
        shape = tuple(choose(rng, sizes) for _ in range(rng.integers(0, 5)))
        if math.prod(shape) <= MOST_ELEMENTS // 4:
            return shape


def pick(rng, arrays, fits=lambda x: True):
    """Recent arrays are likelier, so that chains grow long."""
    found = [k for k, x in enumerate(arrays) if fits(x)]
    return found[max(-len(found), -rng.geometric(0.4))] if found else None


def broadcasts(*shapes):
    try:
        return math.prod(np.broadcast_shapes(*shapes)) <= MOST_ELEMENTS
    except ValueError:
        return False


def basic_key(rng, shape):
    key = []
    for n in shape:
        start, stop = sorted(int(k) for k in rng.integers(0, n + 1, 2))
        options = [slice(None)] * 3 + [slice(start, None), slice(start, stop), slice(None, None, 2)]
        options += [slice(None, None, -1), slice(stop, start, -3)]
        key += [None] * (rng.random() < 0.1)
        key.append(choose(rng, options + [int(rng.integers(-n, n))] * 2 if n else options))
    return (*key, ...)  # the ellipsis keeps NumPy from giving a scalar


def binary(operations):
    def make(rng, arrays):
        i = pick(rng, arrays)
        j = pick(rng, arrays, lambda y: broadcasts(arrays[i].shape, y.shape))
        operation = choose(rng, operations)
        return None if j is None else lambda xp, v: operation(xp, v[i], v[j])

    return make


def unary(operations):
    def make(rng, arrays):
        i, operation = pick(rng, arrays), choose(rng, operations)
        return lambda xp, v: operation(xp, v[i])

    return make


def reduction(names):
    def make(rng, arrays):
        if (i := pick(rng, arrays, lambda x: x.ndim and x.size)) is None:
            return None
        axes = tuple(a for a in range(arrays[i].ndim) if rng.random() < 0.5) or (-1,)
        name, keep = choose(rng, names), rng.random() < 0.6
        return lambda xp, v: xp.astype(
            xp.asarray(getattr(xp, name)(v[i], axis=axes, keepdims=keep)), v[i].dtype
        )

    return make


def along_an_axis(operations):
    def make(rng, arrays):
        if (i := pick(rng, arrays, lambda x: x.ndim and x.size)) is None:
            return None
        axis, operation = int(rng.integers(arrays[i].ndim)), choose(rng, operations)
        return lambda xp, v: xp.astype(xp.asarray(operation(xp, v[i], axis)), v[i].dtype)

    return make


def pairwise(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim)) is None:
        return None
    axis = int(rng.integers(arrays[i].ndim))
    if arrays[i].size * arrays[i].shape[axis] > MOST_ELEMENTS or arrays[i].ndim > 3:
        return None
    return lambda xp, v: xp.expand_dims(v[i], axis=axis) - xp.expand_dims(v[i], axis=axis + 1)


def product(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim >= 2)) is None:
        return None
    x = arrays[i]

    def fits(y):
        if y.ndim < 2 or y.shape[-1] != x.shape[-1]:
            return False
        return broadcasts((*x.shape[:-1], 1), (*y.shape[:-2], 1, y.shape[-2]))

    j = pick(rng, arrays, fits)
    return None if j is None else lambda xp, v: v[i] @ v[j].mT


def view(rng, arrays):
    i = pick(rng, arrays)
    order, key = rng.permutation(arrays[i].ndim).tolist(), basic_key(rng, arrays[i].shape)
    return choose(rng, [lambda xp, v: v[i][key], lambda xp, v: xp.permute_dims(v[i], order)])


def reshape(rng, arrays):
    """A copy: NumPy's results keep their operands' order, so whether a reshape aliases differs."""
    i = pick(rng, arrays)
    size, shape = arrays[i].size, []
    while size > 1 and len(shape) < 3:
        shape.append(choose(rng, [n for n in range(1, min(size, 2000) + 1) if not size % n]))
        size //= shape[-1]
    return lambda xp, v: xp.reshape(v[i], (*shape, size)) * 1


def join(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim and x.size < MOST_ELEMENTS // 3)) is None:
        return None
    j = pick(rng, arrays, lambda y: y.shape == arrays[i].shape)
    axis = int(rng.integers(arrays[i].ndim))
    name = choose(rng, ["concat", "stack"] if arrays[i].ndim < 4 else ["concat"])
    return lambda xp, v: getattr(xp, name)([v[i], v[j]], axis=axis)


def _picks(rng, x, unique):
    axis = int(rng.integers(x.ndim))
    n = x.shape[axis]
    picks = rng.permutation(n)[: rng.integers(1, n + 1)] if unique else rng.integers(-n, n, n)
    return (slice(None),) * axis + (picks,)


def gather(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim and x.size)) is None:
        return None
    key = _picks(rng, arrays[i], unique=False)
    return lambda xp, v: v[i][key]


def write(rng, arrays):
    i = pick(rng, arrays)
    x = arrays[i]
    is_fancy = x.ndim and x.size and rng.random() < 0.3
    key = _picks(rng, x, unique=True) if is_fancy else basic_key(rng, x.shape)
    shape = x[key].shape
    j = pick(
        rng, arrays, lambda y: broadcasts(y.shape, shape) and (x[key] + y).shape == x[key].shape
    )
    adds = rng.random() < 0.5

    def step(xp, v):
        # NumPy's assignment does not always see that its two sides overlap.
        value = 2 if j is None else v[j].copy() if xp is np else v[j]
        if adds:
            v[i][key] += value
        else:
            v[i][key] = value

    return step


def rearrange(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim and 0 < x.size < MOST_ELEMENTS // 8)) is None:
        return None
    x = arrays[i]
    axis, shift = int(rng.integers(x.ndim)), int(rng.integers(-3, 4))
    widths = [tuple(rng.integers(0, 3, 2).tolist()) if a == axis else (0, 0) for a in range(x.ndim)]
    mode = choose(rng, ["constant", "edge", "wrap"])
    options = [
        lambda xp, v: xp.flip(v[i], axis=axis),
        lambda xp, v: xp.roll(v[i], shift, axis=axis),
        lambda xp, v: xp.repeat(v[i], 2, axis=axis),
        lambda xp, v: xp.tile(v[i], (2, *[1] * axis)),
        lambda xp, v: xp.pad(v[i], widths, mode=mode),
        lambda xp, v: xp.diff(v[i], axis=axis),
        lambda xp, v: xp.broadcast_to(xp.take(v[i], [0], axis=axis), x.shape) * 1,
    ]
    if x.ndim >= 2:
        options += [
            lambda xp, v: xp.tril(v[i], k=shift),
            lambda xp, v: xp.linalg.diagonal(v[i], offset=shift) * 1,
        ]
    return choose(rng, options)


def contraction(rng, arrays):
    """`einsum`, with any axes of one length joined or summed."""
    i, j = (pick(rng, arrays, lambda x: x.size) for _ in "ij")
    if i is None:
        return None
    left, free = "abcdef"[: arrays[i].ndim], iter("uvwxyz")
    sizes, right = dict(zip(left, arrays[i].shape)), ""
    for n in arrays[j].shape:
        alike = [name for name in left if sizes[name] == n and name not in right]
        right += choose(rng, alike) if alike and rng.random() < 0.8 else next(free)
        sizes[right[-1]] = n
    if math.prod(sizes.values()) > MOST_ELEMENTS // 10:
        return None
    output = "".join(rng.permutation(sorted(sizes))[: rng.integers(5)]) if sizes else ""
    return lambda xp, v: xp.einsum(f"{left},{right}->{output}", v[i], v[j]) * 1


def convolution(rng, arrays):
    """The weights are a corner of another array, or of the same one."""
    i, j = (pick(rng, arrays, lambda x: x.ndim in (3, 4) and x.size) for _ in "ij")
    if i is None or arrays[i].ndim != arrays[j].ndim or arrays[i].size > MOST_ELEMENTS // 10:
        return None
    rank, stride, padding = arrays[i].ndim - 2, int(rng.integers(1, 3)), int(rng.integers(3))
    channels = min(arrays[i].shape[1], arrays[j].shape[1])
    corner = (slice(9), slice(channels), *[slice(min(n, 3)) for n in arrays[i].shape[2:]])

    def step(xp, v):
        x, w = v[i][:, :channels], v[j][corner]
        if xp is not np:
            return getattr(xp.nn.functional, f"conv{rank}d")(x, w, None, stride, padding)
        x, axes = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * rank), range(2, 2 + rank)
        windows = sliding_window_view(x, w.shape[2:], axes)[:, :, *[np.s_[::stride]] * rank]
        return np.einsum(["ncxi,oci->nox", "ncxyij,ocij->noxy"][rank - 1], windows, w)

    return step if arrays[i].dtype.kind == "f" else None


def paired_gather(rng, arrays):
    """Two axes at once, as `x[arange(n), labels]` picks."""
    if (i := pick(rng, arrays, lambda x: x.ndim >= 2 and x.size)) is None:
        return None
    axis = int(rng.integers(arrays[i].ndim - 1))
    rows, columns = arrays[i].shape[axis : axis + 2]
    labels, is_diagonal = rng.integers(0, columns, rows), rng.random() < 0.4

    def step(xp, v):
        picks = xp.arange(rows) % columns if is_diagonal else xp.asarray(labels)
        return v[i][(*[slice(None)] * axis, xp.arange(rows), picks)] * 1

    return step


def layer(rng, arrays):
    """One that NumPy lacks, so the reference back end stands in for it."""
    if (i := pick(rng, arrays, lambda x: 2 <= x.ndim <= 4 and 0 < x.size < 30_000)) is None:
        return None
    shape = (*arrays[i].shape, 1, 1)[:4] if rng.random() < 0.5 else (1, 1, *arrays[i].shape)[-4:]
    size, stride = min(*shape[2:], int(rng.integers(1, 4))), int(rng.integers(1, 4))
    channels, padding = shape[1], int(rng.integers(size // 2 + 1))
    weight = rng.standard_normal((channels, 1, size, size)) / size
    labels = rng.integers(0, channels, (shape[0], *shape[2:]))
    formula = choose(
        rng,
        [
            lambda x: F.avg_pool2d(x, size, stride, padding),
            lambda x: F.max_pool2d(x, size, stride, padding),
            lambda x: F.adaptive_avg_pool2d(x, (size, stride)),
            lambda x: F.conv2d(x, fs.asarray(weight), None, stride, size, 2, channels),
            lambda x: F.conv_transpose2d(x, fs.asarray(weight), None, stride, groups=channels),
            lambda x: F.interpolate(x, scale_factor=2, mode=["nearest", "bilinear"][stride % 2]),
            lambda x: F.unfold(x, size, stride=stride),
            lambda x: F.layer_norm(x, shape[stride:], eps=0.1),
            lambda x: F.group_norm(x, channels, eps=0.1) if math.prod(shape[2:]) > 1 else x * 1,
            lambda x: F.cross_entropy(x, fs.asarray(labels), reduction="none"),
            lambda x: F.scaled_dot_product_attention(x[..., :40, :], x, x, is_causal=size > 1),
            F.gelu,
        ],
    )

    def step(xp, v):
        if xp is not np:
            return formula(v[i].reshape(shape)) * 1
        with patch.object(settings, "backend", "reference"):
            return formula(fs.asarray(v[i]).reshape(shape)).numpy()

    return step


def scatter_add(rng, arrays):
    if (i := pick(rng, arrays, lambda x: x.ndim and x.size)) is None:
        return None
    key = _picks(rng, arrays[i], unique=False)

    def step(xp, v):
        if xp is not np:
            return xp.index_add(v[i], len(key) - 1, key[-1], v[i])
        np.add.at(total := v[i].copy(), key, v[i])
        return total

    return step


def recurrence(advance):
    def make(rng, arrays):
        if (i := pick(rng, arrays, lambda x: x.ndim and x.size and len(x) < 40)) is None:
            return None
        row, stacks = arrays[i].shape[1:], rng.random() < 0.5
        j = pick(rng, arrays, lambda y: broadcasts(y.shape, row) and y.size <= math.prod(row))

        def step(xp, v):
            other = 2 if j is None else v[j]
            state, states = v[i][0] * other, []
            if xp is not np:
                return xp.scan(lambda s, x: (advance(xp, s, x, other), s), state, v[i])[stacks]
            for x in v[i]:
                states.append(state)
                state = advance(np, state, x, other)
            return np.stack(states) if stacks else state

        return step

    return make


def body_of(rng, makers, tame, state, other):
    """A function of a namespace and two such arrays, to another like the first. It may nest."""
    arrays, steps = [other.copy(), state.copy()], []
    for _ in range(rng.integers(1, 4)):
        steps += grow(rng, makers, arrays, lambda largest: None)
        steps.append(lambda xp, v: xp.astype(xp.asarray(tame(xp, v[-1])), v[-1].dtype))
        run(np, steps[-1], arrays)

    def body(xp, state, other):
        values = [xp.asarray(other).copy(), xp.asarray(state).copy()]
        for step in steps:
            run(xp, step, values)
        last = values[-1] if values[-1].shape == state.shape else xp.sum(values[-1])
        return xp.astype(xp.asarray(tame(xp, state + last)), state.dtype)

    return body


def branch(xp, bodies, x, y):
    if xp is np:
        return [body(np, x, y) for body in bodies][int(x.sum() <= 0.5)]
    return xp.cond(xp.sum(x) > 0.5, *[partial(body, xp) for body in bodies], x, y)


def counted_loop(xp, bodies, x, y):
    if xp is np:
        return bodies[0](np, bodies[0](np, x, y), y)
    return xp.fori_loop(0, 2, lambda _, state: bodies[0](xp, state, y), x)


def open_loop(xp, bodies, x, y):
    turns = xp.astype(xp.asarray(xp.sum(x)), xp.int64) % 4
    if xp is not np:
        turn = lambda both: (both[0] - 1, bodies[0](xp, both[1], y))  # noqa: E731
        return xp.while_loop(lambda both: both[0] > 0, turn, (turns, x))[1]
    return list(accumulate(range(3), lambda x, _: bodies[0](np, x, y), initial=x.copy()))[turns]


def region(makers, tame, kinds):
    """Control flow around random bodies."""

    def make(rng, arrays):
        i, j = (pick(rng, arrays, lambda x: 0 < x.size < 3000) for _ in "ij")
        if i is None:
            return None
        bodies = [body_of(rng, makers, tame, arrays[i], arrays[j]) for _ in "ab"]
        kind = choose(rng, kinds)
        return lambda xp, v: kind(xp, bodies, v[i], v[j])

    return make


def _prefix_sums(xp, x, axis):
    return np.cumsum(x, axis) if xp is np else xp.associative_scan(xp.add, x, axis=axis) * 1


def regrouped(rng, arrays):
    """A reshape that works at any size: two axes are joined, and perhaps parted again."""
    if (i := pick(rng, arrays, lambda x: x.ndim >= 2 and x.size)) is None:
        return None
    axis, way = int(rng.integers(arrays[i].ndim - 1)), rng.integers(3)

    def step(xp, v):
        before, pair, after = (
            v[i].shape[part] for part in np.s_[:axis, axis : axis + 2, axis + 2 :]
        )
        joined = xp.reshape(v[i], (*before, pair[0] * pair[1], *after)) * 1
        return xp.reshape(joined, (*before, *pair[:: [1, -1][way - 1]], *after)) if way else joined

    return step


def masked_write(rng, arrays):
    i = pick(rng, arrays)
    j = pick(rng, arrays, lambda y: y.shape == arrays[i].shape)

    def step(xp, v):
        v[i][v[j] > 0] = -1

    return step


def _by_own_values(xp, x, axis):
    return xp.take_along_axis(x, xp.astype(x, xp.int64) % x.shape[axis], axis=axis)


MOVES = [view, view, reshape, join, gather, write, write, pairwise, product]
MOVES += [rearrange, rearrange, contraction, convolution, scatter_add, paired_gather]
MOVES += [regrouped, along_an_axis([_prefix_sums])]
# On small whole numbers these round nowhere, so results must be equal.
EXACT = [
    *MOVES,
    *[binary([lambda xp, x, y: x + y, lambda xp, x, y: x * y, lambda xp, x, y: x - y])] * 3,
    binary([lambda xp, x, y: xp.maximum(x, y), lambda xp, x, y: xp.where(x < y, x, -y)]),
    unary([lambda xp, x: -x, lambda xp, x: xp.abs(x) - 2, lambda xp, x: x // 2]),
    *[reduction(["sum", "max", "min"])] * 2,
    along_an_axis(
        [
            lambda xp, x, axis: xp.cumsum(x, axis=axis),
            lambda xp, x, axis: xp.argmax(x, axis=axis),
            lambda xp, x, axis: xp.sort(x, axis=axis),
            lambda xp, x, axis: xp.any(x > 1, axis=axis),
            _by_own_values,
        ]
    ),
    unary(
        [
            lambda xp, x, name=name: xp.astype(xp.astype(x, getattr(xp, name)) * 3, x.dtype)
            for name in ("int8", "int16", "float16", "float64")
        ]
    ),
    masked_write,
    recurrence(lambda xp, state, x, other: (state * other + x) % 5),
]


def _softmax(xp, x, axis):
    return xp.exp(x) / xp.sum(xp.exp(x), axis=axis, keepdims=True)


SMOOTH = [
    *MOVES,
    *[layer] * 3,
    *[binary([lambda xp, x, y: x + y, lambda xp, x, y: x * y])] * 2,
    binary([lambda xp, x, y: x / (1 + y * y), lambda xp, x, y: xp.exp(x) * y]),
    *[unary([lambda xp, x: xp.tanh(x), lambda xp, x: xp.sin(x), lambda xp, x: xp.exp(-x * x)])] * 2,
    unary([lambda xp, x: xp.log(1 + xp.exp(x)), lambda xp, x: xp.sqrt(1 + x * x)]),
    *[reduction(["sum", "mean"])] * 2,
    along_an_axis(
        [
            lambda xp, x, axis: xp.cumsum(x, axis=axis),
            lambda xp, x, axis: xp.log(xp.sum(xp.exp(x), axis=axis)),
            _softmax,
            lambda xp, x, axis: xp.log(_softmax(xp, x, axis)),
            lambda xp, x, axis: xp.var(x, axis=axis, keepdims=True),
        ]
    ),
    unary([lambda xp, x: 1 / (1 + xp.exp(-x)), lambda xp, x: xp.abs(xp.exp(1j * x) + 2 + x * x)]),
    recurrence(lambda xp, state, x, other: xp.exp(-x * x) * (state + 1 / (1 + xp.exp(x * other)))),
    binary([lambda xp, x, y: xp.where(x < 100, xp.exp(x), y), lambda xp, x, y: xp.exp(x) + y]),
    binary([lambda xp, x, y: y / (xp.exp(x) + xp.exp(-x)), lambda xp, x, y: xp.exp(x - y) ** 0.5]),
    recurrence(lambda xp, state, x, other: xp.tanh(state * other / (1 + other**2) + x)),
]
EXACT += [region(EXACT, lambda xp, x: x % 7 - 3, [branch, counted_loop, open_loop])] * 2
SMOOTH += [region(SMOOTH, lambda xp, x: xp.sin(x), [branch, counted_loop])] * 2


def run(xp, step, values):
    result = step(xp, values)
    if result is not None:
        values.append(xp.asarray(result))


def grow(rng, makers, arrays, shrink):
    """One more step, run on `arrays`, and after it any that keep the numbers small."""
    while (step := choose(rng, makers)(rng, arrays)) is None:
        pass
    run(np, step, arrays)
    steps = [step]
    for k, x in enumerate(arrays):
        if x.size and (smaller := shrink(np.abs(x).max())):

            def tame(xp, v, k=k, smaller=smaller):
                v[k][...] = smaller(v[k])

            steps.append(tame)
            tame(np, arrays)
    return steps
