"""Real kernels, in C and in Python, beside NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_expit, log_softmax
from scipy.stats import multivariate_normal
from support.replays import replayed

import fusile as fs

pytestmark = pytest.mark.usefixtures("backend")

rng = np.random.default_rng(0)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def check(function, expected, *inputs):
    """The value, and two orders of a gradient that nobody wrote."""
    assert_allclose(function(*map(fs.asarray, inputs)), expected, 1e-10)
    assert fs.gradcheck(function, *inputs, order=2)


@fs.kernel
def label_loss(row, label, log_p, weight, ignored):
    if label == ignored:
        return 0.0
    return -weight[label] * log_p[row, label]


@pytest.mark.parametrize("ignored", [-1, -100, 255])
def test_softmax_cross_entropy(ignored):
    x, weight, labels = normal(5, 3), np.array([1, 2, 0.5]), np.int32([2, ignored, 0, 1, ignored])
    kept = np.flatnonzero(labels != ignored)
    expected = -(weight[labels[kept]] * log_softmax(x, 1)[kept, labels[kept]]).sum()
    in_c = fs.reduce(
        "S t, raw T log_p, raw T w, S ignored",
        "T loss",
        "t == ignored ? T(0) : w[t] * log_p[_j * w.size() + t]",
        "a + b",
        "loss = -a",
        0,
        "cross_entropy",
    )
    check(lambda x, w: in_c(labels, x.log_softmax(1), w, ignored), expected, x, weight)
    rows = fs.arange(5)
    check(
        lambda x, w: label_loss(rows, labels, x.log_softmax(1), w, ignored).sum(),
        expected,
        x,
        weight,
    )


def test_sigmoid_cross_entropy_is_stabilised():
    x, t = np.array([-900.0, -2, 0.5, 900]), np.array([1.0, 0, 0.25, 0])
    body = "T p = 1 / (1 + exp(-x)); loss = -t * log(p) - (1 - t) * log(1 - p)"
    expected = -t * log_expit(x) - (1 - t) * log_expit(-x)
    check(fs.elementwise("T x, T t", "T loss", body, "sigmoid_loss"), expected, x, t)


def test_bilinear_product():
    u, v, w = normal(2, 3), normal(2, 4), normal(3, 4, 5)
    kernel = fs.reduce("T u, T v, T w", "T y", "u * v * w", "a + b", "y = a", "0", "bilinear")

    def product(u, v, w):
        return kernel(u[:, :, None, None], v[:, None, :, None], w, axis=(1, 2))

    check(product, np.einsum("bi,bj,ijk->bk", u, v, w), u, v, w)


def test_batch_norm_statistics_and_l2_norm():
    x, count = normal(4, 3, 5), "(_in_ind.size() / _out_ind.size())"
    mean = fs.reduce("T x", "T m", "x", "a + b", f"m = a / {count}", 0)
    scale = fs.reduce(
        "T x, T m, T eps", "T s", "(x - m) * (x - m)", "a + b", f"s = rsqrt(a / {count} + eps)", 0
    )
    expected = 1 / np.sqrt(x.var((0, 2)) + 1e-3)
    check(lambda x: scale(x, mean(x, axis=(0, 2), keepdims=True), 1e-3, axis=(0, 2)), expected, x)
    norm = fs.reduce("T x", "T y", "x * x", "a + b", "y = sqrt(a)", 0, "l2")
    check(lambda x: norm(x, axis=-1), np.linalg.norm(x, axis=-1), x)


def test_popcount_dot_product():
    a, b = rng.integers(0, 2**32, (2, 3, 9), np.uint32)
    dot = fs.reduce("uint32 p, uint32 q", "int32 y", "32 - 2 * __popc(p ^ q)", "a + b", "y = a", 0)
    signs = [np.unpackbits(x.view(np.uint8), axis=1) * 2.0 - 1 for x in (a, b)]
    assert_array_equal(dot(a[:, None], b[None], axis=2), signs[0] @ signs[1].T)


def test_bivariate_mixture_density():
    means, stds, rho, point = normal(3, 2), np.exp(normal(2, 3)), np.tanh(normal(3)), normal(2)
    kernel = fs.reduce(
        "T dx, T dy, T sx, T sy, T r",
        "T y",
        "density(dx / sx, dy / sy, r) / (sx * sy)",
        "a + b",
        "y = log(a / 3)",
        0,
        preamble="""
        template <typename V> __device__ V density(V u, V v, V r) {
            const V rest = 1 - r * r;
            return exp(-(u * u + v * v - 2 * r * u * v) / (2 * rest)) / (2 * M_PI * sqrt(rest));
        }""",
    )
    covariances = [np.outer(s, s) * [[1, r], [r, 1]] for s, r in zip(stds.T, rho)]
    expected = np.log(
        np.mean([multivariate_normal(*x).pdf(point) for x in zip(means, covariances)])
    )
    check(lambda m, s, r: kernel(*(point - m).T, *s, r), expected, means, stds, rho)


def test_soft_window():
    (alpha, beta, kappa), u = normal(3, 2, 4, 1), np.linspace(0, 3, 6)
    expected = np.exp(alpha - np.exp(beta) * (kappa - u) ** 2).sum(1)
    term = "exp(alpha - exp(beta) * pow(kappa - u, 2))"
    window = fs.reduce("T alpha, T beta, T kappa, T u", "T y", term, "a + b", "y = a", 0)
    check(lambda *args: window(*args, u, axis=1), expected, alpha, beta, kappa)


tree_in_c = fs.elementwise(
    "raw T x, raw T w, int64 word, raw int64 begins, raw int64 nodes, raw T signs",
    "T loss",
    """
    const int width = x.shape()[1];
    const T* row = &x[i * width];
    loss = 0;
    for (int p = begins[word]; p < begins[word + 1]; ++p) {
        T dot = 0;
        for (int k = 0; k < width; k++) dot += row[k] * w[nodes[p] * width + k];
        loss += log1p(exp(-signs[p] * dot));
    }
    """,
    "tree_softmax",
)


@fs.kernel
def tree_in_python(x, w, word, begins, nodes, signs, row):
    loss = 0
    for p in range(begins[word], begins[word + 1]):
        dot = 0
        for k in range(x.shape[1]):
            dot += x[row, k] * w[nodes[p], k]
        loss += math.log1p(math.exp(-signs[p] * dot))
    return loss


def test_tree_softmax_has_loops_and_so_needs_a_rule():
    x, w, words = normal(40, 4), normal(2, 4), rng.integers(0, 3, 40)
    tree = np.array([0, 1, 3, 5]), np.array([0, 0, 1, 0, 1]), np.array([1.0, -1, 1, -1, -1])
    paths = np.array([[1, 0], [-1, 1], [-1, -1]])[words]
    expected = -(log_expit(paths * (x @ w.T)) * abs(paths)).sum(1)
    assert_allclose(tree_in_c(x, w, words, *tree), expected)
    assert_allclose(replayed(tree_in_python)(x, w, words, *tree, np.arange(40)), expected)

    def loss(x):
        return tree_in_c(x, w, words, *tree)

    with pytest.raises(NotImplementedError, match=r"\[tree_softmax\].*custom_vjp"):
        fs.grad(lambda x: loss(x).sum())(x)
    ruled = fs.custom_vjp(loss)
    ruled.defvjp(
        lambda x: (loss(x), x),
        lambda x, g: (-(g[:, None] * paths * fs.sigmoid(-(x @ w.T) * paths)) @ w,),
    )
    assert fs.gradcheck(ruled, x)


@fs.kernel
def count(table, bin, weight):
    if bin >= 0:
        table[bin] += weight


def test_atomics():
    bins, weights = rng.integers(-1, 5, 9000), normal(9000)
    expected = 1 + np.bincount(bins[bins >= 0], weights[bins >= 0])
    in_c = fs.elementwise(
        "int64 k, T w", "raw T table", "if (k < 0) continue; atomicAdd(&table[k], w)"
    )
    tables = fs.ones((2, 5), dtype=fs.float64)
    in_c(bins, weights, tables[0])
    count(tables[1], bins, weights)
    assert_allclose(tables, [expected] * 2)
    body = (
        "ticket = atomicAdd(n, 1); atomicMax(n + 1, k);"
        + "atomicCAS(&n[2], 0, k); atomicExch(&n[3], k)"
    )
    counters = fs.zeros(4, dtype=fs.int64)
    tickets, _ = fs.elementwise("T k", "T ticket, raw T n", body)(
        [5, 9, 2], fs.zeros(3, dtype=fs.int64), counters
    )
    assert (tickets.tolist(), counters.tolist()) == ([0, 1, 2], [3, 9, 5, 2])


def test_outputs_are_updated_in_place():
    table, speed = fs.ones((2, 3)), fs.ones((2, 2))
    before, step = table * 1, fs.elementwise("T g, T keep", "T v, T w", "v = keep * v - g; w += v")
    assert step(fs.asarray([1.0, 2.0]), 0.5, speed, table[:, 1:])[0] is speed
    assert (table.tolist(), before.sum().item()) == ([[1, 0.5, -0.5]] * 2, 6)
    fs.reduce("T x", "T y", "x", "a + b", "y += a", 0)(before, axis=0, out=table[0])
    assert table[0].tolist() == [3, 2.5, 1.5]


def test_the_older_form_with_pointers():
    x, y = normal(4, 3).astype("float32"), fs.zeros(4)
    body = "x = &x[i * n]; y[i] = x[0] + k * x[n - 1]"
    assert (
        fs.elementwise("float* y, const float* x, int n, float k", body, "ends")(y, x, 3, 2) is None
    )
    assert_allclose(y, x[:, 0] + 2 * x[:, 2])
    total = fs.reduce("const float* x, float k", "k * x[i]", "a + b", "0", "total", np.float32)
    assert_allclose(total(x, 2), 2 * x.sum(), 1e-6)


@pytest.mark.parametrize(
    ("combine", "identity", "expected"),
    [
        ("b + a", 100, lambda x: x.sum(1) + 100),
        ("a * b", "1", lambda x: x.prod(1)),
        ("max(a, b)", 5, lambda x: x.max(1, initial=5)),
        ("a < b ? a : b", "INT_MAX", lambda x: x.min(1, initial=2**31 - 1)),
        ("a ^ b", 0, lambda x: np.bitwise_xor.reduce(x, 1)),
        ("b ? b : a", 0, lambda x: [[0, *row[row != 0]][-1] for row in x]),
        ("gcd(a, b)", 0, lambda x: np.gcd.reduce(x, 1)),
    ],
)
@pytest.mark.parametrize("length", [0, 1, 11])
def test_any_associative_reducer(combine, identity, expected, length):
    gcd = "int gcd(int a, int b) { while (b) { int r = a % b; a = b; b = r; } return a; }"
    x = np.random.default_rng(1).integers(0, 5, (3, length)) * 2
    kernel = fs.reduce("T x", "T y", "x", combine, "y = a", identity, preamble=gcd)
    assert_array_equal(kernel(x, axis=1), expected(x))


@pytest.mark.parametrize("loop", ["", "for (int k = 0; k < 1; k++)"])
@pytest.mark.parametrize("statement", ["y = v[at]", "v[at] = 5"])
@pytest.mark.parametrize(("length", "bad"), [(3, -1), (3, 3), (3, 2**40), (1, 1)])
def test_an_index_out_of_range_fails_only_if_it_is_reached(loop, statement, length, bad):
    kernel = fs.elementwise("int64 at, bool go", "T y, raw T v", f"{loop} if (go) {statement};")

    def run(go):
        y, v = kernel([bad, bad], [False, go], fs.zeros(2), fs.zeros(length))
        return y.tolist() + v.tolist()

    assert run(False) == [0] * (2 + length)
    with pytest.raises(IndexError, match=rf"index {bad} .* length {length}.*test_kernels"):
        run(True)


def test_an_empty_array_has_no_index():
    kernel = fs.elementwise("bool go, raw T v", "T y", "y = go ? v[0] : 7")
    assert kernel([False], fs.zeros(0)).tolist() == [7]
    with pytest.raises(IndexError, match="length 0"):
        kernel([False, True], fs.zeros(0)).tolist()


def test_a_straight_kernel_fuses_with_its_neighbours():
    kernel = fs.elementwise("T x", "T y", "if (x > 0) y = x; else y = expm1(x);")
    norm = fs.reduce("T x", "T y", "x * x", "a + b", "y = sqrt(a)", 0)
    found = fs.explain(lambda x: x / norm(kernel(x + 1), axis=1, keepdims=True), fs.ones((999, 99)))
    assert len(found.kernels) == 1
    assert fs.elementwise("T x", "T y", "if (x > 0) y = x; else y = expm1(x);") is kernel


SCALE = 3


def helper(x, by=2):
    return x * by, x // by


@fs.kernel
def mixed(x, n):
    """Most of what the syntax has."""
    twice, half = helper(n)
    if 0 < x < 1 and not n % 2:
        return math.sin(x) ** 2, twice
    elif x > 1 or n == -3:
        x = max(x, SCALE / 2, 0) if n else abs(-x)
    x /= 4
    return x + math.floor(x * 8) + float(n << 1), half


@fs.kernel
def looping(x, n):
    steps = 0
    while n > 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    for k in range(5, -1, -2):
        if k == 3:
            continue
        if x > k:
            break
        x += 0.5
    else:
        steps = -steps
    return x, steps


@pytest.mark.parametrize("kernel", [mixed, looping])
def test_python_kernels_mean_what_python_does(kernel):
    x, n = np.linspace(-2, 6, 23)[:, None], np.arange(-4, 8)
    for got, expected in zip(kernel(x, n=n), np.vectorize(kernel.__wrapped__)(x, n)):
        assert_allclose(np.asarray(got), expected, 1e-12, strict=True)


def test_python_kernels_keep_the_dtype_of_their_floats():
    for dtype in (fs.float16, fs.float32):
        assert mixed(fs.ones(2, dtype=dtype), 2)[0].dtype == dtype
