"""Gluon's names, layers, cells and losses, as arrays and as traced graphs."""

import zlib

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd
from mxnet.gluon import loss, nn, rnn
from mxnet.gluon.contrib import nn as more_nn
from mxnet.gluon.contrib import rnn as more_rnn


def wave(*shape, phase=0):
    return nd.array(np.sin(phase + 1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape))


class Waves(mx.init.Initializer):
    def __call__(self, name, array):
        array[:] = 0.5 * wave(*array.shape, phase=len(array)) + name.endswith("var")


def leaves(nest):
    return [y for x in nest for y in leaves(x)] if isinstance(nest, (list, tuple)) else [nest]


def outcome(block, *inputs, run=None):
    """Outputs, the first input's gradient, and a sum for each parameter and its gradient."""
    block.initialize(Waves())
    x = inputs[0].copy()
    x.attach_grad()
    with autograd.record():
        outputs = leaves((run or block)(x, *inputs[1:]))
    autograd.backward(outputs, [wave(*y.shape, phase=1) for y in outputs])
    params = block.collect_params().values()
    arrays = [p.data() if p.grad_req == "null" else p.grad() for p in params]
    sums = [(a * wave(*a.shape)).sum() for a in arrays]
    values = np.concatenate([a.asnumpy().ravel() for a in [*outputs, x.grad, *sums]])
    return np.concatenate([values, np.float32([n / 10 for y in outputs for n in y.shape])])


def both_ways(*inputs, **makers):
    found = {}
    for name, make in makers.items():
        traced = nn.HybridSequential() if len(inputs) == 1 else make()
        if len(inputs) == 1:
            traced.add(make())
        traced.hybridize()
        found[name] = np.stack([outcome(make(), *inputs), outcome(traced, *inputs)])
    return found


def case_names():
    with mx.name.NameManager():
        net = nn.HybridSequential()
        with net.name_scope():
            net.add(nn.Dense(2, "relu"), nn.Conv1DTranspose(2, 3), nn.PReLU(), nn.GroupNorm())
            net.add(rnn.LSTM(2, bidirectional=True), rnn.RNN(2), rnn.ZoneoutCell(rnn.GRUCell(2)))
            net.add(rnn.BidirectionalCell(rnn.RNNCell(1), rnn.LSTMCell(1)), nn.AvgPool1D())
        twin = nn.Dense(2, params=net[0].params)
    return {
        "params": [f"{name} {p.shape} {p.grad_req}" for name, p in net.collect_params().items()],
        "paths": list(net._collect_params_with_prefix()),
        "blocks": [block.name for block in net] + [net[0].act.name, twin.name, twin.weight.name],
        "printed": [str(net[:1]), str(net[4]), str(nn.Conv2D(4, 3, 2, 1, groups=2))],
    }


def case_layers():
    return both_ways(
        wave(2, 4, 3, 3),
        dense=lambda: nn.Dense(2, "tanh", flatten=False),
        grouped=lambda: nn.Conv2D(2, 2, padding=(1, 0), dilation=(2, 1), groups=2),
        transposed=lambda: nn.Conv2DTranspose(2, 2, 2, 1, 1, groups=2, in_channels=4),
        average=lambda: nn.AvgPool2D(2, 2, 0, True, "NCHW", False),
        peak=nn.GlobalMaxPool2D,
        batch=lambda: nn.BatchNorm(center=False, momentum=0.5),
        instance=lambda: nn.InstanceNorm(axis=2, scale=True),
        group=lambda: nn.GroupNorm(2),
        layer=lambda: nn.LayerNorm(1),
        named=lambda: nn.HybridLambda("softsign"),
        slopes=lambda: nn.PReLU(in_channels=4),
        shuffle=lambda: more_nn.PixelShuffle2D(2),
        mirror=lambda: nn.ReflectionPad2D(1),
    )


def case_pixel_shuffles():
    line, cube = more_nn.PixelShuffle1D(2), more_nn.PixelShuffle3D((1, 2, 3))
    return {"line": outcome(line, wave(1, 4, 2)), "cube": outcome(cube, wave(1, 12, 2, 1, 2))}


def case_recurrent_layers():
    def stacked():
        net = nn.HybridSequential()
        net.add(rnn.GRU(2, bidirectional=True), rnn.RNN(2, activation="tanh"), nn.Dense(1))
        return net

    found = both_ways(wave(3, 2, 2), stacked=stacked, rows=lambda: rnn.LSTM(2, 2, layout="NTC"))
    return dict(found, **both_ways(wave(3, 2, 2), [wave(1, 2, 3)], carried=lambda: rnn.GRU(3)))


def case_cells():
    def stack():
        cells = rnn.SequentialRNNCell()
        for cell in rnn.LSTMCell(2), rnn.DropoutCell(0), rnn.ResidualCell(rnn.GRUCell(2)):
            cells.add(cell)
        return cells

    makers = {
        "stack": stack,
        "both": lambda: rnn.BidirectionalCell(rnn.RNNCell(2, "relu"), rnn.GRUCell(1)),
        "projected": lambda: more_rnn.LSTMPCell(3, 2),
    }
    found = {}
    for name, make in makers.items():
        for tag, lengths in ("", None), ("_ragged", nd.array([2, 3])):
            cell, options = make(), {"merge_outputs": True, "valid_length": lengths}
            run = lambda x, cell=cell, options=options: cell.unroll(3, x, **options)  # noqa: E731
            found[name + tag] = outcome(cell, wave(2, 3, 2), run=run)
    for kind in more_rnn.Conv1DLSTMCell, more_rnn.Conv1DGRUCell:
        cell = kind((2, 4), 1, 2, 3)
        found[kind.__name__] = outcome(
            cell, wave(1, 2, 2, 4), run=lambda x, c=cell: c.unroll(2, x, merge_outputs=True)
        )
    return found


def case_losses():
    pred, target, signs = 2 * wave(3, 4), wave(3, 4, phase=2), nd.sign(wave(3, 4, phase=3))
    rows = nd.array([[1], [0], [2]])
    return {
        **both_ways(
            pred, target, rows, l2=lambda: loss.L2Loss(3, 1), huber=lambda: loss.HuberLoss(2)
        ),
        **both_ways(pred, signs, squared=loss.SquaredHingeLoss, logistic=loss.LogisticLoss),
        **both_ways(pred, signs > 0, rows, wave(1, 4) + 2, weighted=loss.SigmoidBCELoss),
        **both_ways(pred, target, signs, triplet=lambda: loss.TripletLoss(9)),
        **both_ways(pred, nd.array([0, 2, 1, 1]), columns=lambda: loss.SoftmaxCELoss(axis=0)),
        **both_ways(pred, target.softmax(), kl=lambda: loss.KLDivLoss(from_logits=False)),
        **both_ways(wave(2, 4, 3), nd.array([[0, 1], [1, -1]]), ctc=loss.CTCLoss),
        "poisson": loss.PoissonNLLLoss(compute_full=True)(pred, 1.5 + target).asnumpy(),
        "cosine": outcome(
            loss.CosineEmbeddingLoss(margin=-0.9), pred, target, nd.array([1, -1, 1])
        ),
    }


def case_symbol_block_takes_features_out_of_a_network():
    net = nn.HybridSequential(prefix="n_")
    with net.name_scope():
        net.add(nn.Dense(3, "tanh"), nn.BatchNorm(), nn.Dense(1))
    data = mx.sym.var("data")
    inner = net(data).get_internals()
    taps = [inner["n_dense0_tanh_fwd_output"], inner["n_batchnorm0_fwd_output"]]
    block = gluon.SymbolBlock(taps, data, params=net.collect_params())
    return {"taps": outcome(block, wave(4, 2)), "paths": list(block._collect_params_with_prefix())}


def case_zoo_names_and_shapes():
    found = {}
    for name in [
        *("alexnet", "vgg11_bn", "mobilenet0.75", "mobilenetv2_0.5", "resnet18_v1", "resnet50_v1"),
        *("resnet34_v2", "resnet50_v2", "squeezenet1.0", "densenet121", "inceptionv3"),
    ]:
        params = gluon.model_zoo.vision.get_model(name, prefix="m_")._collect_params_with_prefix()
        rows = [(path, p.name, p.shape[0], p.shape[2:], p.grad_req) for path, p in params.items()]
        found[name] = zlib.crc32(repr(rows).encode())
    return found


def case_cells_that_take_a_sequence_whole():
    class Doubling(rnn.GRUCell):
        def unroll(self, length, inputs, *args, **kwargs):
            return super().unroll(length, 2 * inputs, *args, **kwargs)

    stack, both = rnn.SequentialRNNCell(), rnn.BidirectionalCell(rnn.GRUCell(1), rnn.GRUCell(1))
    stack.add(rnn.DropoutCell(0.5, axes=(2,)))
    stack.add(Doubling(2))
    found = {}
    for name, cell in ("stack", stack), ("both", more_rnn.VariationalDropoutCell(both, 0.5)):
        cell.initialize(Waves())
        outputs = cell.unroll(3, wave(2, 3, 2))[0]
        found[name] = [y.asnumpy() for y in leaves(outputs)]
    return found


def case_distances_within_a_batch():
    return {"loss": outcome(loss.SDMLLoss(0.2), wave(3, 2), wave(3, 2, phase=1))}
