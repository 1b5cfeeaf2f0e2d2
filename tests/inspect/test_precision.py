"""`check_precision` names the line that loses digits, and is quiet about sound formulas.

In each formula, the line that has to be named ends in `# here`.
"""

import math

import mpmath
import numpy as np
import pytest

import fusile as fs
from fusile import nn, optim
from fusile._base import settings
from fusile._inspect.precision import widening
from fusile.nn import functional as F

needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).eps >= np.finfo(np.float64).eps, reason="long double is float64 here"
)


@pytest.fixture(autouse=True)
def no_compiling(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


def floats(x, dtype=fs.float32):
    return fs.asarray(np.asarray(x, np.float64).astype(dtype))


def normal(*shape, seed=0, dtype=fs.float32):
    return floats(np.random.default_rng(seed).normal(size=shape), dtype)


def as_written(function, *args, **kwargs):
    with fs.strict():
        return fs.check_precision(function, *args, **kwargs)


def assert_blames(report, op, cause, is_gradient=False):
    loss = report.losses[0]
    assert not report.ok and loss.line.file == __file__
    assert loss.source.endswith("# here"), report
    assert (loss.op, loss.cause, loss.line.is_gradient) == (op, cause, is_gradient), report
    return loss


def variance(x):
    squares = fs.mean(x * x)
    centre = fs.mean(x)
    difference = squares - centre**2  # here
    return difference * 2


def angle(a, b):
    sizes = fs.sqrt(a @ a) * fs.sqrt(b @ b)
    cosine = a @ b / sizes
    radians = fs.acos(cosine)  # here
    return radians * (180 / math.pi)


def sinc(t):
    x = t + 0
    top = fs.sin(x)
    ratio = top / x  # here
    return 3 * ratio


def exprel(k):
    top = -fs.expm1(-k)
    ratio = top / k  # here
    return 3 * ratio


def versine(x):
    c = fs.cos(x)
    rest = 1 - c  # here
    return rest / 2


def small_root(a, b, c):
    discriminant = b * b - 4 * a * c
    root = fs.sqrt(discriminant)
    top = -b + root  # here
    return top / (2 * a)


def root_gap(x):
    upper = fs.sqrt(x + 1)
    lower = fs.sqrt(x)
    gap = upper - lower  # here
    return gap * 10


def log_rising(n):
    upper = fs.lgamma(n + 3)
    lower = fs.lgamma(n)
    difference = upper - lower  # here
    return difference / 3


def solved(a, b):
    doubled = 2 * b
    x = fs.linalg.solve(a, doubled)  # here
    return x + 1


def hilbert_solved(i, b):
    a = 1 / (i[:, None] + i + 1)
    x = fs.linalg.solve(a, b)  # here
    return x + 1


def length(x):
    squares = x * x  # here
    total = fs.sum(squares)
    return fs.sqrt(total)


def log_likelihood(p):
    scaled = p / 2
    product = fs.prod(scaled)  # here
    return fs.log(product)


def log_tail(z):
    e = fs.erf(z / math.sqrt(2))
    twice = 1 + e  # here
    return fs.log(twice / 2)


def log_cosh(x):
    c = fs.cosh(x)  # here
    return fs.log(c)


def guarded(x):
    rest = 1 - fs.cos(x)  # here
    is_positive = rest > 0
    return fs.where(is_positive, x, 5.0)


def hilbert(n):
    return 1 / (np.arange(n)[:, None] + np.arange(n) + 1)


OFFSET = 1e4 + np.random.default_rng(0).normal(size=100)
LOSSES = {
    "variance": (variance, [OFFSET], "subtract", "cancellation"),
    "angle": (angle, [[1, 2, 3], [1.0005, 2, 3]], "acos", "ill-conditioning"),
    "sinc": (sinc, [[1e-5, 1e-3, 1]], "add", "cancellation", True),
    "sinc far below the rounding": (sinc, [[3e-8, 7e-9, 1]], "add", "cancellation", True),
    "exprel": (exprel, [[1e-7, 1e-5, 0.5]], "add", "cancellation", True),
    "versine": (versine, [[1e-3]], "subtract", "cancellation"),
    "one small versine": (versine, [[1e-3, *np.linspace(1, 2, 99)]], "subtract", "cancellation"),
    "quadratic": (small_root, [[1, 1], [1e4, 3], [1, 1]], "add", "cancellation"),
    "roots": (root_gap, [[1, 1e6]], "subtract", "cancellation"),
    "lgammas": (log_rising, [1e7], "subtract", "cancellation"),
    "given matrix": (solved, [hilbert(6), np.ones(6)], "solve", "ill-conditioning"),
    "made matrix": (hilbert_solved, [range(6), np.ones(6)], "solve", "ill-conditioning"),
    "overflow": (length, [[3e20, 4e20, 1]], "multiply", "overflow"),
    "underflow": (length, [[3e-25, 4e-25]], "multiply", "underflow"),
    "product": (log_likelihood, [np.full(100, 0.3)], "prod", "underflow"),
    "product in both types": (log_likelihood, [np.full(2000, 0.3)], "prod", "underflow"),
    "tail": (log_tail, [[-5, 0]], "add", "cancellation"),
    "tail in both types": (log_tail, [[-15, 0]], "add", "cancellation"),
    "cosh": (log_cosh, [[1, 200]], "cosh", "overflow"),
    "cosh in both types": (log_cosh, [[1, 2000]], "cosh", "overflow"),
    "comparison": (guarded, [[1e-4, 1]], "subtract", "cancellation"),
}


@pytest.mark.parametrize("name", LOSSES)
def test_names_the_line(name):
    function, args, *expected = LOSSES[name]
    assert_blames(as_written(function, *map(floats, args)), *expected)


def in_scan(function):
    return lambda *args: fs.scan(
        lambda carry, row: (carry, function(*row)), 0.0, [fs.stack([x, x]) for x in args]
    )[1][1]


def in_while(function):
    def looped(*args):
        def body(state):
            return state[0] + 1, state[1] + function(*[x * state[0] for x in args])

        start = fs.zeros(fs.eval_shape(function, *args).shape)
        return fs.while_loop(lambda state: state[0] < 2, body, (fs.ones(()), start))[1]

    return looped


def in_cond(function):
    def branched(*args):
        nothing = fs.zeros(fs.eval_shape(function, *args).shape)
        return fs.cond(fs.sum(args[0]) > 0, function, lambda *_: nothing, *args)

    return branched


def in_vmap(function):
    return lambda *args: fs.vmap(function)(*[fs.stack([x, x]) for x in args])[1]


@pytest.mark.parametrize("transform", [fs.jit, in_vmap, in_scan, in_while, in_cond])
@pytest.mark.parametrize("name", ["variance", "sinc", "made matrix", "overflow"])
def test_names_the_line_inside_a_transform(name, transform):
    function, args, *expected = LOSSES[name]
    assert_blames(as_written(transform(function), *map(floats, args)), *expected)


def test_an_equal_loop_body_from_other_lines_does_not_lend_its_own():
    def twin(x):
        return (1 - fs.cos(x)) / 2

    x = floats([1e-3])
    assert not as_written(in_scan(twin), x).ok
    assert_blames(as_written(in_scan(versine), x), "subtract", "cancellation")


def test_a_carry_that_underflows_late():
    def chain(p):
        def step(total, p):
            half = p / 2
            return total * half, None  # here

        return fs.log(fs.scan(step, 1.0, p)[0])

    assert_blames(as_written(chain, floats(np.full(80, 0.3))), "multiply", "underflow")


def test_rounding_that_builds_up():
    def add(total, x):
        return total + x, None  # here

    def mean(x):
        return fs.scan(add, fs.zeros((), x.dtype), x)[0] / x.size

    assert_blames(as_written(mean, fs.ones(400, dtype=fs.bfloat16)), "add", "accumulation")


def test_a_huge_gradient_hides_no_loss_in_the_result():
    def chaos(x):
        return fs.fori_loop(0, 60, lambda i, x: 3.9 * x * (1 - x), x)

    assert fs.check_precision(chaos, floats(0.3)).digits["the result"] < 2


def test_a_tiny_value_is_not_taken_for_zero():
    def remainder(x):
        return fs.exp(x) - 1 - x - x * x / 2

    assert as_written(remainder, floats(1e-4)).digits["the result"] == 0


def test_a_rule_of_the_users_own():
    def backward(x, g):
        slope = 1 - fs.cos(x)  # here
        return (g * slope,)

    wave = fs.custom_vjp(fs.sin)
    wave.defvjp(lambda x: (fs.sin(x), x), backward)
    assert_blames(as_written(wave, floats([1e-3])), "subtract", "cancellation", True)


def test_an_ill_conditioned_matrix_has_a_spread():
    a, b = floats(hilbert(6)), floats(np.ones(6))
    loss = as_written(solved, a, b).losses[0]
    rounded, exact = (np.linalg.solve(x, np.full(6, 2.0)) for x in (a.numpy(), hilbert(6)))
    assert 0.1 < loss.spread / abs(rounded - exact)[loss.index] < 100
    assert "rounding the inputs alone moves it" in str(loss)


def test_blames_the_loss_that_matters():
    def formula(x, y):
        harmless = 1 - fs.cos(x)
        untaken = fs.where(x > 5, fs.sqrt(y + 1) - fs.sqrt(y), 1.0)
        centred = y - fs.mean(y)
        gap = fs.log(y + 1) - fs.log(y)  # here
        return (1 + harmless) * untaken * gap + 1e-20 * centred

    report = as_written(formula, floats([1e-4, 1e-3, 1e-2]), floats([1e5, 2e5, 3e5]))
    assert_blames(report, "subtract", "cancellation")


def test_the_figures_are_those_of_the_real_run(monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    x = floats([1, 1e6])
    report = as_written(root_gap, x)
    loss, exact = report.losses[0], float(10 * (mpmath.sqrt(1e6 + 1) - 1000))
    with fs.strict():
        assert loss.value == root_gap(x)[1].item()
    assert loss.index == (1,) and loss.wide_value == pytest.approx(exact, rel=1e-8)
    assert loss.digits_kept == pytest.approx(-math.log10(abs(loss.value / exact - 1)), abs=1e-3)
    assert loss.digits_kept + loss.digits_lost == pytest.approx(24 * math.log10(2))
    assert report.digits["the result"] == loss.digits_kept and loss.affects[0] == "the result"
    for expected in (
        f"test_precision.py:{loss.line.number}  gap = upper - lower",
        "cancellation in subtract, in the forward pass",
        "the result keeps 1.6 of 7.2 digits: at [1]",
    ):
        assert expected in str(report)


def test_a_stabilised_formula_is_fine():
    def log_softmax(x):
        e = fs.exp(x)  # here
        return fs.log(e / fs.sum(e))

    x = floats([200, 201, 199])
    assert_blames(as_written(log_softmax, x), "exp", "overflow")
    report = fs.check_precision(log_softmax, x)
    assert report.ok and "No loss" in str(report) and min(report.digits.values()) > 4


def with_a_zero(x):
    x = x.numpy().copy()
    x[0] = x[1:].mean()
    return floats(x)


SOUND = {
    "centring": (lambda x: x - fs.mean(x), with_a_zero(normal(1000) + 3)),
    "two-pass variance": (fs.var, floats(OFFSET)),
    "untaken branch": (lambda x: fs.where(x < 0.5, x * x / 2, 1 - fs.cos(x)), floats([1e-4, 1])),
    "untaken cond": (lambda x: fs.cond(x > 1, versine, fs.sin, x), floats(1e-4)),
    "absorbed": (lambda x: x + (1 - fs.cos(x)) ** 2, floats([1e-4, 1e-2, 1])),
    "mask": (lambda x: fs.where(x > 0, x, -math.inf), floats([-1, 2])),
    "tiny probability": (lambda x: F.softmax(x, 0), floats([0, 1, -300])),
    "product": (lambda x: x @ x.T, normal(200, 50)),
    "constant": (lambda x: fs.sum(F.softmax(x, 0)), normal(20)),
    "zero": (lambda x: fs.sum(F.layer_norm(x, (16,))), normal(8, 16)),
    "arbitrary signs": (fs.linalg.svd, floats([[0, 1], [1, 1]])),
    "symmetric signs": (fs.linalg.svd, floats([[1, 1], [1, 2]])),
    "good solve": (lambda a: fs.linalg.solve(a + 9 * fs.eye(8), a[0]), normal(8, 8)),
    "factorisation": (lambda a: fs.linalg.svd(a).S, normal(5, 4)),
    "sort": (lambda x: fs.sort(x / 3), normal(500)),
    "near tie": (lambda x: F.relu(x / 3 * 3 - x) + fs.floor(x / 10 * 10), floats(range(1, 99))),
    "spectrum": (fs.fft.fft, normal(32)),
    "noise": (lambda x: x + fs.random.randn(5000), floats(0)),
    "empty": (lambda x: fs.sin(x), floats([])),
}


@pytest.mark.parametrize("name", SOUND)
def test_quiet_about_sound_formulas(name):
    report = fs.check_precision(*SOUND[name])
    assert report.ok, report


def classifier(kind):
    fs.random.seed(0)
    if kind == "transformer":
        layers = [nn.TransformerEncoderLayer(16, 2, 32, batch_first=True) for _ in range(2)]
        return nn.Sequential(*layers, nn.Flatten(), nn.Linear(96, 10)), (8, 6, 16)
    if kind == "convolution":
        layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
        return nn.Sequential(*layers, nn.Linear(36, 10)), (8, 2, 8, 8)
    middle = {"mlp": [nn.ReLU()], "layer norm": [nn.LayerNorm(64), nn.GELU(), nn.Dropout()]}[kind]
    return nn.Sequential(nn.Linear(20, 64), *middle, nn.Linear(64, 10)), (8, 20)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("kind", ["mlp", "layer norm", "convolution", "transformer"])
def test_quiet_about_networks(kind, dtype):
    if dtype == "float64" and needs_long_double.args[0]:
        pytest.skip("long double is float64 here")
    (model, shape), dtype = classifier(kind), getattr(fs, dtype)
    model, x = model.to(dtype), normal(*shape, dtype=dtype)
    report = fs.check_precision(lambda x, y: F.cross_entropy(model(x), y), x, np.arange(8))
    assert report.ok, report
    assert len(report.digits) == 2 + len(list(model.parameters()))
    assert (report := fs.check_precision(model, x)).ok, report


@pytest.mark.parametrize("scale", [1, 10, 100])
def test_quiet_about_confident_cross_entropy(scale):
    logits = normal(64, 10) * scale
    labels = fs.where(fs.arange(64) % 4 == 0, 0, fs.argmax(logits, axis=1))
    assert (report := fs.check_precision(F.cross_entropy, logits, labels)).ok, report


def test_gradients_of_parameters_are_checked_and_named():
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.width = nn.Parameter(floats(1e-4))

        def forward(self, count):
            return sinc(self.width) * count

    loss = assert_blames(as_written(Filter(), 2), "add", "cancellation", True)
    assert loss.affects == ("the gradient for width",) and "(gradient)" in str(loss)
    with fs.no_grad():
        assert list(as_written(Filter(), 2).digits) == ["the result"]


def test_nests_and_keywords_are_named():
    def formula(pair, *, scale):
        pair["x"] *= scale
        return {"sum": pair["x"] + pair["y"], "count": 3}

    x = floats([1, 2])
    report = fs.check_precision(formula, {"x": x, "y": np.ones(2, np.float32)}, scale=floats(2))
    gradients = [f"the gradient for {x}" for x in ("argument 0['x']", "argument 0['y']", "scale")]
    assert list(report.digits) == ["the result['sum']", *gradients] and x.tolist() == [1, 2]


def test_a_training_step_changes_nothing():
    def run(is_checked):
        (model, shape), calls = classifier("convolution"), []
        optimizer, x = optim.SGD(model.parameters(), 0.1, momentum=0.9), normal(*shape)

        def step(x):
            calls.append(1)
            loss = fs.mean(F.dropout(model(x)) ** 2)
            loss.backward()
            optimizer.step()
            return loss

        step(x)
        if is_checked:
            report = fs.check_precision(step, x)
            assert report.ok and len(report.digits) == 8
        assert not x.requires_grad and x.grad is None
        grads = [p.grad.tolist() for p in model.parameters()]
        return grads, step(x).item(), calls, [t.tolist() for t in model.state_dict().values()]

    assert run(True) == run(False)


def test_both_types_get_the_draws_that_the_next_call_gets():
    def noisy(x):
        return versine(x * fs.random.rand(1))

    x = floats([2e-3])
    fs.random.seed(3)
    loss = as_written(noisy, x).losses[0]
    angle = (x * fs.random.rand(1)).item()
    assert loss.wide_value == pytest.approx(math.sin(angle / 2) ** 2, rel=1e-6)


@pytest.mark.parametrize("dtype", [fs.float16, fs.bfloat16])
def test_half_types(dtype):
    report = as_written(variance, floats(OFFSET - 9900, dtype))
    assert report.wide_type == "float64"
    assert_blames(report, "subtract", "cancellation")


def test_overflow_of_a_half_type_names_the_op():
    assert_blames(as_written(length, floats([300, 400], fs.float16)), "multiply", "overflow")


def test_a_factorisation_that_fails_only_in_the_narrow_type():
    def factor(x):
        gram = fs.ones((2, 2)) + x * fs.eye(2)
        return fs.linalg.cholesky(gram)  # here

    assert_blames(as_written(factor, floats(1e-9)), "cholesky", "ill-conditioning")
    with pytest.raises(fs.linalg.LinAlgError, match=r"not positive definite.*test_precision"):
        fs.check_precision(factor, floats(-1))


def test_a_result_that_is_finite_only_by_rounding():
    def formula(x):
        rest = fs.cos(x) - 1  # here
        return 1 + fs.sqrt(rest)

    with fs.no_grad():
        assert_blames(as_written(formula, floats(1e-4)), "subtract", "cancellation")


def test_a_mask_hides_no_overflow():
    def formula(x):
        return fs.where(x > 0, log_cosh(x), -math.inf)

    assert_blames(as_written(formula, floats([-1, 1, 2000])), "cosh", "overflow")


def test_a_pole_is_not_passed_as_fine():
    def formula(x):
        doubled = 2 * x
        return fs.log(doubled) + 1  # here

    assert_blames(as_written(formula, floats([0, 1])), "log", "singularity")
    assert_blames(as_written(formula, floats([-1, 1])), "log", "singularity")


@needs_long_double
@pytest.mark.parametrize(
    ("function", "args", "expected"),
    [
        (variance, [OFFSET + 1e7], ("subtract", "cancellation")),
        (sinc, [[1e-6, 1]], ("add", "cancellation", True)),
        (log_rising, [1e12], ("subtract", "cancellation")),
        (log_tail, [[-7.0]], ("add", "cancellation")),
        (length, [[1e200, 1]], ("multiply", "overflow")),
        (length, [[1e-200]], ("multiply", "underflow")),
        (solved, [hilbert(10), np.ones(10)], ("solve", "ill-conditioning")),
    ],
)
def test_float64_beside_long_double(function, args, expected):
    report = as_written(function, *[floats(x, fs.float64) for x in args])
    assert report.wide_type == "long double" and "long double" in str(report)
    assert_blames(report, *expected)


def exactly(x):
    top, bottom = x.as_integer_ratio()
    return mpmath.mpf(top) / bottom


MATRIX = np.array([[2, 0.3, -1], [0.3, 5, 0.7], [-1, 0.7, 3]])
SWAPPED = MATRIX[[1, 0, 2]]


@needs_long_double
@pytest.mark.parametrize(
    ("function", "x", "exact"),
    [
        (fs.erf, 0.3, mpmath.erf),
        (fs.lgamma, 7.3, mpmath.loggamma),
        (fs.gamma, 7.3, mpmath.gamma),
        (fs.special.erfcx, 20.3, lambda x: mpmath.erfc(x) * mpmath.exp(x * x)),
        (fs.special.erfcx, 50.3, lambda x: mpmath.erfc(x) * mpmath.exp(x * x)),
        (fs.sigmoid, 0.3, mpmath.sigmoid),
        (F.softplus, 0.3, lambda x: mpmath.log1p(mpmath.exp(x))),
        (lambda x: fs.imag(fs.exp(1j * x)), 0.3, mpmath.sin),
        (fs.linalg.det, SWAPPED, mpmath.det),
        (lambda a: fs.linalg.slogdet(a)[1], SWAPPED, lambda a: mpmath.log(-mpmath.det(a))),
        (lambda a: fs.linalg.inv(a)[0, 2], SWAPPED, lambda a: (a**-1)[0, 2]),
        (lambda a: fs.linalg.cholesky(a)[2, 1], MATRIX, lambda a: mpmath.cholesky(a)[2, 1]),
    ],
)
def test_long_double_forms_have_its_digits(function, x, exact):
    """The rounding error of float64 is all that is left of `y - rounded`, so the report has it."""
    given = floats(x, fs.float64)
    assert fs.check_precision(function, given).ok
    with mpmath.workdps(40):
        y = exact(mpmath.matrix(x.tolist()) if np.ndim(x) else mpmath.mpf(x))
        nearby = float(y) * (1 + 1e-14)
        loss = as_written(lambda x: function(x) - nearby, given).losses[0]
        assert abs(exactly(loss.wide_value) + nearby - y) < 2e-18 * abs(y)


@needs_long_double
def test_an_op_without_a_wider_form():
    with pytest.raises(NotImplementedError, match=r"svd\w* has no wider form.*test_precision"):
        fs.check_precision(lambda a: fs.linalg.svdvals(a), normal(3, 3, dtype=fs.float64))


def test_kernels():
    @fs.kernel
    def straight(x):
        return 1 - math.cos(x)

    @fs.kernel
    def looping(x, count):
        total = 0.0
        for _ in range(count):
            total += x
        return total

    x = floats([1e-3])
    assert as_written(lambda x: straight(x), x).losses[0].op == "subtract"
    with pytest.raises(NotImplementedError, match="looping has no wider form"), fs.no_grad():
        fs.check_precision(lambda x: looping(x, fs.asarray(3)), x)


def test_a_platform_without_a_wider_type(monkeypatch):
    monkeypatch.setattr(widening, "LONG_DOUBLE", np.dtype(np.float64))
    with pytest.raises(NotImplementedError, match="no type wider than float64"):
        fs.check_precision(fs.sin, floats(1, fs.float64))


def test_bad_calls():
    x = floats([1, 2])
    with pytest.raises(TypeError, match="expected a function"):
        fs.check_precision(x)
    with pytest.raises(TypeError, match="must return a tensor of floats"):
        fs.check_precision(fs.argmax, x)
    with pytest.raises(fs.TraceError):
        fs.check_precision(lambda x: x * x.sum().item(), x)
    with pytest.raises(IndexError, match="out of range"):
        fs.check_precision(lambda x, k: x[k], x, fs.asarray([5]))
    assert fs.check_precision(fs.sin, x).ok
