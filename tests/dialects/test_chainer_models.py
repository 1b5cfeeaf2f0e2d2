"""Chainer's models under fusile's own tools, and what only Chainer 1 accepted."""

import sys
import unittest
from types import ModuleType

import numpy as np
import pytest
from support.replays import traces

import fusile as fs
from fusile._base import settings
from fusile._cli import main
from fusile.compat import chainer
from fusile.compat.chainer import functions as F
from fusile.compat.chainer import links as L
from fusile.compat.chainer import optimizers, serializers
from fusile.compat.chainer.utils import type_check

IMAGES = np.sin(np.arange(96, dtype="f")).reshape(3, 2, 4, 4)
LABELS = np.array([1, 0, 1], "i")


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.setattr(settings, "backend", "reference")
    monkeypatch.chdir(tmp_path)


class Network(chainer.Chain):
    def __init__(self):
        super().__init__()
        np.random.seed(0)
        with self.init_scope():
            self.conv = L.Convolution2D(2, 3, 3, pad=1, nobias=True)
            self.norm = L.BatchNormalization(3)
            self.head = L.Linear(12, 2)

    def forward(self, x):
        return self.head(F.max_pooling_2d(F.relu(self.norm(self.conv(x))), 2))


def arrays(model):
    return {"mean": model.norm.avg_mean, **{name: x.array for name, x in model.namedparams()}}


@pytest.mark.parametrize("device", [-1, 0])
def test_a_jitted_model_follows_its_weights_and_the_mode(device):
    model = Network().to_device(device)
    jitted, x = fs.jit(model), model.xp.asarray(IMAGES)
    for is_training in True, False, False:
        model.head.W.array *= 2
        with chainer.using_config("train", is_training):
            got = jitted(x)
            assert isinstance(got, chainer.Variable) and got.xp is model.xp
            np.testing.assert_allclose(got.array, model(x).array, 1e-5)
    assert traces(jitted) <= 3


@pytest.mark.parametrize(("method", "rate"), [("MomentumSGD", "lr"), ("Adam", "alpha")])
def test_a_jitted_training_step_learns_as_a_plain_one_does(method, rate):
    def trained(wrap):
        model = L.Classifier(Network())
        optimizer = getattr(optimizers, method)(0.05).setup(model)

        def step(x, t):
            optimizer.update(model, x, t)
            return model.loss

        step, losses = wrap(step), []
        steps.append(step)
        for k in range(5):
            losses.append(float(step(IMAGES + k, LABELS).array))
            setattr(optimizer, rate, getattr(optimizer, rate) * 0.8)
        return {"losses": losses, "t": optimizer.t, **arrays(model.predictor)}

    steps = []
    want = trained(lambda step: step)
    for name, got in trained(fs.jit).items():
        np.testing.assert_allclose(got, want[name], 1e-4, 1e-6, err_msg=name)
    assert traces(steps[1]) <= 3


def test_a_model_is_exported_for_any_batch():
    runtime = pytest.importorskip("onnxruntime")
    model = Network()
    model(IMAGES)
    with chainer.using_config("train", False):
        fs.export_onnx(model, IMAGES[:2], "net.onnx", dynamic_batch=True, input_names=["x"])
        want = model(IMAGES).array
    (got,) = runtime.InferenceSession("net.onnx").run(None, {"x": IMAGES})
    np.testing.assert_allclose(got, want, 1e-4, 1e-6)


def test_a_checkpoint_is_converted():
    model = Network()
    model(IMAGES)
    serializers.save_npz("net.npz", model)
    assert main(["convert", "net.npz", "net.safetensors"]) == 0
    converted = fs.load("net.safetensors")
    with np.load("net.npz") as saved:
        assert set(converted) == set(saved) > {"conv/W", "norm/avg_var", "norm/N"}
        for name, array in saved.items():
            np.testing.assert_array_equal(np.asarray(converted[name]), array, strict=True)


def test_the_keywords_of_chainer_1():
    x, norm = chainer.Variable(IMAGES, volatile="on"), L.BatchNormalization(2, eps=0)
    y = F.dropout(F.relu(norm(x, test=True), use_cudnn=False), train=False)
    np.testing.assert_array_equal(y.array, IMAGES.clip(0))
    types = type_check.get_types([x])
    assert (types.size().eval(), types[0].ndim.eval(), types[0].shape[1].eval()) == (1, 4, 2)


def test_pictures_are_prepared_and_missing_weights_are_named(monkeypatch):
    pytest.importorskip("PIL")
    red = np.broadcast_to(np.uint8([200, 0, 0]), (5, 6, 3))
    prepared = L.model.vision.vgg.prepare(red, (2, 4))
    assert prepared.shape == (3, 4, 2)
    np.testing.assert_allclose(prepared[:, 0, 0], [-103.939, -116.779, 200 - 123.68], 1e-6)
    monkeypatch.setattr(chainer.dataset.download, "_dataset_root", "nothing")
    with pytest.raises(FileNotFoundError, match="VGG_ILSVRC_16_layers"):
        L.VGG16Layers()


def test_internals_that_libraries_import(install):
    install("chainer")
    from chainer._backend import Device
    from chainer.link_hook import _ForwardPostprocessCallbackArgs

    seen, link = [], L.Linear(2)
    with chainer.LinkHook() as hook:
        hook.forward_postprocess = seen.append
        assert list(chainer._get_link_hooks().values()) == [hook]
        y = link(IMAGES)
    assert isinstance(seen[0], _ForwardPostprocessCallbackArgs) and seen[0].out is y
    assert isinstance(link.device, Device)
    np.testing.assert_allclose(F.Softmax(2).forward([IMAGES])[0].sum(2), 1, 1e-6)
    windows = chainer.utils.conv.im2col_gpu(IMAGES, 2, 2, 1, 1, 1, 1, False, 1, 1, 2, 3)
    assert windows.shape == (3, 2, 2, 2, 2, 3) and windows[0, 0, 0, 0, 0, 0] == 0


MATRIX = np.arange(6, dtype="f").reshape(2, 3)
PAIR = np.int32([0, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.clip(MATRIX, 4.0, 1.0),
        lambda: F.clipped_relu(MATRIX, -1.0),
        lambda: F.triplet(MATRIX, MATRIX, MATRIX, -1.0),
        lambda: F.contrastive(MATRIX, MATRIX, PAIR, -1.0),
        lambda: F.contrastive(MATRIX, MATRIX, PAIR[:1]),
        lambda: F.binary_accuracy(MATRIX, MATRIX),
        lambda: F.accuracy(IMAGES, np.zeros((3, 16), "i")),
        lambda: F.hinge(MATRIX, PAIR[:1]),
        lambda: F.linear(MATRIX, MATRIX, MATRIX[0, :1]),
        lambda: F.average(MATRIX, 1, MATRIX[0, :1]),
        lambda: F.bias(MATRIX, MATRIX[0], 3),
        lambda: F.linear_interpolate(MATRIX[0], MATRIX, MATRIX),
        lambda: F.slstm(MATRIX[:1, :1], MATRIX[:, :1], *[np.ones((2, 4), "f")] * 2),
        lambda: F.concat([MATRIX, MATRIX.astype("i")]),
        lambda: F.sigmoid(PAIR),
        lambda: F.where(PAIR, PAIR, PAIR),
    ],
)
def test_what_chainer_refuses_gives_no_numbers(call):
    with pytest.raises(type_check.InvalidType):
        call()


def test_a_dropouts_creator_has_its_mask():
    x = chainer.Variable(MATRIX - 1)
    y = F.dropout(x, 0.25)
    assert type(y.creator).__name__ == "Dropout"
    assert set(y.creator.mask.flat) <= {0, np.float32(4 / 3)}
    assert (F.dropout(x, mask=y.creator.mask).array == y.array).all()
    assert 0.2 < np.mean(F.dropout(np.ones(2000, "f"), 0.25).array == 0) < 0.3


def test_statistics_with_any_layout_are_updated():
    mean, x = np.zeros((4, 2), "f").T, IMAGES[..., 0]
    F.batch_normalization(x, mean + 1, mean, running_mean=mean, running_var=mean + 1, decay=0)
    np.testing.assert_allclose(mean, x.mean(0), atol=1e-6)


def test_an_absent_name_is_blamed_and_not_its_module(install):
    install("chainer")
    with pytest.raises(ImportError, match="no_such_layer"):
        from chainer.functions.connection import no_such_layer  # noqa: F401


@pytest.mark.parametrize(
    "function, failures", [(F.relu, 0), (F.absolute, 4), (lambda x: F.relu(x) + (x - x.array), 4)]
)
def test_a_test_case_tells_wrong_values_and_gradients(function, failures, monkeypatch):
    testing = chainer.testing
    monkeypatch.setitem(sys.modules, "cases", cases := ModuleType("cases"))

    @testing.parameterize({"dtype": "f"}, {"dtype": "d"})
    @testing.fix_random()
    @testing.inject_backend_tests(None, [{}, {"use_cuda": True}, {"use_chainerx": True}])
    class Case(testing.FunctionTestCase):
        __module__ = "cases"
        dodge_nondifferentiable = True

        def generate_inputs(self):
            return (np.random.uniform(-1, 1, 6).astype(self.dtype),)

        def forward(self, inputs, device):
            return (function(*inputs),)

        def forward_expected(self, inputs):
            return (np.maximum(inputs[0], 0),)

    result = unittest.defaultTestLoader.loadTestsFromModule(cases).run(unittest.TestResult())
    assert (result.testsRun, len(result.skipped), result.errors) == (18, 6, [])
    assert len(result.failures) == failures


def test_a_kink_is_told_from_a_curve():
    def slope(function):
        x = np.array([3e-4])
        return chainer.gradient_check.numerical_grad(lambda: [function(x)], [x], [1], 1e-3, True)

    np.testing.assert_allclose(slope(np.square), [[6e-4]])
    with pytest.raises(chainer.gradient_check.NondifferentiableError):
        slope(np.abs)
