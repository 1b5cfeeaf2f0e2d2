"""Links from NumPy's seed: their parameters' names, first values, outputs and gradients."""

import copy
import pickle

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import initializers
from chainer.links.model.vision import resnet


def draw(*shape):
    return np.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype(np.float32)


def digest(arrays):
    return np.float32([(x * (draw(*x.shape) + 2)).sum() for x in arrays])


def leaves(tree):
    return [y for x in tree for y in leaves(x)] if isinstance(tree, (tuple, list)) else [tree]


def table(**rows):
    """A row is a function that makes a link, and then its inputs or a function that calls it."""
    found = {}
    for name, (make, *inputs) in rows.items():
        np.random.seed(0)
        link = make()
        ys = leaves(inputs[0](link) if callable(inputs[0]) else link(*inputs))
        link.cleargrads()
        sum(F.sum(F.sin(y)) for y in ys).backward()
        params = [x for x in link.params() if x.grad is not None]
        found[name] = digest([y.array for y in ys] + [a for x in params for a in (x.array, x.grad)])
        found[name + ".names"] = " ".join(f"{path}{x.shape}" for path, x in link.namedparams())
    return found


def case_connections():
    images, rows = draw(2, 4, 5, 5), draw(3, 4)
    return table(
        linear=(lambda: L.Linear(2), lambda f: f(images, 2)),
        grouped=(lambda: L.Convolution2D(6, 3, groups=2, dilate=2, pad=1), images),
        one=(lambda: L.Convolution1D(5, 2, 3, 2, cover_all=True), images[0]),
        any_rank=(lambda: L.ConvolutionND(3, None, 2, 2, nobias=True), images[None]),
        dilated=(lambda: L.DilatedConvolution2D(4, 2, 3, 1, 2, 2, True), images),
        transposed=(lambda: L.Deconvolution2D(4, 6, 4, 2, 1, groups=2), chainer.Variable(images)),
        depthwise=(lambda: L.DepthwiseConvolution2D(None, 2, 3), images),
        network=(lambda: L.MLPConvolution2D(4, (3, 2), 3), images),
        inception=(lambda: L.Inception(4, 1, 2, 1, 2, 1, 1), images),
        normalised=(lambda: L.InceptionBN(4, 1, 2, 1, 2, 1, "avg", 2), images),
        strided=(lambda: L.InceptionBN(None, 0, 2, 1, 2, 1, "max", stride=2), images),
        residual=(lambda: resnet.BuildingBlock(2, 4, 2, 3, 2), images),
        bilinear=(lambda: L.Bilinear(4, 4, 2), rows, rows),
        highway=(lambda: L.Highway(4), rows),
        maxout=(lambda: L.Maxout(4, 2, 3), rows),
        scale=(lambda: L.Scale(1, (4,), True), images),
        prelu=(lambda: L.PReLU((4,)), images),
        swish=(lambda: L.Swish(None), rows),
        layer=(L.LayerNormalization, rows),
        group=(lambda: L.GroupNormalization(2), images),
        stack=(lambda: chainer.Sequential(L.Linear(3), F.relu, *map(L.Linear, (4, 5, 2))), rows),
        repeated=(lambda: L.Linear(4, 4).repeat(3), rows),
    )


def case_recurrent_and_structured():
    x, xs = draw(3, 4), [draw(2, 4), draw(9, 4), draw(1, 4)]
    tags = [np.arange(len(x), dtype=np.int32) % 4 for x in xs]
    tree = L.BinaryHierarchicalSoftmax.create_huffman_tree({0: 2, 1: 2, 2: 4, 3: 1, 4: 1})
    return table(
        lstm=(lambda: L.LSTM(None, 2), lambda f: [f(x), f(x[:2]), f(x), f.c]),
        stateless=(lambda: L.StatelessLSTM(4, 2), lambda f: f(*f(None, None, x), x)),
        gru=(lambda: L.GRU(4, 2), lambda f: [f(x), f(x)]),
        bilstm=(lambda: L.NStepBiLSTM(2, 4, 2, 0), None, draw(4, 3, 2), xs),
        grus=(lambda: L.NStepGRU(1, 4, 2, 0), None, [x, -x]),
        started=(lambda: L.NStepBiGRU(1, 4, 2, 0), lambda f: f(f.init_hx(xs), xs)),
        relus=(lambda: L.NStepRNNReLU(2, 4, 2, 0), draw(2, 3, 2), xs),
        crf=(lambda: L.CRF1d(4, draw(4, 4)), lambda f: f(xs, tags, transpose=True)),
        hierarchy=(lambda: L.BinaryHierarchicalSoftmax(4, tree), x, np.int32([4, 0, 2])),
        classifier=(lambda: L.Classifier(L.Linear(3)), lambda f: f(x, np.int32([0, 2, 1]))),
    )


def case_initializers():
    np.random.seed(0)
    names = """GlorotNormal GlorotUniform HeNormal HeUniform LeCunNormal LeCunUniform Normal One
        Orthogonal Uniform Zero"""
    kinds = [getattr(initializers, name)() for name in names.split()]
    kinds += [initializers.HeNormal(2, fan_option="fan_out"), initializers.Constant(draw(2))]
    return {"values": digest(initializers.generate_array(kind, (3, 4, 2), np) for kind in kinds)}


def case_running_statistics():
    norm = L.BatchNormalization(axis=(0, 2), use_gamma=False, initial_avg_var=2)
    norm(draw(4, 3, 2))
    held, first = norm.avg_mean, norm.avg_var.copy()
    norm.start_finetuning()
    for count in (2, 3):
        norm(draw(count, 3, 2), finetune=True)
    norm.avg_var[0] = 5
    with chainer.using_config("train", False):
        y = norm(draw(1, 3, 2))
    return {"held": held, "first": first, "count": norm.N, "y": y.array}


def case_copies():
    np.random.seed(0)
    model = chainer.Sequential(L.Linear(2), F.tanh, L.BatchNormalization(2))
    shared = model.copy()
    model(draw(3, 4))
    deep, thawed = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model[0].W.array *= 2
    model.cleargrads()
    shared.cleargrads()
    F.sum(F.sin(shared(draw(5, 4)))).backward()
    untouched = model[0].W.grad is None
    model[0].addgrads(shared[0])
    return {
        "weights": digest(x[0].W.array for x in (model, shared, deep, thawed)),
        "means": digest(x[2].avg_mean for x in (model, shared, deep, thawed)),
        "untouched": untouched,
        "added": model[0].W.grad,
    }
