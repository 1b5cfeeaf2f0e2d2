"""What recordings cannot show: random layers, initialisers, writes in place and mistakes."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support.replays import traces

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn import functional as F
from fusile.nn import init


@pytest.fixture(autouse=True)
def reference(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Dropout, (100, 100)),
        (nn.Dropout1d, (10000, 2)),
        (nn.Dropout2d, (100, 100, 2, 2)),
        (nn.Dropout3d, (10000, 2, 1, 2)),
    ],
)
def test_dropout_keeps_the_mean_and_drops_whole_channels(layer, shape):
    x = fs.ones(shape, requires_grad=True)
    y = layer(0.2)(x)
    y.sum().backward()
    channels = np.asarray(y).reshape(10000, -1)
    assert (channels == channels[:, :1]).all()
    assert set(channels.ravel()) == {0, 1.25}
    assert abs(channels.mean() - 1) < 0.02
    assert_array_equal(x.grad, y)
    assert layer(0.2).eval()(x) is x
    assert not layer(1)(x).any()


def test_dropout_under_jit_draws_afresh_and_follows_its_chance():
    layer = nn.Dropout(0.5)
    run = fs.jit(layer)
    assert not fs.array_equal(run(fs.ones(64)), run(fs.ones(64)))
    layer.p = 0.75
    assert run(fs.ones(64)).max() == 4
    assert traces(run) == 1


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    y = nn.AlphaDropout(0.3)(fs.random.randn(40000))
    assert_allclose([y.mean(), y.std(), (y == fs.sort(y)[8000]).mean()], [0, 1, 0.3], atol=0.02)


def test_rrelu_draws_its_slopes():
    slopes = np.asarray(nn.RReLU(0.1, 0.3)(-fs.ones(4000)))
    assert_allclose(np.quantile(-slopes, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)


def test_hard_gumbel_samples_follow_the_logits_and_have_the_soft_gradient():
    logits = fs.log(fs.tensor([[0.1], [0.3], [0.6]])) * fs.ones(10000)
    samples = F.gumbel_softmax(logits, 0.5, hard=True, dim=0)
    assert set(np.unique(samples)) == {0, 1}
    assert_allclose(samples.mean(1), [0.1, 0.3, 0.6], atol=0.02)

    def slope(hard):
        fs.manual_seed(1)
        return fs.grad(lambda x: F.gumbel_softmax(x, hard=hard)[0])(fs.zeros(3))

    assert slope(True).all()
    assert_allclose(slope(True), slope(False))


@pytest.mark.parametrize("layer", [nn.ELU, nn.SiLU, nn.ReLU6, nn.Hardswish, nn.Dropout])
def test_inplace_writes_into_the_input_and_keeps_its_gradient(layer):
    def run(inplace):
        fs.manual_seed(0)
        x = fs.linspace(-4, 8, 9).requires_grad_()
        hidden = x * 1
        y = layer(inplace=inplace)(hidden)
        assert (y is hidden) == inplace
        y.sum().backward()
        return y, x.grad

    assert_array_equal(run(True), run(False))


def test_max_pooling_passes_nan_and_never_picks_padding():
    values, indices = F.max_pool1d(
        fs.tensor([[-fs.inf, -fs.inf, fs.nan]]), 2, 1, 1, return_indices=True
    )
    assert_array_equal(values, [[-np.inf, -np.inf, np.nan, np.nan]])
    assert indices.tolist() == [[0, 0, 2, 2]]
    assert F.max_pool1d(fs.tensor([[-3, -4, -5]]), 2, padding=1).tolist() == [[-3, -4]]


def test_an_empty_batch_changes_no_statistics():
    net = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Flatten())
    y = net(fs.ones((0, 1, 5, 5)))
    y.sum().backward()
    assert y.shape == (0, 8)
    assert (net[1].running_var.tolist(), net[1].weight.grad.tolist()) == ([1, 1], [0, 0])


def test_transposed_convolution_undoes_the_size_of_a_convolution():
    down, up = nn.Conv1d(1, 1, 3, 2, 1), nn.ConvTranspose1d(1, 1, 3, 2, 1)
    for x in (fs.ones((1, 1, 7)), fs.ones((1, 1, 8))):
        assert up(down(x), output_size=x.shape).shape == x.shape


def test_embeddings_and_one_hot():
    assert not nn.Embedding(3, 2, padding_idx=-1).weight[2].any()
    table = nn.Embedding.from_pretrained(fs.eye(3))
    assert not table.weight.requires_grad
    assert_array_equal(table(fs.tensor([2, 0])), F.one_hot(fs.tensor([2, 0])))
    bag = nn.EmbeddingBag.from_pretrained(fs.eye(3), freeze=False, mode="sum")
    assert bag.weight.requires_grad
    assert bag(fs.tensor([[2, 2]])).tolist() == [[0, 0, 2]]


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit])
@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_outside_the_table_is_an_error(wrap, index):
    for lookup in (nn.Embedding(3, 2).forward, lambda x: F.one_hot(x, 3)):
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            fs.eval(wrap(lookup)(fs.tensor([0, index])))


@pytest.mark.parametrize(
    ("fill", "spread", "bound"),
    [
        (init.xavier_normal_, (2 / 1200) ** 0.5, None),
        (lambda w: init.xavier_uniform_(w, 2), 2 * (2 / 1200) ** 0.5, 3**0.5),
        (init.kaiming_normal_, (2 / 400) ** 0.5, None),
        (
            lambda w: init.kaiming_normal_(w, mode="fan_out", nonlinearity="tanh"),
            5 / 3 / 800**0.5,
            None,
        ),
        (lambda w: init.kaiming_uniform_(w, a=5**0.5), (1 / 3 / 400) ** 0.5, 3**0.5),
        (lambda w: init.trunc_normal_(w, std=0.02), 0.02, None),
        (init.trunc_normal_, 0.8796, 2 / 0.8796),
        (lambda w: init.trunc_normal_(w, a=-0.01, b=0.01), 0.01 / 3**0.5, 3**0.5),
    ],
)
def test_random_initialisers_have_their_spread(fill, spread, bound):
    weight = nn.Parameter(fs.empty((200, 100, 2, 2)))
    assert fill(weight) is weight and weight.is_leaf and weight.requires_grad
    values = np.asarray(weight) / spread
    assert_allclose([values.mean(), values.std()], [0, 1], atol=0.01)
    largest = abs(values).max()
    assert largest > 3.5 if bound is None else math.isclose(largest, bound, rel_tol=1e-3)


def test_a_truncated_normal_can_lie_in_the_tail():
    values = init.trunc_normal_(fs.empty(20000), 1, 2, 9, math.inf)
    assert values.min() >= 9
    assert_allclose(values.mean(), 1 + 2 * 4.2256, atol=0.01)  # the normal's hazard rate at 4


@pytest.mark.parametrize(("a", "b"), [(5.1, 5.4), (9, math.inf), (-41, -40)])
def test_truncated_normal_far_in_a_tail(a, b):
    draws = init.trunc_normal_(fs.zeros(50, fs.float64), 0, 1, a, b, fs.random.Generator(0))
    shares = fs.random.Generator(0).rand(50, dtype=fs.float64).numpy()
    wanted = stats.truncnorm.ppf(shares if a > 0 else 1 - shares, a, b)
    assert_allclose(draws, wanted, rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (3, 2, 4)])
def test_orthogonal(shape):
    matrix = np.asarray(init.orthogonal_(fs.empty(shape), 2)).reshape(shape[0], -1)
    assert_allclose(np.linalg.svd(matrix)[1], [2] * 3, rtol=1e-5)


def test_patterned_initialisers():
    x = fs.random.randn(4, 5)
    assert_array_equal(F.conv1d(x, init.dirac_(fs.ones((4, 2, 3)), 2), padding=1, groups=2), x)
    assert_array_equal(init.eye_(fs.ones((2, 3))), np.eye(2, 3))
    assert (init.sparse_(fs.ones((10, 3)), 0.25) == 0).sum(0).tolist() == [3] * 3
    init.ones_(x[0])
    assert x[0].tolist() == [1] * 5


def test_an_initialiser_can_have_its_own_generator():
    first, second = (init.normal_(fs.empty(3), generator=fs.random.Generator(5)) for _ in range(2))
    assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda x: nn.Conv2d(3, 4, 3)(x), ValueError, r"conv2d.*3 channels.*\(2, 4, 5, 6\)"),
        (lambda x: nn.Conv2d(4, 4, 6)(x), ValueError, r"size \(6, 6\).*size \(5, 6\)"),
        (lambda x: nn.Conv1d(4, 4, 3)(x), ValueError, "expected 3 dimensions"),
        (lambda x: nn.Conv2d(4, 3, 3, groups=2), ValueError, "2 groups"),
        (lambda x: nn.Conv2d(4, 4, 3, stride=0), ValueError, "stride must be at least 1"),
        (lambda x: nn.Conv2d(4, 4, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda x: nn.Conv2d(4, 4, (3, 3, 3)), ValueError, "one integer or 2"),
        (lambda x: nn.ConvTranspose2d(4, 4, 3, 2, 0, 2)(x), ValueError, "output_padding"),
        (lambda x: nn.ConvTranspose2d(4, 4, 2, 2)(x, (9, 12)), ValueError, r"from \[10, 12\]"),
        (lambda x: F.max_pool2d(x, 6), ValueError, "does not fit"),
        (lambda x: F.avg_pool2d(x, 2, padding=2), ValueError, "more than half"),
        (lambda x: F.max_pool2d(x, 2.5), TypeError, "kernel_size must be an integer"),
        (lambda x: F.adaptive_avg_pool2d(x, (1, 1, 1)), ValueError, "cannot pool"),
        (lambda x: nn.BatchNorm1d(4)(x), ValueError, "2 or 3 dimensions"),
        (lambda x: nn.BatchNorm2d(3)(x), ValueError, r"shape \(4,\), got \(3,\)"),
        (lambda x: nn.BatchNorm2d(4)(x[:1, :, :1, :1]), ValueError, "more than one value"),
        (lambda x: nn.LayerNorm(5)(x), ValueError, r"ends in \(5,\)"),
        (lambda x: nn.LayerNorm(6)(x.long()), TypeError, "got int64"),
        (lambda x: nn.GroupNorm(3, 4), ValueError, "3 groups"),
        (lambda x: nn.Embedding(3, 2)(x), TypeError, "must be integers"),
        (lambda x: nn.Dropout(1.5), ValueError, "got 1.5"),
        (lambda x: F.gelu(x, "fast"), ValueError, "'none', 'tanh', got 'fast'"),
        (lambda x: F.glu(x, 2), ValueError, "odd length"),
        (lambda x: F.pad(x, (1, 1, 1)), ValueError, "two widths"),
        (lambda x: F.pad(x, (6, 0), "reflect"), ValueError, "too wide"),
        (lambda x: F.interpolate(x), ValueError, "exactly one"),
        (lambda x: F.interpolate(x, 3, mode="linear"), ValueError, "1 axes"),
        (lambda x: F.grid_sample(x, x), ValueError, "does not fit"),
        (lambda x: F.fold(x[0], 3, 2), ValueError, r"\(N, C \* 4, 4\)"),
        (lambda x: nn.Unflatten(2, (2, -1))(x), ValueError, "cannot split"),
        (lambda x: init.xavier_normal_(x[0, 0, 0]), ValueError, "at least 2 dimensions"),
    ],
)
def test_mistakes_are_explained(mistake, kind, words):
    with pytest.raises(kind, match=rf"{words}.*test_layer_behaviour\.py"):
        mistake(fs.ones((2, 4, 5, 6)))


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1]])
def test_offsets_that_skip_or_fall_are_refused(offsets):
    with pytest.raises(ValueError, match="start at 0 and never fall"):
        nn.EmbeddingBag(3, 2)(fs.arange(3), fs.tensor(offsets))
