"""Recurrent layers, packing, attention and transformers."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import twin_programs as twins
from support.replays import replayed, traces

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn.functional import scaled_dot_product_attention as attend
from fusile.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

RECURRENT, ATTENTION = twins.lines(twins.RECURRENT), twins.lines(twins.ATTENTION)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)


def normal(*shape):
    return fs.random.randn(shape, dtype=fs.float64)


@pytest.mark.parametrize("program", RECURRENT + ATTENTION)
def test_matches_pytorch(program):
    twins.check(fs, program)


@pytest.mark.parametrize("program", [RECURRENT[2], RECURRENT[10], ATTENTION[4], ATTENTION[13]])
def test_compiled_in_float32_matches_pytorch(program, monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    twins.check(fs, program, "float32")


@pytest.mark.parametrize("kind", [nn.RNN, nn.LSTM, nn.GRU])
def test_recurrent_layers_differentiate_twice(kind):
    layer = kind(2, 2, bidirectional=True).double()
    assert fs.gradcheck(
        lambda x: layer(pack_padded_sequence(x, [1, 2], enforce_sorted=False))[0].data,
        normal(2, 2, 2),
        order=2,
    )


def test_a_transformer_layer_differentiates_twice():
    layer, hidden = nn.TransformerDecoderLayer(4, 2, 3, 0.0, "gelu").double(), fs.eye(2) > 0
    assert fs.gradcheck(lambda x, y: layer(x, y, hidden), normal(2, 4), normal(3, 4), order=2)


@pytest.mark.parametrize(
    "make", [lambda: nn.LSTM(4, 3, 2), lambda: nn.TransformerEncoderLayer(4, 2, 8, 0.0)]
)
def test_jit_and_vmap_agree_with_a_batch(make):
    layer, x = make().double(), normal(3, 2, 4)

    def output(x):
        return twins.leaves(layer(x))[0]

    assert_allclose(fs.vmap(output, 1, 1)(x).detach(), output(x).detach(), atol=1e-12)
    assert_allclose(replayed(output)(x).detach(), output(x).detach(), atol=1e-12)


@pytest.mark.parametrize("enforce_sorted", [True, False])
def test_packing_under_jit_follows_lengths_that_are_numbers(enforce_sorted):
    layer, x = nn.GRU(2, 3, bidirectional=True).double(), normal(4, 3, 2)

    def output(x, lengths):
        sequences = pack_padded_sequence(x, lengths, enforce_sorted=enforce_sorted)
        return pad_packed_sequence(layer(sequences)[0])[0].detach()

    fast = fs.jit(output)
    for lengths in [4, 2, 1], [3, 3, 1]:
        assert_allclose(fast(x, lengths), output(x, lengths), atol=1e-12)


def test_packed_arguments_of_one_shape_share_a_trace():
    layer, x = nn.LSTM(2, 3).double(), normal(4, 3, 2)
    fast = fs.jit(lambda sequences: layer(sequences)[1][0].detach())
    for lengths in [1, 4, 3], [4, 2, 2]:
        sequences = pack_padded_sequence(x, lengths, enforce_sorted=False)
        assert_allclose(fast(sequences), layer(sequences)[1][0].detach(), atol=1e-12)
    assert traces(fast) == 1


def test_padding_reaches_neither_results_nor_gradients():
    layer = nn.LSTM(2, 3, bidirectional=True)
    x = pad_sequence([fs.ones((3, 2)), fs.ones((1, 2))], padding_value=np.nan)
    output, (h, _) = layer(pack_padded_sequence(x, [3, 1]))
    output.data.sum().backward()
    assert_allclose(h[:, 1].detach(), layer(fs.ones((1, 2)))[1][0].detach(), atol=1e-6)
    assert all(fs.isfinite(p.grad).all() for p in layer.parameters())


def test_recurrent_dropout_is_between_layers_and_only_in_training():
    layer, x = nn.GRU(2, 8, 2, dropout=0.5), fs.ones((3, 2))
    (output, h), (_, calm) = layer(x), layer.eval()(x)
    assert fs.all(output != 0)
    assert fs.array_equal(h[0], calm[0])
    assert not fs.allclose(h[1], calm[1])


def test_attention_dropout_drops_weights_and_scales_the_rest():
    layer, x = nn.MultiheadAttention(2, 1, 0.5), fs.ones((8, 2))
    assert_allclose(np.unique(layer(x, x, x)[1].detach()), [0, 0.25], rtol=1e-6)
    assert_allclose(layer.eval()(x, x, x)[1].detach(), np.full((8, 8), 0.125), rtol=1e-6)


def test_a_sequence_that_is_all_padding_stays_finite():
    layer, x = nn.MultiheadAttention(4, 2), fs.ones((3, 2, 4), requires_grad=True)
    output, weights = layer(x, x, x, fs.tensor([[False] * 3, [True] * 3]))
    output.sum().backward()
    assert_array_equal(weights[1].detach(), np.zeros((3, 3)))
    assert fs.isfinite(x.grad).all()


@pytest.mark.parametrize("add_bias_kv", [False, True])
def test_is_causal_needs_no_mask(add_bias_kv):
    layer, x = nn.MultiheadAttention(4, 2, add_bias_kv=add_bias_kv), fs.random.randn(3, 4)
    mask = nn.Transformer.generate_square_subsequent_mask(3)
    assert fs.allclose(layer(x, x, x, is_causal=True)[1], layer(x, x, x, attn_mask=mask)[1])
    bias = fs.random.randn(mask.shape)  # nor does a mask turn it off
    weights = layer(x, x, x, attn_mask=bias, is_causal=True)[1]
    assert fs.allclose(weights, layer(x, x, x, attn_mask=bias + mask)[1])


def test_scores_of_half_floats_do_not_overflow():
    x = fs.full((2, 4), 300, dtype=fs.float16)
    assert_array_equal(np.asarray(attend(x, x, x)), np.asarray(x), strict=True)


def test_first_weights():
    assert 0.09 < nn.LSTM(8, 100).weight_hh_l0.abs().max() <= 0.1
    attention = nn.MultiheadAttention(24, 2)
    assert 0.24 < attention.in_proj_weight.abs().max() <= 0.25
    assert not attention.in_proj_bias.any() and not attention.out_proj.bias.any()
    first, second = copy.deepcopy(nn.Transformer(4, 2, 2, 1, 8)).encoder.layers
    assert not fs.array_equal(first.linear1.weight, second.linear1.weight)


def test_repr():
    assert repr(nn.LSTM(3, 4, 2, dropout=0.5)) == "LSTM(3, 4, num_layers=2, dropout=0.5)"
    assert repr(nn.GRUCell(3, 4, bias=False)) == "GRUCell(3, 4, bias=False)"


X = np.zeros((5, 2, 4), "float32")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nn.LSTM(3, 4)(X), r"\[LSTM\].*size 3.*\(5, 2, 4\)"),
        (lambda: nn.LSTM(4, 3)(X, fs.zeros((1, 2, 3))), r"\(1, 2, 3\) and \(1, 2, 3\), got"),
        (lambda: nn.GRU(4, 3)(X, fs.zeros((1, 1, 3))), r"\(1, 2, 3\), got \(1, 1, 3\)"),
        (lambda: nn.GRU(4, 3)(X[:0]), "no steps"),
        (lambda: nn.GRUCell(4, 3)(X), "1 or 2 axes"),
        (lambda: nn.RNN(4, 3, nonlinearity="gelu"), "'gelu'"),
        (lambda: nn.RNN(4, 3, 0), "num_layers"),
        (lambda: nn.LSTM(4, 3, proj_size=3), "proj_size"),
        (lambda: pack_padded_sequence(X, [2, 3]), "enforce_sorted"),
        (lambda: pack_padded_sequence(X, [6, 3]), "from 1 to 5"),
        (lambda: pack_padded_sequence(X, [2, 0]), "from 1 to 5"),
        (lambda: pack_padded_sequence(X, [2]), "2 lengths"),
        (lambda: pad_packed_sequence(pack_padded_sequence(X, [3, 1]), total_length=2), "3 steps"),
        (lambda: pad_sequence([X, X[0]]), "only in length"),
        (lambda: attend(X, X[..., :3], X), "do not fit"),
        (lambda: attend(X, X, X, np.zeros((3, 2), bool)), r"mask of shape \(3, 2\)"),
        (lambda: attend(X, X[:2], X[:2], enable_gqa=True), "groups"),
        (lambda: nn.MultiheadAttention(4, 3), "3 heads"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :1], X[:, :1]), "length, batch"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0]), r"key_padding_mask.*\(2, 5\)"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, attn_mask=X), r"attn_mask.*\(4, 5, 5\)"),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="tanh"), "'tanh'"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(ValueError, match=rf"{words}.*test_sequences\.py"):
        mistake()


@pytest.mark.parametrize(("queries", "keys"), [(257, 257), (530, 600)])
def test_long_causal_attention_is_taken_in_blocks(queries, keys):
    rng = np.random.default_rng(0)
    q, k, v = (fs.asarray(rng.standard_normal((2, n, 4))) for n in (queries, keys, keys))

    def written(q, k, v):
        return fs.softmax(fs.where(np.tri(queries, keys, dtype=bool), q @ k.mT / 2, -np.inf)) @ v

    def library(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    found, expected = (fs.jvp(f, [q, k, v], [q, v, k]) for f in (library, written))
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12)


def test_blocks_of_causal_attention_store_no_scores():
    def loss(q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).square().sum()

    x = fs.zeros((2, 8192, 64))
    assert fs.explain(fs.grad(loss, (0, 1, 2)), x, x, x).peak_bytes < 2 * 8192**2 * 4 / 4
