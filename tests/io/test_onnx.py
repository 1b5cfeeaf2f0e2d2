"""`export_onnx`, with ONNX Runtime as the judge."""

import argparse
import math
import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from support.op_table import OPS

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn import functional as F

OPTIONS = onnxruntime.SessionOptions()
OPTIONS.intra_op_num_threads, OPTIONS.log_severity_level = 1, 4
rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    """A graph is exported before any back end sees it."""
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def leaves(value):
    return [y for x in value for y in leaves(x)] if isinstance(value, list | tuple) else [value]


def run(path, *arrays):
    session = onnxruntime.InferenceSession(path, OPTIONS)
    return session.run(None, {x.name: array for x, array in zip(session.get_inputs(), arrays)})


def check(f, path, *calls, **options):
    """Exports for the first call's arguments, and compares on those of each."""
    fs.export_onnx(f, calls[0], path, **options)
    onnx.checker.check_model(path, full_check=True)
    for arrays in calls:
        wanted = leaves(f(*map(fs.asarray, arrays)))
        for got, x in zip(run(path, *arrays), map(np.asarray, wanted), strict=True):
            if x.dtype.kind == "f":
                np.testing.assert_allclose(got, x, 2e-5, 4e-6, strict=True)
            else:
                np.testing.assert_array_equal(got, x, strict=True)
    return onnx.load(path).graph


def check_batches(f, path, *shape):
    return check(f, path, *[[normal(n, *shape)] for n in (2, 1, 3, 50)], dynamic_batch=True)


def op_types(graph):
    return [node.op_type for node in graph.node]


# Some or all of their samples need an op that ONNX lacks, or Python to read a value.
REFUSED = (
    "nextafter where allclose array_equal nonzero unique_all unique_inverse unique_counts "
    "unique_values repeat inv slogdet cholesky eigh eigvalsh qr svdvals pinv svd matrix_rank "
    "cholesky_ex matrix_exp lstsq "
    "matrix_power solve solve_triangular cholesky_solve matrix_norm norm gamma"
)


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_array_functions(op, path):
    for sample in op.drawn(op.samples):

        def f(*tensors, sample=sample):
            given = iter(tensors)
            return sample.map(np.ndarray, lambda _: next(given)).apply(op.function)

        arrays = [x.astype("f4") if x.dtype == float else x for x in sample.find(np.ndarray)]
        try:
            check(f, path, arrays)
        except (NotImplementedError, fs.TraceError):
            assert op.name.removeprefix("linalg.") in REFUSED.split()


def written(x):
    y = x.clone()
    y[:, ::-2] = 3 * x[:, :3]
    y[-1, 1:] += 1
    y[:, fs.tensor([4, 0])] = x[:, :2]
    return y, fs.index_add(y, 1, fs.tensor([1, 1]), x[:, 3:5])


def recurrent(x):
    def step(h, column):
        h = fs.scan(lambda c, _: (fs.tanh(c + column), None), h, length=2)[0]
        return h, h * x.mean(axis=1)

    return fs.scan(step, fs.zeros(len(x)), x.T, reverse=True)


FORMULAS = {
    "writes": written,
    "scan": recurrent,
    "while_loop": lambda x: fs.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y / 2, x),
    "gradient of scan": fs.grad(lambda x: recurrent(x)[1].sum()),
    "vmap": fs.vmap(fs.grad(lambda row: fs.sqrt(fs.sum(row**2)))),
    "jit": fs.jit(lambda x: fs.softmax(x, 1)),
    "stabilised": lambda x: (
        fs.log(fs.exp(300 * x).sum(1)),
        fs.exp(x + 99) / fs.exp(x[:, :1] + 99),
    ),
    "statistics": lambda x: (x.mean(), x.var(0), x / math.sqrt(len(x)), x - math.log(len(x))),
    "pairs": lambda x: (x @ x.T + fs.eye(len(x))).reshape(-1),
    "along the batch": lambda x: (x[::-1], x[1::2], fs.concat([x, x[:1]]), fs.roll(x, 1, 0)),
    "order": lambda x: (fs.sort(x, 0), x.topk(2), x.argmax(), x.cumsum(0), x.cumprod(0)),
    "arrays from NumPy": lambda x: x[np.arange(len(x)), x.argmax(1)] + np.ones(len(x), "f4"),
    "outputs that repeat": lambda x: (x, x, fs.ones(2)),
}


@pytest.mark.parametrize("f", FORMULAS.values(), ids=FORMULAS)
def test_formulas_at_any_batch_size(f, path):
    check_batches(f, path, 6)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 8, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def convnet():
    block = [nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*block, nn.Dropout(), nn.Flatten(), nn.Linear(48, 3))
    model(fs.random.randn(4, 3, 6, 8) + 1)  # for statistics that matter
    return model


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, activation="gelu")
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(40, 3))


@pytest.mark.parametrize(
    "make, shape, ops",
    [
        (convnet, (3, 6, 8), {"Conv", "Relu", "MaxPool"}),
        (Tagger, (5, 4), {"MatMul"}),
        (transformer, (5, 8), {"MatMul", "Erf"}),
        (lambda: nn.Conv1d(4, 6, 3, 2, 3, dilation=2, groups=2), (4, 9), {"Conv"}),
        (lambda: nn.Conv3d(2, 2, (1, 2, 3), padding="same"), (2, 3, 4, 5), {"Conv"}),
        (lambda: nn.ConvTranspose2d(4, 2, 3, (2, 3), (1, 0), (1, 2), 2), (4, 3, 3), {"Pad"}),
        (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 6, 7), {"MaxPool"}),
        (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (2, 6, 7), {"Gather"}),
    ],
)
def test_models_at_any_batch_size(make, shape, ops, path):
    assert ops <= set(op_types(check_batches(make().eval(), path, *shape)))


def test_a_recurrent_layer_at_any_length(path):
    lstm = nn.LSTM(3, 2, bidirectional=True)
    calls = [[normal(steps, 2, 3)] for steps in (6, 1, 12)]
    assert "Scan" in op_types(check(lambda x: lstm(x)[0], path, *calls, dynamic_batch=True))


def test_gradients_of_convolution_and_pooling(path):
    def loss(x, w):
        return F.max_pool2d(F.conv2d(x, w, stride=2, padding=1), 2, 1).mean()

    calls = [[normal(n, 2, 6, 6), normal(3, 2, 3, 3)] for n in (2, 7)]
    check(fs.grad(loss, (0, 1)), path, *calls, dynamic_batch=True)


def test_zero_padding_before_max_pooling_counts(path):
    check(lambda x: F.max_pool2d(F.pad(x, (1, 1, 1, 1)), 2), path, [-abs(normal(2, 2, 4, 4))])


def test_weights_have_their_keys_and_nothing_changes(path):
    model = convnet()
    before = {name: x.tolist() for name, x in model.state_dict().items()}
    fs.export_onnx(model, fs.ones(2, 3, 6, 8), path)
    assert {name: x.tolist() for name, x in model.state_dict().items()} == before
    found = {
        x.name: onnx.numpy_helper.to_array(x).tolist() for x in onnx.load(path).graph.initializer
    }
    del before["1.num_batches_tracked"]
    assert {name: x for name, x in found.items() if name[0] != "/"} == before


def test_a_module_in_training_is_exported_for_inference_and_stays_in_training(path):
    model, x = convnet(), normal(3, 3, 6, 8)
    model[0].eval()
    fs.export_onnx(model, x[:2], path, dynamic_batch=True)
    assert [part.training for part in model.modules()] == [True, False] + [True] * 6
    np.testing.assert_allclose(run(path, x)[0], model.eval()(fs.asarray(x)), atol=1e-5)


def test_a_function_that_changes_state_is_refused(path):
    norm, total = nn.BatchNorm1d(3), fs.zeros(3)
    mixed = nn.Sequential(nn.BatchNorm1d(3)).eval()
    mixed[0].train()
    for f in (lambda x: norm(x), mixed, lambda x: total.add_(x.sum(0))):
        with pytest.raises(ValueError, match="keeps no state"):
            fs.export_onnx(f, normal(4, 3), path)
    assert not path.exists() and not total.any() and not norm.running_mean.any()


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.longest, self.tokens = 40, nn.Embedding(9, 8)
        self.positions = nn.Parameter(fs.random.randn(40, 8))
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, ids):
        assert len(ids) <= self.longest
        x = self.tokens(ids) + self.positions[: len(ids)]
        return self.attention(x, x, x)[0]


def test_a_table_of_positions_serves_every_length_and_weights_stay_whole(path):
    model, calls = Decoder().eval(), [[rng.integers(9, size=n)] for n in (5, 1, 39, 40)]
    graph = check(model, path, *calls, dynamic_batch=True)
    assert {x.name for x in graph.initializer} >= set(model.state_dict())


OPTIONS_OF_A_PROGRAM = {"sizes": argparse.Namespace(usual=96)}
TABLE = fs.arange(200.0)[:, None]


def unless_usual(x, options=OPTIONS_OF_A_PROGRAM):
    return x if len(x) == options["sizes"].usual else x * 2


@pytest.mark.parametrize("example", [1, 20])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x + 1 if len(x) == 1 else x - x.mean(0),
        lambda x: x * 2 if len(x) ** 2 == 2500 else x * 3,
        lambda x: x * 2 if 30 < len(x) < 60 else x + 2,
        lambda x: x * 2 if len(x) % 32 else x + 2,
        lambda x: x * 2 if math.sqrt(len(x)) > 99 else x + 2,
        lambda x: x * {77: 2}.get(len(x), 1),
        lambda x: x * len(str(len(x))),
        lambda x: fs.concat([x[k : k + 2048].cumsum(0) for k in range(0, len(x), 2048)]),
        lambda x: x.squeeze().sum(0),
        unless_usual,
    ],
)
def test_a_function_that_changes_at_some_size_is_refused(f, example, path):
    with pytest.raises(ValueError, match="cannot be dynamic") as caught:
        fs.export_onnx(f, fs.zeros(example, 3), path, dynamic_batch=True)
    assert f"test_onnx.py:{list(f.__code__.co_lines())[-1][2]})" in str(caught.value)


def test_sizes_that_are_cut_short_or_rounded(path):
    def f(x):
        n = len(x)
        slices = x[:5].mean(0), x[-7:], x[:100_000].max(axis=0), x[-4::-2], x[n // 3 :]
        numbers = max(n - 1, 1), min(n, 5), n % 2, (1 - n) // 4, n**-0.5, math.ceil(n / 7)
        last = (x + TABLE[:n])[-4:].sum(0), x[: int(0.8 * n)], (x[1:] > 0).any(0)
        return slices, [x * k for k in numbers], last, fs.tensor([n, 3])

    check_batches(f, path, 3)


def test_any_number_of_axes_may_be_free(path):
    layer = nn.TransformerDecoderLayer(4, 2, 4, batch_first=True).eval()
    axes = {"x": {0: "batch", 1: "queries"}, "memory": {0: "batch", -2: "keys"}}
    sizes = (2, 2, 2), (1, 1, 1), (3, 9, 4), (5, 1, 7)
    calls = [[normal(n, queries, 4), normal(n, keys, 4)] for n, queries, keys in sizes]
    options = {"dynamic_axes": axes, "input_names": ["x", "memory"]}
    graph = check(lambda x, m: layer(x, m, tgt_is_causal=True), path, *calls, **options)
    dims = graph.output[0].type.tensor_type.shape.dim
    assert [n.dim_param or n.dim_value for n in dims] == ["batch", "queries", 4]


def test_images_of_any_size(path):
    down, up = nn.Conv2d(2, 3, 3, 2, 1), nn.ConvTranspose2d(3, 2, 2, 2)

    def f(x):
        y = F.interpolate(up(F.max_pool2d(down(x), 2, ceil_mode=True)), scale_factor=2)
        y = y[..., : x.size(2), : x.size(3)] + x
        return F.adaptive_avg_pool2d(y, 3), F.interpolate(y, (5, 4), mode="bilinear")

    calls = [[normal(*shape)] for shape in [(1, 2, 12, 12), (3, 2, 7, 18), (2, 2, 1, 5)]]
    check(f, path, *calls, dynamic_axes={"input": [0, 2, 3]})


def test_a_cache_of_any_length(path):
    def f(x, cache):
        cache = fs.concat([cache, x + TABLE[len(cache) : len(cache) + len(x)]])
        return F.scaled_dot_product_attention(x, cache, cache), cache

    calls = [[normal(new, 3), normal(old, 3)] for new, old in [(1, 4), (3, 0), (2, 198)]]
    check(f, path, *calls, dynamic_axes={"input_0": [0], "input_1": [0]})


def test_a_square_mask_follows_the_batch(path):
    calls = [[normal(n, 3), normal(n, n) > 0] for n in (6, 1, 4)]
    check(lambda x, mask: fs.where(mask, x @ x.T, 0), path, *calls, dynamic_batch=True)


def test_the_model_refuses_the_sizes_that_the_function_does(path):
    def f(x):
        assert len(x) < 9
        return x.reshape(-1, 2).sum(1) if len(x) else fs.ones(1)

    check(f, path, [normal(4)], [normal(2)], [normal(8)], dynamic_batch=True)
    for n in (0, 10):
        with pytest.raises(Exception, match=r"test_onnx.py:\d+ refuses these sizes"):
            run(path, normal(n))


def test_squeezing_before_ops_on_rows(path):
    weight = fs.asarray(normal(4, 2))
    fs.export_onnx(
        lambda x: fs.tanh(x.squeeze() @ weight), normal(3, 4, 1), path, dynamic_batch=True
    )
    x = normal(1, 4, 1)
    np.testing.assert_allclose(run(path, x)[0], np.tanh(x[..., 0] @ np.asarray(weight)), 1e-5)


def test_a_table_too_long_to_try_whole(path):
    table = fs.random.randn(50_000, 2)

    def f(x):
        placed = x + table[: len(x)]
        return fs.softmax(placed @ placed.T, 1) @ x

    check_batches(f, path, 2)


@pytest.mark.parametrize("dynamic", [False, True])
def test_only_what_is_used_of_a_tensor_is_stored(dynamic, path):
    values = np.arange(3000, dtype="f4").reshape(1000, 3) + 0.25
    private, holder = fs.asarray(values), nn.Module()
    holder.register_buffer("bank", private.clone())
    holder.forward = lambda x: x + holder.bank[:1]
    anchors, first = private[4:6], private[10:60]
    for f in (
        lambda x: x @ anchors.T,
        lambda x: x + private[[3, 900]].sum(0),
        lambda x: x + (private * 2)[7],
        lambda x: x - private.mean(0),
        lambda x: (x @ private[:500].T, private[500:].mean(0)),
        lambda x: x + fs.asarray(values)[8],
        lambda x: x + first[: len(x)],
        lambda x: x + first[-len(x) :],
        lambda x: fs.scan(lambda h, row: (h + row * private[1], None), fs.zeros(3), x)[0],
        holder,
    ):
        calls = [[abs(normal(n, 3))] for n in ((2, 1, 50) if dynamic else (2,))]
        check(f, path, *calls, dynamic_batch=dynamic)
        assert values[777].tobytes() not in path.read_bytes() and path.stat().st_size < 9000


@pytest.mark.parametrize("old", ["f2", "f4", "f8"])
def test_casts_saturate(old, path):
    sizes = [0.9, 127.5, 255.9, 256, 4e4, 2**31, 2**32, 2**63, 2**64, np.inf, np.nan]
    with np.errstate(over="ignore"):
        x = np.array([sizes, np.negative(sizes)]).astype(old)
    kinds = [np.dtype(f"{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)]
    check(lambda x: [x.astype(kind) for kind in kinds], path, [x])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8"])
def test_integers_are_exact_and_wrap(dtype, path):
    def f(x, y):
        both = fs.stack([x, y, x])
        return x // y, x % y, x**y, x**3, both.sum(0), both.prod(0), both.cumprod(0), both.sum()

    limits = np.iinfo(dtype)
    edges = np.array([0, 1, 2, 7, 63, -1, -3, 2**53 + 1, limits.min, limits.max]).astype(dtype)
    check(f, path, [x.copy() for x in np.meshgrid(edges, edges)])


def test_max_pooling_keeps_nan_and_infinities(path):
    x = np.float32([[[1, np.nan, np.nan, 2, -np.inf, -np.inf, np.inf, 3, -np.inf, -4]]])
    check(lambda x: F.max_pool1d(x, 2), path, [x])


def test_the_last_of_repeated_writes_lands(path):
    def f(x, places):
        y = fs.zeros(3)
        y[places] = x
        return y

    check(f, path, [normal(4), np.array([1, -2, 0, 1])])


def test_an_index_that_fusile_refuses_is_refused(path):
    check(F.cross_entropy, path, [normal(2, 3), np.array([0, 2])])
    for wrong in (-1, 3):
        with pytest.raises(Exception, match="out of"):
            run(path, normal(2, 3), np.array([0, wrong]))


def test_names_keywords_and_batch_axes(path):
    table = fs.exp(fs.tensor([[100.0], [200.0]]))

    def f(rows, scale, by):
        return {"a": fs.log(table)[rows] * scale, "b": by.sum(0)}

    example = {"by": normal(3, 4), "scale": 2.0, "rows": np.array([0, 1, 1, 0])}
    names = {"input_names": ["by", "rows"], "output_names": ["a", "b"]}
    fs.export_onnx(f, example, path, dynamic_batch=[-1, 0], **names)
    graph = onnx.load(path).graph
    shapes = {
        x.name: [n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim]
        for x in [*graph.input, *graph.output]
    }
    assert shapes == {"by": [3, "batch"], "rows": ["batch"], "a": ["batch", 1], "b": ["batch"]}
    a, b = run(path, np.ones((3, 2), "f4"), np.array([-1, 0]))
    assert a.tolist() == [[400], [200]] and b.tolist() == [3, 3]
    with pytest.raises(Exception, match="out of"):
        run(path, np.ones((3, 1), "f4"), np.array([2]))


@pytest.mark.parametrize(
    "f, kind, words",
    [
        (lambda x: fs.linalg.cholesky(x @ x.T) + 1, NotImplementedError, "express cholesky"),
        (lambda x: F.dropout(x) + 1, NotImplementedError, r"random_bits.*eval\(\)"),
        (lambda x: x if x.sum() > 0 else -x, fs.TraceError, "no value"),
        (lambda x: sum(row for row in x), ValueError, "one particular length"),
        (lambda x: x * 2 if len(x) < 100 else x + 2, ValueError, "does other ops"),
        (lambda x: x.sum(1) * np.linspace(0, 1, len(x)), ValueError, "Python calls linspace"),
        (lambda x: x.reshape(6), ValueError, "one particular length"),
        (lambda x: x.squeeze(), ValueError, r"shapes \[\(6,\)\].*\[\(11, 6\)\]"),
        (lambda x: "text", TypeError, "must return tensors"),
    ],
)
def test_what_cannot_be_exported_is_explained(f, kind, words, path):
    with pytest.raises(kind, match=words) as caught:
        fs.export_onnx(f, normal(1, 6), path, dynamic_batch=True)
    if kind is NotImplementedError:
        assert f"test_onnx.py:{f.__code__.co_firstlineno})" in str(caught.value)
    assert not os.listdir(path.parent)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"input_names": ["x"]}, "must be 2 names"),
        ({"input_names": ["x", "y"], "output_names": ["x"]}, "must differ"),
        ({"dynamic_batch": [0]}, "each of 2 inputs"),
        ({"dynamic_batch": [0, 1]}, "one batch size"),
        ({"dynamic_axes": {"x": [0]}}, "keys among"),
        ({"dynamic_axes": {"input_0": {0: "n", 1: "n"}}}, "have lengths 2 and 3"),
        ({"dynamic_axes": {"input_0": [0]}, "dynamic_batch": True}, "got both"),
    ],
)
def test_bad_options(options, words, path):
    with pytest.raises(ValueError, match=words):
        fs.export_onnx(fs.add, (normal(2, 3), normal(2, 3)), path, **options)


def test_without_the_extra_only_exporting_fails(path):
    program = (
        "import sys; sys.modules['onnx'] = None; import fusile; fusile.export_onnx(abs, 1, 'x')"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, cwd=path.parent)
    assert b"[export_onnx] needs the onnx extra" in ended.stderr


def test_exponentials_that_are_out_of_range_are_multiplied_and_sorted_exactly(path):
    def f(x):
        return fs.log(fs.exp(x) @ fs.eye(40)), fs.argsort(fs.exp(x))

    check(f, path, [normal(6, 40)], [100 * normal(6, 40)])
