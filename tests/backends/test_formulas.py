"""A primitive whose record has only a formula gets its code on every target from that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile._backends.cuda.elementwise import expression, formula_functions
from fusile._graph.elementwise import ABS, LOG1P, Map, where
from fusile._graph.node import PRIMITIVES
from fusile._tensor.functions.applying import binary
from fusile._tensor.functions.arguments import FLOATING

X, Y = np.linspace(-3, 3, 37, dtype="float32"), np.float32(0.25)
EXPECTED = np.where(X < 0, -1, 1) * np.log1p(abs(X)) * Y


@pytest.fixture
def signed_log():
    def formula(x, scale):
        size = LOG1P(ABS(x)) * scale
        return where(x < 0, -size, size)

    op = Map("signed_log", lambda x, y: np.sign(x) * np.log1p(abs(x)) * y, formula=formula)
    yield lambda x, y: binary(op.name, op, FLOATING, x, y, None)
    del PRIMITIVES[op.name]


def test_the_cpu(signed_log, backend):
    assert_allclose(signed_log(X, Y), EXPECTED, 1e-6)


def test_cuda(signed_log):
    text = expression("signed_log", ["x", "y"], fs.float32, fs.float32)
    assert text == "float(formula2_signed_log_float32(x, y))"
    (function,) = formula_functions(text)
    assert function.startswith("INLINE float formula2_signed_log_float32(float x0, float x1)")
    assert function.count("log1p(") == 1  # though it is used twice


def test_onnx(signed_log, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    fs.export_onnx(lambda x: signed_log(x, Y), [X], path := tmp_path / "model.onnx")
    session = runtime.InferenceSession(path)
    assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], EXPECTED, 1e-6)
