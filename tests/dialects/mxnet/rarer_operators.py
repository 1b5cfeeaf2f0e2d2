"""Operators and helpers that few programs use."""

import mxnet as mx
import numpy as np
from mxnet import nd
from mxnet.contrib import autograd
from mxnet.gluon.block import _flatten, _regroup


def wave(*shape):
    return nd.array(np.sin(1.7 * np.arange(int(np.prod(shape))) ** 1.1).reshape(shape))


def values(**arrays):
    return {name: x.asnumpy() for name, x in arrays.items()}


def case_triangles():
    found = {}
    for offset, lower in (0, True), (0, False), (1, True), (-1, False):
        packed = nd.linalg.extracttrian(wave(2, 3, 3), offset, lower)
        found[f"packed {offset} {lower}"] = packed
        found[f"square {offset} {lower}"] = nd.linalg.maketrian(packed, offset, lower)
    return values(**found)


def case_upper_factors():
    upper = nd.linalg.potrf(nd.array([[4, 1], [1, 3]]), lower=False)
    return values(upper=upper, inverse=nd.linalg.potri(upper, lower=False))


def case_whole_steps():
    return values(steps=nd.arange(1.5, 9, 1.6, dtype="int32"))


def case_contributed():
    rois, pairs = nd.array([[1, 0, 1, 6.6, 7], [0, 3, 2, 12, 4]]), wave(4, 2, 12)
    scores = nd.contrib.interleaved_matmul_encdec_qk(wave(3, 2, 6), pairs, heads=2)
    return values(
        indices=nd.contrib.index_array(wave(2, 3)),
        some_indices=nd.contrib.index_array(wave(2, 1, 2), axes=(2, 0)),
        regions=nd.contrib.PSROIPooling(wave(2, 8, 5, 6), rois, 0.5, 2, 2),
        groups=nd.contrib.PSROIPooling(wave(2, 4, 5, 6), rois, 0.5, 1, 4, 2),
        scores=scores,
        attended=nd.contrib.interleaved_matmul_encdec_valatt(pairs, scores, heads=2),
        signs=nd.signsgd_update(wave(3), wave(3) - 0.5, lr=0.1, wd=0.5),
    )


def case_histograms():
    x, edges = mx.sym.var("x"), nd.array([-0.5, 0, 0.2, 1])
    even = mx.sym.histogram(x, 4, (-0.5, 1)).eval(x=wave(5, 4))
    given = mx.sym.histogram(x, mx.sym.var("edges")).eval(x=wave(5, 4), edges=edges)
    return values(counts=even[0], edges=even[1], given=given[0])


def case_a_symbol_from_a_recording():
    x, constant = wave(2, 4), wave(2, 2)
    x.attach_grad()
    with mx.autograd.record():
        left, right = nd.split(nd.tanh(2 - x), 2)
        y = nd.sum(left * constant + right / 3 - constant, axis=1)
    symbol = mx.autograd.get_symbol(y)
    return values(y=symbol.bind(mx.cpu(), [x * 2, constant + 1]).forward()[0])


class Cube(mx.operator.NumpyOp):
    def forward(self, in_data, out_data):
        out_data[0][:] = in_data[0] ** 3

    def backward(self, out_grad, in_data, out_data, in_grad):
        in_grad[0][:] = 3 * in_data[0] ** 2 * out_grad[0]


def case_oldest_interfaces():
    operator = Cube()
    executor = operator(mx.sym.var("x")).simple_bind(mx.cpu(), x=(3,))
    (cubes,) = executor.forward(True, x=wave(3))
    executor.backward(wave(3))
    (slope,), product = autograd.grad_and_loss(lambda a, b: a * b * b, 1)(wave(3), wave(3) + 1)
    leaves, outline = _flatten([cubes, None, (slope, [product])], "input")
    assert outline == [0, -1, [0, [0]]] and _regroup(leaves, outline)[2][1][0] is product
    return values(cubes=cubes, slopes=executor.grad_dict["x"], slope=slope, product=product)
