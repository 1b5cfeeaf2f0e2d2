"""The table of ATen's ops, beside eager PyTorch. `tools/torch_ops.py` is the long form of this.

Each line of a table is an expression of the tensors in `inputs`. A table is compiled as one graph.
"""

import math
import re

import pytest

import fusile as fs
from fusile._base import settings

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

from torch.utils._pytree import tree_leaves  # noqa: E402

from fusile._interop.pytorch.backend import compile_graph  # noqa: E402

inf, nan = math.inf, math.nan


def inputs(rows=3):
    torch.manual_seed(0)
    square = torch.randn(4, 4)
    return {
        "x": torch.randn(rows, 4),
        "y": torch.randn(rows, 4),
        "p": torch.rand(rows, 4) * 0.8 + 0.1,
        "v": torch.randn(4),
        "s": torch.tensor(0.7),
        "wide": torch.tensor(0.1, dtype=torch.float64),
        "a": square,
        "spd": square @ square.T + 4 * torch.eye(4),
        "kinks": torch.tensor([-1.0, 0.0, 0.0, 1.0, 1.0, 3.0]),
        "odd": torch.tensor([nan, inf, -inf, 0.0, -0.0, 1.5]).detach(),
        "none": torch.zeros(0, 4),
        "h": torch.randn(rows, 4).half(),
        "n": torch.tensor([-7, -1, 3, 8]),
        "u": torch.tensor([0, 1, 200, 255], dtype=torch.uint8),
        "i": torch.tensor([2, 0, 2]),
        "at": torch.randint(4, (rows, 2)),
        "order": torch.rand(rows, 4).argsort(1),
        "label": torch.arange(rows) % 4,
        "m": torch.arange(rows * 4).reshape(rows, 4) % 3 == 0,
        "line": torch.randn(2, 4, rows + 4),
        "image": torch.randn(2, 4, rows + 3, 6),
        "w": torch.randn(4, 4, 3, 3),
        "g": torch.randn(16, 4) / 2,
    }


def written(x, statement, **others):
    statement(x := x.clone(), **others)
    return x


def function_of(line):
    names = sorted(set(re.findall(r"(?<![.\w'])\w+(?![\w=])", line)) & _NAMES)
    scope = {"torch": torch, "F": torch.nn.functional, "inf": inf, "written": written}
    return eval(f"lambda {', '.join(names)}: ({line})", scope), names


_NAMES = set(inputs())


def outcome(run, cases, rows):
    """For each line, its results and then its gradients."""
    given = inputs(rows)
    arguments = [
        [
            given[k].clone().requires_grad_(given[k].is_floating_point() and k != "odd")
            for k in names
        ]
        for _, names in cases
    ]
    torch.manual_seed(1)
    results = list(map(tree_leaves, run(arguments)))
    ends = [y for y in tree_leaves(results) if y.requires_grad]
    if ends:
        torch.autograd.backward(ends, [torch.randn(y.shape).to(y.dtype) for y in ends])
    gradients = [[x.grad if x.grad is not None else x * 0 for x in xs] for xs in arguments]
    return [[*ys, *gs] for ys, gs in zip(results, gradients)]


def compare(table, all_rows=(3,), **options):
    lines = [line.strip() for line in table.strip().splitlines()]
    cases, graphs = list(map(function_of, lines)), []
    functions = [function for function, _ in cases]

    def run(arguments):
        return [function(*given) for function, given in zip(functions, arguments)]

    def backend(*args):
        graphs.append(compile_graph(*args))
        return graphs[-1]

    compiled, wrong = torch.compile(run, backend=backend, fullgraph=True, **options), []
    for rows in all_rows:
        for line, got, want in zip(lines, *[outcome(f, cases, rows) for f in (compiled, run)]):
            limit = 2e-3 if any(x.dtype is torch.half for x in want) else 3e-5
            try:
                torch.testing.assert_close(got, want, rtol=limit, atol=limit, equal_nan=True)
            except AssertionError as problem:
                wrong.append(f"{line}: {problem}")
    assert not wrong, "\n".join(wrong)
    assert not fs.torch_fallbacks()
    assert len(graphs) == 1


@pytest.fixture(autouse=True)
def afresh(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    torch._dynamo.reset()
    fs.torch_fallbacks(clear=True)


TABLES = {
    "arithmetic": """
        torch.add(x, v, alpha=2) - 1 / p + (3 - y) * 2**x + p**y + x**2
        torch.lerp(x, y, p), torch.lerp(x, y, 0.9), torch.addcdiv(x, y, p, value=2)
        x % 0.3, x.fmod(p), n % -3, n.fmod(3), n // 2, n.div(-2, rounding_mode='trunc'), n / 2
        F.elu(x, 2.0), F.selu(x), F.logsigmoid(x), F.softplus(x, 2, 1), F.gelu(x), p.logit(0.3)
        ~n & 5 | n << 2 ^ n >> 1, ~m, m + m, m * x, m.logical_xor(x), n**2
        x.masked_fill(m, -inf), x.masked_fill(m, s), torch.where(m, n, 0.5), torch.where(m, 1, 2)
    """,
    "promotion": """
        h + s, h * wide, n + wide, u + 1, u * n, u + n[0], n.exp(), h.sum(), u.sum(), m.cumsum(0)
        (x * 0 + 0.1) == wide, n < 2.5, u > n, u == n[1], h > s, (n + 2**24) == 2.0**24 + 4
        (v * 100).to(torch.uint8), x.bool(), torch.cat([n, v]), (h * 300).square().mean() > 0
    """,
    "kinks": """
        kinks.abs(), kinks.relu(), F.leaky_relu(kinks), F.hardtanh(kinks), F.hardswish(kinks)
        kinks.clamp(0, 1), kinks.clamp(min=0), kinks.clamp(max=1)
        kinks.maximum(kinks.flip(0)), kinks[:5].max(), kinks[:5].amax(0), kinks[:5].max(0)
        (kinks * 0).norm(), kinks.norm(1), kinks.norm(0.5), kinks.norm(3), (kinks * 0).std()
        kinks.abs() ** kinks.flip(0).abs(), kinks**0, kinks.prod(), kinks.cumprod(0)
        torch.xlogy(kinks, kinks + 2), torch.cdist(kinks[:, None], kinks[:, None])
        F.cosine_similarity(x, y), F.cosine_similarity(x[:, None], a, 2), torch.dist(x, v, 3)
        written(x, torch.zero_), torch.fill(y, 2), torch.cdist(p, a, 0)
        odd.sign(), odd.relu(), odd.clamp(0, 1), odd.max(0), odd.argmin(), odd.fmax(odd.flip(0))
        odd.nan_to_num(), odd.nansum(), odd.sort(stable=True), torch.xlogy(0, odd), odd.isposinf()
        torch.addmm(odd[:4], x, a, beta=0), odd[2:3].softmax(0), odd[1:].log_softmax(0)
    """,
    "no axes or no elements": """
        s.sum(0), s.softmax(0), s.cumsum(0), s.max(0), s.sort(), s.flip(0), s.transpose(0, -1)
        s.gather(0, i[1]), s.index_select(0, i[1]), s.var(correction=0), s.any(0)
        none.sum(0), none.mean(0), none.prod(), none.softmax(1), none @ a, none.all(), none.T @ none
        torch.cat([x, none, none.flatten()]), m.any(()), x.sum(())
    """,
    "creation and movement": """
        torch.arange(5), torch.arange(1, 2, 0.3), torch.linspace(0, 1, 5), torch.eye(2, 3)
        x.new_full((2,), 3), x.new_ones(2), torch.full_like(n, 2), torch.tensor([1.0, 2.0]) * s
        torch.stack(x.unbind(1)), x.split([1, 3], 1), x.chunk(3, 1), x.repeat(2, 1, 2)
        x.roll(1), x.roll((1, -1), (0, 1)), x.tril(), x.triu(1), x.diagonal(1), v.diag_embed(-1)
        F.pad(x, (2, -1), value=3), F.pad(line, (2, 1), 'reflect'), line.unfold(2, 3, 2)
        written(x, lambda z: z[1:, ::2].mul_(2).add_(s)), written(a, lambda z: z.diagonal().zero_())
        torch.view_as_real(torch.view_as_complex(x.view(3, 2, 2)) * torch.polar(p, y)[:, :2])
        [(k := (z := v.clone()).unfold(0, 2, 1)[1]) * 1, z.mul_(2), k * 1]
    """,
    "indexing": """
        x[i], x[:, -i], image[:, i, :, i], x.index_select(1, i), x.gather(1, at), x.take(-i)
        x.index_add(0, i, y, alpha=2), x.index_fill(1, -i, 2), x.index_copy(1, order[0], y)
        x.scatter(1, order, y), x.scatter(1, at, 2), x.scatter_add(1, at, y[:, 2:])
        x.scatter_reduce(1, at, y[:, :2], 'mean', include_self=False), x.index_put((i,), v, True)
        x.scatter_reduce(1, at, y[:, :2], 'amax'), x.scatter_reduce(1, at, x[:, 2:], 'amin')
        x.scatter_reduce(1, at, y[:, :2], 'amin', include_self=False)
        written(x, lambda z: z.__setitem__(m, 0)), written(x, lambda z: z.index_put_((i[:2],), v))
        F.embedding(at, a, padding_idx=1), F.embedding(i, a, scale_grad_by_freq=True)
        F.one_hot(i, 4), torch.bucketize(x, n), torch.isin(n, u)
    """,
    "reductions and algebra": """
        x.var(1), x.std(), torch.var_mean(x, 0, correction=0), x.logsumexp(1), x.log_softmax(0)
        x.topk(2), x.sort(0, descending=True), x.argsort(), x.min(1, True), x.count_nonzero(0)
        torch.einsum('ij,kj->ik', x, y), torch.addmm(v, x, a, beta=2, alpha=3), F.linear(x, a, v)
        torch.linalg.cholesky(spd), torch.linalg.cholesky_ex(spd, upper=True), spd.logdet()
        torch.linalg.solve(a, v), torch.linalg.solve(a, x, left=False), a.inverse(), a.det()
        torch.linalg.solve_triangular(spd, x, upper=True, left=False)
        torch.cholesky_solve(a, spd.tril()), torch.linalg.cholesky_ex(-spd).info, a.matrix_exp()
        torch.linalg.eigvalsh(spd, 'U'), torch.linalg.eigh(spd)[1].abs(), torch.linalg.svdvals(x)
        torch.fft.irfft(torch.fft.rfft(x) * s)
    """,
    "layers": """
        F.conv2d(image, w, v, 2, 1), F.conv2d(image, w[:, :2], padding='same', groups=2)
        F.conv1d(line, w[..., 0]), F.conv_transpose2d(image, w, v, 2, 1, 1)
        F.max_pool2d(image, 2), F.max_pool1d(line, 3, 2, 1, return_indices=True)
        F.avg_pool2d(image, 3, 2, 1, True, False), F.adaptive_avg_pool2d(image, (4, 1))
        F.layer_norm(x, (4,), v), F.group_norm(image, 2, v), F.rms_norm(x, (4,)), F.normalize(x)
        F.batch_norm(image, None, None, v, training=True), F.instance_norm(line)
        F.interpolate(image, scale_factor=1.5), F.interpolate(image, (4, 9), mode='bilinear')
        F.scaled_dot_product_attention(image, image * 2, image, is_causal=True)
        F.scaled_dot_product_attention(x[None], a[None], a[None], m, 0.4), F.dropout(x, 0.3)
        F.cross_entropy(x, label, p[0].detach(), ignore_index=1), F.nll_loss(x, label)
        F.binary_cross_entropy_with_logits(x, p), F.binary_cross_entropy(p, p.flip(0))
        F.mse_loss(x, v), F.huber_loss(x, y), F.kl_div(x, p, reduction='batchmean')
        torch.lstm_cell(x, (y, p), g, g / 2), torch.gru_cell(x, y, g[:12], g[4:])
    """,
    "lists and out": """
        torch._foreach_add([x, v], [y, v], alpha=2), torch._foreach_norm([x, v], 1)
        torch._foreach_addcdiv([x], [y], [p], [0.5]), torch._foreach_pow(2.0, [x, s])
        written(x.detach(), lambda z: torch._foreach_maximum_([z], 0.5))
        torch.mul(odd, 2, out=torch.empty(6)), torch.cumsum(n, 0, out=torch.empty_like(n))
    """,
}


@pytest.mark.parametrize("topic", TABLES)
def test_ops_agree_with_eager(topic):
    compare(TABLES[topic])


def test_new_sizes_need_no_new_graph():
    table = """
        x.var(0) + x.softmax(0).cumsum(0)[-1], torch.cat([x, y[1:]]).flip(0), x.repeat(2, 1).tril()
        x * torch.arange(x.shape[0])[:, None] / x.shape[0] ** 0.5, x.new_ones(x.shape[0], 2)
        x.gather(1, at).max(0), x.chunk(2, 1), F.pad(x, (0, 0, 1, 2)), F.cross_entropy(x, label)
        F.max_pool2d(F.conv2d(image, w), 2)
        F.scaled_dot_product_attention(x[None], y[None], y[None])
    """
    compare(table, (9, 11, 13), dynamic=True)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers(kind):
    options = {"proj_size": 2, "dropout": 0.5} if kind == "LSTM" else {"bias": False}
    layer = getattr(torch.nn, kind)(4, 3, 2, batch_first=True, bidirectional=True, **options)
    x, found = torch.randn(2, 3, 4), []
    for run in torch.compile(layer, backend=compile_graph, fullgraph=True), layer:
        torch.manual_seed(0)
        results = tree_leaves(run(x))
        loss = sum(y.sin().sum() for y in results)
        found.append([*results, *torch.autograd.grad(loss, list(layer.parameters()))])
    torch.testing.assert_close(*found)
    assert not fs.torch_fallbacks()


@pytest.mark.parametrize(
    "line",
    [
        "x.index_select(0, -i)",
        "x.gather(1, -at - 1)",
        "x[i + 1]",
        "F.embedding(-i, a)",
        "n // (n + 1)",
        "F.binary_cross_entropy(x, p)",
        "torch.linalg.cholesky(-spd)",
    ],
)
def test_bad_values_give_pytorchs_error(line):
    function, names = function_of(line)
    given = [inputs()[name] for name in names]
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(*given)
    with pytest.raises(eager.type, match=re.escape(str(eager.value)[:25])):
        torch.compile(function, backend=compile_graph, fullgraph=True)(*given)


def test_a_sparse_gradient_stays_sparse():
    layer = torch.nn.Embedding(4, 2, sparse=True)
    torch.compile(layer, backend=compile_graph)(torch.tensor([1])).sum().backward()
    assert layer.weight.grad.is_sparse
