"""Huge, masked, repeated and invalid inputs, which give the right result or an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile import nn, recipes
from fusile.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def f32(x):
    return fs.asarray(x, fs.float32)


def clipped(x, order):
    weight = nn.Parameter(x.detach())
    weight.grad = x.detach().clone()
    nn.utils.clip_grad_norm_(weight, 1, order)
    return weight.grad + 0 * x


NORMS = {
    "layer": lambda x: F.layer_norm(x, 6),
    "rms": lambda x: F.rms_norm(x, 6),
    "group": lambda x: F.group_norm(x, 2),
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "instance": F.instance_norm,
    "local": lambda x: F.local_response_norm(x, 3, 1, 0.5, 0),
    "normalize": F.normalize,
    "normalize by 9": lambda x: F.normalize(x, 9),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(0)),
    "cosine loss": lambda x: F.cosine_embedding_loss(x[0], x[1], fs.ones(4)),
    "info_nce": lambda x: recipes.info_nce_loss(x[0], x[1], 1),
    "clip": lambda x: clipped(x, 2),
    "clip by 9": lambda x: clipped(x, 9),
}


@pytest.mark.parametrize("name", NORMS)
def test_norms_do_not_depend_on_the_scale(name):
    def both(scale, dtype):
        y, pullback = fs.vjp(NORMS[name], fs.asarray(normal(2, 4, 6) * scale, dtype))
        return y, np.asarray(pullback(fs.asarray(normal(*y.shape), dtype))[0], float) * scale

    wanted = both(1e4, fs.float64)  # where eps no longer counts
    for size in (1e10, fs.float32), (1e20, fs.float32), (3e37, fs.float32), (1e200, fs.float64):
        for got, want in zip(both(*size), wanted):
            assert_allclose(got, want, atol=3e-5)


def test_weight_norm_and_max_norm_of_huge_rows():
    layer = nn.utils.weight_norm(nn.Linear(2, 1))
    layer.load_state_dict({"weight_g": [[5.0]], "weight_v": [[3e20, 4e20]]}, strict=False)
    assert_allclose(layer.weight.detach(), [[3, 4]], rtol=1e-6)
    assert_allclose(F.embedding([0], f32([[3e20, 4e20]]), max_norm=5), [[3, 4]], rtol=1e-6)


def test_a_huge_constant_row_is_normalised_to_zeros():
    assert F.layer_norm(fs.full(4, 2.0**120), 4).tolist() == [0] * 4


def test_a_running_variance_that_overflowed_does_not_give_zeros():
    layer, x = nn.BatchNorm1d(1).half(), fs.asarray([[-3e3], [3e3]], fs.float16)
    assert layer(x).tolist() == [[-1], [1]]
    assert fs.isnan(layer.eval()(x)).all()


def test_boxes_of_a_half_type_may_be_large():
    boxes = fs.asarray([[0, 0, 400, 400], [0, 0, 400, 300]], fs.float16)
    assert recipes.box_iou(boxes, boxes).tolist() == [[1, 0.75], [0.75, 1]]


def test_a_bad_number_is_not_turned_into_a_good_one():
    assert fs.isnan(F.grid_sample(fs.ones((1, 1, 2, 2)), f32([[[[np.nan, 0]]]]))).all()
    assert fs.isnan(fs.grad(F.binary_cross_entropy)(f32([1.5]), f32([1]))).all()


# Masks

SEEN = np.tril(np.ones((4, 4), bool))
MASKS = {
    "causal": {"is_causal": True},
    "boolean": {"attn_mask": SEEN},
    "float": {"attn_mask": np.where(SEEN, 0.5, -np.inf)},
    "both": {"attn_mask": np.ones(4, bool), "is_causal": True},
}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("spoilt", "junk"), [(0, np.nan), (1, np.inf), (2, np.nan)])
def test_only_queries_that_see_a_nan_get_it(mask, spoilt, junk):
    def attend(x):
        y = F.scaled_dot_product_attention(*x, **MASKS[mask])
        return fs.sin(y[:, :3]).sum(), y

    clean = normal(3, 2, 4, 5)
    dirty = clean.copy()
    dirty[spoilt, 1, 3, 2] = junk
    (got, y), (want, z) = (fs.grad(attend, has_aux=True)(f32(x)) for x in (dirty, clean))
    assert_array_equal(got, want)
    z[1, 3] = np.nan
    assert_array_equal(y, z)


@pytest.mark.parametrize("junk", [np.nan, 3e38])
@pytest.mark.parametrize("is_self", [False, True])
def test_padding_reaches_no_gradient_of_an_attention_layer(junk, is_self):
    fs.manual_seed(0)
    layer, padding = nn.MultiheadAttention(4, 2, add_bias_kv=True), np.arange(3) >= [[3], [2]]

    def results(fill):
        memory = f32(np.where(padding.T[..., None], fill, normal(3, 2, 4))).requires_grad_()
        query = memory if is_self else f32(normal(2, 2, 4))
        y, weights = layer(query, memory, memory, key_padding_mask=padding)
        slopes = fs.autograd.grad(fs.sin(y[:2]).sum(), [memory, *layer.parameters()])
        return y[:2].detach(), weights[:, :2].detach(), *slopes

    for got, want in zip(results(junk), results(0)):
        assert_allclose(got, want, atol=1e-6, equal_nan=False)


def pointer(x, w):
    fs.manual_seed(0)
    return recipes.PointerAttention(2, 2, 3)(w[None], x, [True, True, False])[..., :2]


@pytest.mark.parametrize(
    "layer",
    [
        pointer,
        lambda x, w: recipes.soft_window(w[:1], w[:1], w[:1], x, [2])[0],
        lambda x, w: F.recurrence(
            "RNN_TANH", x.swapaxes(0, 1), [w[:1]], w, w, mask=fs.arange(3)[:, None] < 2
        )[0],
    ],
)
def test_other_layers_ignore_nan_in_padding(layer):
    def results(fill):
        x = f32([[[1, 2], [3, 4], [fill, 0]]])
        return fs.value_and_grad(lambda w: layer(x, w).sum())(f32(normal(2, 2)))

    for got, want in zip(results(np.nan), results(0)):
        assert_allclose(got, want, equal_nan=False)


# Factorisations


def symmetric(a):
    return (a + a.T) / 2


LEADING = {
    "eigh": lambda m, a: m.linalg.eigh(symmetric(a[:4]))[1][:, -1],
    "eig": lambda m, a: m.real(m.linalg.eig(a[:4])[1][:, 0]),
    "left": lambda m, a: m.linalg.svd(a)[0][:4, 0],
    "thin": lambda m, a: m.linalg.svd(a, full_matrices=False)[0][:4, 0],
    "right": lambda m, a: m.linalg.svd(a.T, full_matrices=False)[2][0, :4],
    "and values": lambda m, a: (
        (found := m.linalg.eigh(symmetric(a[:4])))[1][:, -1] * m.sum(found[0] ** 2)
    ),
}


@pytest.mark.parametrize("name", LEADING)
@pytest.mark.parametrize("rest", [0.0, 1.0])
def test_unused_values_may_repeat(name, rest):
    def loss(m, a):
        u = LEADING[name](m, a)
        return u @ m.asarray(normal(4, 4)) @ u

    a, steps = np.eye(5, 4) * [3, rest, rest, rest], 1e-6 * np.eye(20).reshape(20, 5, 4)
    if name == "eig":  # which gives its vectors in no fixed order
        steps = steps[:4]
    want = [(loss(np, a + s) - loss(np, a - s)) / 2e-6 for s in steps]
    got = fs.grad(lambda a: loss(fs, a))(fs.asarray(a)).ravel()
    assert_allclose(got[: len(want)], want, atol=1e-6)


def test_used_values_that_repeat_give_no_wrong_number():
    def logarithm(a):
        values, vectors = fs.linalg.eigh(a)
        return fs.sum(vectors * fs.log(values) @ vectors.T)

    assert fs.isnan(fs.grad(logarithm)(fs.eye(2))).all()


# Values that are refused

REFUSED = [
    (fs.random.categorical, [[0, 1], [np.nan, 0]], r"categorical\].*NaN"),
    (fs.random.categorical, [[0, 1], [-np.inf] * 2], r"categorical\].*all -inf"),
    (fs.random.bernoulli, [0.5, 1.5], r"bernoulli\].*0 to 1"),
    (fs.random.bernoulli, [np.nan], r"bernoulli\].*0 to 1"),
    (lambda x: fs.random.normal(0, x), [1, -1], r"normal\].*negative"),
    (lambda t: F.binary_cross_entropy(fs.full(2, 0.9), t), [0, 255], "target must be"),
    (lambda t: fs.grad(F.binary_cross_entropy)(fs.full(2, 0.9), t), [0, -1], "target must be"),
]


@pytest.mark.parametrize(("function", "values", "words"), REFUSED)
def test_bad_values_are_refused(function, values, words):
    bad = f32(values)
    for attempt in (
        lambda: function(bad),
        lambda: function(bad + 0),
        lambda: fs.jit(function)(bad),
        lambda: fs.vmap(function)(bad[None]),
    ):
        with pytest.raises(ValueError, match=words + r".*test_extreme_inputs\.py"):
            attempt()
    fs.eval(fs.jit(function)(fs.full_like(bad, 0.5)))


def test_infinite_logits_share_the_draws():
    draws = fs.random.Generator(0).categorical(f32([np.inf, 0, np.inf]), size=64)
    assert set(draws.tolist()) == {0, 2}


def test_a_hard_gumbel_sample_picks_no_class_that_is_masked():
    logits = fs.asarray([[-np.inf, -np.inf], [-np.inf, 0]])
    assert F.gumbel_softmax(logits, hard=True).tolist() == [[0, 0], [0, 1]]


def test_the_spread_of_large_integers():
    times = fs.asarray([1_700_000_001, 1_700_000_005])
    assert (times.std().item(), times.var().item(), times.std().dtype) == (2, 4, fs.float32)


@pytest.mark.parametrize("low", [-1e4, -1e9, float(np.finfo(np.float32).min)])
def test_a_finite_mask_hides_a_nan_too(low):
    x = normal(3, 4)
    keys = f32(np.concatenate([x[:2], np.full((1, 4), np.nan)]))
    found = F.scaled_dot_product_attention(f32(x), keys, keys, f32([[0, 0, low]]))
    weights = np.exp(x @ x[:2].T / 2)
    assert_allclose(found, weights / weights.sum(1, keepdims=True) @ x[:2], atol=1e-6)
