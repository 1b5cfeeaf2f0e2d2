"""Complex numbers and Fourier transforms, against NumPy and finite differences."""

import itertools
import pickle
import warnings

import numpy as np
import pytest
from support.cpu_harness import MAPS
from support.op_samples import Sample
from support.op_table import OPS
from support.replays import replayed

import fusile as fs
from fusile._base import settings

STEP = 1e-6
# These have no meaning for complex numbers. NumPy orders them by their real parts, as `sort` does.
REFUSED = """
    relu logaddexp greater greater_equal clip max min argmax amax amin argmin astype logsumexp
    softmax log_softmax digamma
""".split()
# A function that is one elementwise primitive refuses them unless that has a rule, as these must.
TAKEN = """
    add subtract multiply divide negative abs round equal not_equal real imag sqrt pow exp expm1
    log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh where
""".split()
REFUSED += [k for k, op in MAPS.items() if op.on_complex is None and k not in TAKEN]
# The phase of each vector is arbitrary, so they are tested apart.
UP_TO_PHASE = ["linalg.eig", "linalg.eigh", "linalg.svd"]


def draw(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (*shape, 2)) @ [1, 1j]


def listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def close(got, wanted, tolerance=1e-11):
    assert np.shape(got) == np.shape(wanted)
    np.testing.assert_allclose(np.asarray(got), wanted, tolerance, tolerance)


def check_gradient(ours, theirs, *arrays):
    """The slope of a real loss along a random direction, by `backward` and by `jvp`."""
    weights = [draw(*np.shape(y), seed=1) for y in listed(theirs(*arrays))]
    moves = [draw(*x.shape, seed=2) if x.dtype.kind == "c" else draw(*x.shape).real for x in arrays]
    moves = [(v + v.mT.conj()) / 2 if is_hermitian(x) else v for x, v in zip(arrays, moves)]

    def loss(function, *inputs):
        return sum((w * y * (1 + y)).real.sum() for w, y in zip(weights, listed(function(*inputs))))

    high, low = (loss(theirs, *[x + k * v for x, v in zip(arrays, moves)]) for k in (STEP, -STEP))
    wanted = pytest.approx((high - low) / (2 * STEP), rel=1e-6, abs=1e-6)
    leaves = [fs.asarray(x, requires_grad=True) for x in arrays]
    if (total := loss(ours, *leaves)).requires_grad:
        total.backward()
        found = [np.vdot(x.grad, v).real for x, v in zip(leaves, moves) if x.grad is not None]
        assert sum(found) == wanted
    assert fs.jvp(lambda *x: loss(ours, *x), arrays, tuple(moves))[1].item() == wanted


def is_hermitian(x):
    return x.ndim > 1 and np.array_equal(x, x.mT.conj())


def complex_sample(op):
    def widened(x):
        if x.dtype.kind != "f":
            return x
        other = 0.2 * draw(*x.shape, seed=x.size).real
        return np.asarray(x + 1j * (other - other.mT if is_hermitian(x) else other))

    return op.drawn(op.samples[:1])[0].map(np.ndarray, widened)


def complex_arrays(sample):
    return [x for x in sample.find(np.ndarray) if x.dtype.kind == "c"]


def of_complex_arrays(sample: Sample, function, convert):
    def call(*values):
        given = iter(values)
        filled = sample.map(
            np.ndarray, lambda x: convert(next(given) if x.dtype.kind == "c" else x)
        )
        return filled.apply(function)

    return call


TAKING_FLOATS = [x for x in OPS if complex_arrays(complex_sample(x)) and x.name not in UP_TO_PHASE]


@pytest.mark.parametrize("op", TAKING_FLOATS, ids=lambda op: op.name)
def test_each_function_agrees_with_numpy_or_refuses(op, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    sample = complex_sample(op)
    arrays, ours = complex_arrays(sample), of_complex_arrays(sample, op.function, fs.asarray)
    if op.name in REFUSED:
        with pytest.raises(TypeError, match="complex128"):
            ours(*arrays)
        return
    theirs = of_complex_arrays(sample, op.reference, np.array)
    with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
        for got, wanted in zip(listed(ours(*arrays)), listed(theirs(*arrays)), strict=True):
            assert np.asarray(got).dtype.kind == np.asarray(wanted).dtype.kind
            close(got, wanted)
        if op.differentiable and sample.smooth and not isinstance(got, bool):
            check_gradient(ours, theirs, *arrays)


def projectors(xp, name, a):
    """Results that do not depend on the phases of the vectors."""
    if name == "svd":
        u, s, vh = xp.linalg.svd(a, full_matrices=False)
        return s, u @ vh, abs(u)
    values, vectors = getattr(xp.linalg, name)(a)
    return values, abs(vectors)


@pytest.mark.parametrize("name, shape", [("eig", (4, 4)), ("eigh", (4, 4)), ("svd", (2, 5, 3))])
def test_decompositions(name, shape, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    a = draw(*shape)
    a = a + a.T.conj() if name == "eigh" else a
    for got, wanted in zip(projectors(fs, name, a), projectors(np, name, a)):
        close(got, wanted)
    check_gradient(lambda x: projectors(fs, name, x), lambda x: projectors(np, name, x), a)


TRANSFORMS = [
    *itertools.product(
        ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"], [{}, {"n": 7, "axis": 0}]
    ),
    *itertools.product(["fftn", "ifft2", "rfftn", "irfft2"], [{}, {"s": (3, 8), "axes": (2, 0)}]),
]


@pytest.mark.parametrize("name, options", TRANSFORMS)
def test_transforms(name, options, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    x = draw(5, 3, 6).real if name.startswith(("rfft", "ihfft")) else draw(5, 3, 6)
    for norm in "backward", "ortho", "forward":
        ours, theirs = (
            lambda x, xp=xp, norm=norm: getattr(xp.fft, name)(x, **options, norm=norm)
            for xp in (fs, np)
        )
        close(ours(x), theirs(x))
        check_gradient(ours, theirs, x)
    close(fs.vmap(ours)(np.stack([x, 2 * x]))[1], 2 * theirs(x))


def test_frequencies_and_shifts(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    for name, n in itertools.product(["fftfreq", "rfftfreq"], [1, 6, 7]):
        close(getattr(fs.fft, name)(n, 0.1, dtype=fs.float64), getattr(np.fft, name)(n, 0.1))
    for name in "fftshift", "ifftshift":
        close(getattr(fs.fft, name)(draw(4, 5)), getattr(np.fft, name)(draw(4, 5)))
    with pytest.raises(TypeError, match=r"rfft.*complex"):
        fs.fft.rfft(draw(4))
    with pytest.raises(ValueError, match="at least one point"):
        fs.fft.irfft(draw(1))


def mixed(xp, z, signal):
    """Views, writes, gathers, products and library calls in one graph."""
    w = xp.where(abs(z) > 0.5, z.T @ z.conj() / (2 - 1j), 0)
    w[1::2] = xp.sqrt(z[[3, 0]]) * xp.exp(1j * signal[:4])
    w[0, 1] = 2j
    return xp.fft.irfft(xp.fft.rfft(signal) * xp.linalg.solve(w + 3 * xp.eye(4), z).sum(0))


def test_compiled_programs():
    z, signal = draw(4, 4), draw(6).real
    close(mixed(fs, fs.asarray(z), fs.asarray(signal)), mixed(np, z, signal))
    slope = fs.grad(lambda z, x: (mixed(fs, z, x) ** 2).sum())
    leaf = fs.asarray(z, requires_grad=True)
    (mixed(fs, leaf, fs.asarray(signal)) ** 2).sum().backward()
    close(replayed(slope)(z, signal), np.conj(leaf.grad))  # JAX's convention, and PyTorch's


def test_a_complex_carry_in_scan():
    poles, xs = 0.7 * draw(3), draw(9, 3, seed=1)

    def with_scan(poles):
        return fs.scan(lambda h, x: (poles * h + x,) * 2, fs.zeros_like(poles), xs)[1]

    def with_loop(poles):
        return np.array(list(itertools.accumulate(xs, lambda h, x: poles * h + x)))

    close(with_scan(fs.asarray(poles)), with_loop(poles))
    check_gradient(with_scan, with_loop, poles)


def test_arithmetic_is_one_kernel():
    z, turn = fs.asarray(draw(300, 64), fs.complex64), fs.asarray(draw(300, 64).real, fs.float32)
    assert len(fs.explain(lambda: (z * fs.exp(1j * turn) / (z + 3)).conj()).kernels) == 1


def test_division_and_exp_at_the_ends_of_the_range():
    edges = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(a, b) for a in edges for b in edges])
    with np.errstate(all="ignore"):
        wanted = np.exp(z)
    got = np.asarray(fs.exp(z))
    for part in np.real, np.imag:  # the standard leaves the sign open where there is no angle
        np.testing.assert_allclose(abs(part(got)), abs(part(wanted)), 1e-14)
    close(fs.divide(draw(5) * 1e300, draw(5, seed=1) * 1e300), draw(5) / draw(5, seed=1))
    close(fs.divide(draw(5) * 1e-300, draw(5, seed=1) * 1e-300), draw(5) / draw(5, seed=1))


def test_dtypes_and_conversions(tmp_path):
    z = fs.asarray([1 + 2j, 3])
    assert z.dtype == (fs.ones(2) * 1j).dtype == fs.result_type(fs.int64, z) == fs.complex64
    assert (z + np.ones(2)).dtype == fs.complex128
    assert abs(z).dtype == z.imag.dtype == fs.float32
    assert complex(z[0]) == z[0].item() == 1 + 2j
    assert repr(z) == "tensor([1.+2.j, 3.+0.j])"
    assert pickle.loads(pickle.dumps(z)).tolist() == np.from_dlpack(z).tolist() == [1 + 2j, 3]
    fs.save({"z": z}, tmp_path / "z.safetensors")
    assert fs.load(tmp_path / "z.safetensors")["z"].tolist() == [1 + 2j, 3]


def test_what_would_lose_a_part_is_refused():
    z, x = fs.tensor([1j, 2], requires_grad=True), fs.zeros(2)
    for mistake in (
        lambda: x.__setitem__(0, 1j),
        lambda: x.__setitem__(..., z),
        lambda: x.__iadd__(z),
        lambda: z.sum().backward(),
        lambda: fs.grad(fs.sum)(z),
        lambda: fs.jacobian(abs)(z),
        lambda: fs.optim.Adam([z]),
        lambda: float(z[0]),
    ):
        with pytest.raises(TypeError):
            mistake()
    with pytest.raises(ValueError, match="read-only"):
        z.real[0] = 1
    assert x.tolist() == [0, 0]
