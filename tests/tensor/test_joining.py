"""Joining many parts, and cutting a tensor into many."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile._base import settings
from fusile.nn.utils.rnn import pad_sequence

COUNT = 20
X = np.random.default_rng(0).standard_normal((COUNT, COUNT, 3))

# Each makes parts of one shape, from a tensor or from a NumPy array.
PARTS = {
    "rows": list,
    "columns, repeated and out of order": lambda x: [
        x.swapaxes(0, 1)[k // 2] for k in range(COUNT)
    ],
    "rows of a pending tensor": lambda x: [*x * 2][::-1] * 2,
    "little of many pending tensors": lambda x: [(x * k)[k] for k in range(COUNT)],
    "a mix": lambda x: [[x[k], x[k, ::-1], x[k] / 2, x[:, k]][k % 4] for k in range(COUNT)],
    "overlapping slices": lambda x: [x[k // 2 : k // 2 + 3] for k in range(COUNT)],
    "slices of a later axis": lambda x: (np if type(x) is np.ndarray else fs).split(x, COUNT, 1),
    "mostly views": lambda x: [x[0] * x[1], *x],
}


@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize(("join", "axis"), [("stack", 0), ("stack", -1), ("concat", 1)])
def test_values_and_gradients_of_many_parts(name, join, axis, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")

    def joined(xp, x):
        return getattr(xp, join)(PARTS[name](x), axis=axis)

    assert_array_equal(joined(fs, fs.asarray(X)), joined(np, X), strict=True)
    x, rng = fs.asarray(X, requires_grad=True), np.random.default_rng(1)
    weights, step = rng.standard_normal(joined(np, X).shape), 1e-6 * rng.standard_normal(X.shape)
    (joined(fs, x) * weights).sum().backward()
    change = ((joined(np, X + step) - joined(np, X - step)) * weights).sum() / 2
    assert_allclose((x.grad * step).sum().item(), change, rtol=1e-6)


def test_many_parts_under_each_transform(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    x, parts = fs.asarray(X), PARTS["mostly views"]
    expected = np.stack(parts(X))

    def f(x):
        return fs.stack(parts(x))

    assert_array_equal(fs.jit(f)(x), expected)
    assert_array_equal(fs.vmap(f)(fs.stack([x, x]))[1], expected)
    assert_allclose(fs.jvp(f, (x,), (x,))[1], np.stack([2 * X[0] * X[1], *X]))
    second = fs.grad(lambda x: fs.grad(lambda x: (f(x)[1:] ** 3).sum())(x).sum())(x)
    assert_allclose(second, 6 * X)


def test_parts_of_any_kind_length_and_dtype():
    parts = [
        fs.arange(k, dtype=fs.int16) if k % 2 else np.arange(k, dtype=np.int8) for k in range(20)
    ]
    assert_array_equal(fs.concat(parts), np.concat(parts), strict=True)
    assert fs.asarray([fs.asarray(1j), *range(COUNT)]).tolist() == [1j, *range(COUNT)]
    pieces = fs.split(fs.asarray(X), [*range(COUNT), 5, 99], 1)
    assert_array_equal(fs.concat(pieces, 1), np.concat(np.split(X, [*range(COUNT), 5, 99], 1), 1))
    with pytest.raises(ValueError, match="different shapes"):
        fs.stack([*fs.asarray(X), fs.ones(3, dtype=fs.float64)])


def test_a_join_sees_no_later_write_and_cuts_are_views():
    array, x = X.copy(), fs.asarray(X)
    shared, rows = fs.asarray(array, copy=False), x.unbind(1)
    results = fs.stack(list(shared)), fs.concat(list(shared)), fs.stack(rows, 1)
    array[:] = 0
    rows[3][1:] += 1
    for result in results:
        assert_array_equal(result.reshape(X.shape), X)
    assert_array_equal(x[1:, 3], X[1:, 3] + 1)


@pytest.mark.parametrize("shift", [0, -2000, 2000])
def test_stabilising_reaches_through_many_parts(shift, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    m = X[:, 0] + shift
    x = fs.asarray(m)
    for stack in fs.stack, fs.data.default_collate:
        total = fs.log(stack([fs.exp(row) for row in x]).sum(0))
        assert_allclose(total, np.logaddexp.reduce(m), rtol=1e-12)
    weighted = fs.log(fs.stack([fs.sigmoid(row) * (X[0, 0] ** 2) for row in x]))
    assert_allclose(weighted, np.log(X[0, 0] ** 2) - np.logaddexp(0, -m), rtol=1e-9)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_and_its_gradient(side, batch_first):
    rows = [fs.asarray(X[n, :n], requires_grad=True) for n in (2, 0, 4)]
    expected, grads = np.full((3, 4, 3), -1.0), []
    for k, n in enumerate((2, 0, 4)):
        span = slice(4 - n, 4) if side == "left" else slice(n)
        expected[k, span] = X[n, :n]
        grads.append(X[k, :4][span])
    batch = pad_sequence(rows, batch_first, -1, side)
    batch = batch if batch_first else batch.swapaxes(0, 1)
    assert_array_equal(batch, expected)
    batch.backward(X[:3, :4])
    for row, grad in zip(rows, grads):
        assert_array_equal(row.grad, grad)


def test_padding_the_pieces_of_one_tensor():
    lengths, weights = [9, 0, 7] * 15, np.random.default_rng(1).standard_normal((9, 45, 2))
    x = fs.asarray(np.arange(480.0).reshape(240, 2), requires_grad=True)
    batch, exists = pad_sequence(x.split(lengths), padding_value=-1), np.arange(9) < np.c_[lengths]
    batch.backward(weights)
    assert_array_equal(np.asarray(batch.detach()).swapaxes(0, 1)[exists], x.detach())
    assert_array_equal(np.asarray(batch.detach()).swapaxes(0, 1)[~exists], -1)
    assert_array_equal(x.grad, weights.swapaxes(0, 1)[exists])


def test_a_new_number_or_mix_of_parts_needs_no_new_plan(monkeypatch):
    images, rng = fs.asarray(np.ones((50, 12, 12), np.float32)), np.random.default_rng(0)

    def crops(count):
        parts = [images[k][:, k % 3 : k % 3 + 8] for k in range(count)]
        return [(x.flip(0) if rng.random() < 0.5 else x) / 2 for x in parts]

    fs.stack(crops(30))
    monkeypatch.setattr(settings, "log", (logged := []).append)
    assert np.asarray(fs.stack(crops(41))).sum() == 41 * 48
    assert np.asarray(fs.data.default_collate(crops(5))).sum() == 5 * 48
    assert np.asarray(pad_sequence([images[0, :n] for n in (3, 7)])).sum() == 120
    assert not logged
