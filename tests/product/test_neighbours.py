"""Other libraries, given tensors."""

import subprocess
import sys

import einops.array_api as einops
import numpy as np
import pytest
from matplotlib.figure import Figure

import fusile as fs
from fusile._base import settings

X = np.random.default_rng(0).normal(size=(60, 5))


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


def test_einops():
    x = fs.asarray(X, requires_grad=True)
    pooled = einops.reduce(einops.rearrange(x, "(a b) c -> c a b", a=6), "c a b -> a c", "mean")
    einops.repeat(pooled, "a c -> a k c", k=3).sum().backward()
    np.testing.assert_allclose(pooled, X.reshape(6, 10, 5).mean(1))
    np.testing.assert_allclose(x.grad, np.full(X.shape, 0.3))


def test_matplotlib():
    x, axes = fs.asarray(X, requires_grad=True), Figure().subplots()
    (line,) = axes.plot(x[:, 0], fs.exp(x[:, 1]))
    np.testing.assert_allclose(line.get_ydata(), np.exp(X[:, 1]))
    np.testing.assert_array_equal(axes.imshow(x).get_array(), X)


# SciPy reads its switch at import.
UNDER_THE_SWITCHES = """
import numpy as np, fusile as fs, sklearn
from scipy import fft, signal, special, stats
from sklearn import decomposition, discriminant_analysis, linear_model, preprocessing

sklearn.set_config(array_api_dispatch=True)
x = np.random.default_rng(0).normal(size=(60, 5))
y = (x[:, 0] + x[:, 1] > 0).astype(int)
for function in (
    lambda x, y: special.logsumexp(x, axis=1),
    lambda x, y: stats.pearsonr(x[:, 0], x[:, 1]).pvalue,
    lambda x, y: stats.zscore(x),
    lambda x, y: fft.fft(x),
    lambda x, y: signal.fftconvolve(x, x),
    lambda x, y: decomposition.PCA(3, svd_solver="full").fit_transform(x),
    lambda x, y: discriminant_analysis.LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
    lambda x, y: linear_model.Ridge(solver="svd").fit(x, y).predict(x),
    lambda x, y: preprocessing.MinMaxScaler().fit_transform(x),
):
    found = function(fs.asarray(x), fs.asarray(y))
    assert type(found) is fs.Tensor
    np.testing.assert_allclose(found, function(x, y), atol=1e-9)
"""


def test_scipy_and_scikit_learn(bytecode, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    monkeypatch.setenv("FUSILE_BACKEND", "reference")
    subprocess.run([sys.executable, "-c", UNDER_THE_SWITCHES], check=True)


def test_bfloat16_passes_through_dlpack():
    x = fs.asarray(X, fs.bfloat16)

    class Foreign:
        __dlpack__, __dlpack_device__ = x.T.__dlpack__, x.__dlpack_device__

        def __array__(self, dtype=None, copy=None):
            raise TypeError("NumPy has no such dtype")

    for back in fs.from_dlpack(Foreign()), fs.asarray(Foreign()):
        assert back.dtype == fs.bfloat16
        assert back.tolist() == x.T.tolist()
    fs.from_dlpack(Foreign()).zero_()
    assert not x.any()
