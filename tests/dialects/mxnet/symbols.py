"""Symbols: their names, shapes and dtypes, their files, and executors."""

import json
import pickle
import warnings

import mxnet as mx
import numpy as np
from mxnet import nd, sym


def grid(*shape):
    return nd.array(np.sin(np.arange(np.prod(shape)) + 1).reshape(shape))


def filled(graph, **shapes):
    bound = graph.simple_bind(mx.cpu(), **shapes)
    for x in bound.arg_arrays:
        x[:] = grid(*x.shape)
    return bound


def values(**arrays):
    return {name: x.asnumpy() for name, x in arrays.items()}


def described(graph):
    return [node["op"] + " " + node["name"] for node in json.loads(graph.tojson())["nodes"]]


def case_names():
    with mx.name.NameManager():
        x = sym.var("x")
        arithmetic = [x + x, x - x, x * x, x / x, x % x, x**x, x + 1, 1 - x, 1 / x, x**2, -x, x % 2]
        compared = [x > x, x == 1, x > 1, sym.maximum(x, x), sym.minimum(0, x), sym.pow(2, x)]
        aliases = [sym.concat(x, x), x.reshape(-1), x.flatten(), sym.identity(x), x.astype("int32")]
        others = [
            sym.split(x, 2),
            sym.topk(x, ret_typ="both"),
            sym.RNN(x, state_size=2, num_layers=1, mode="lstm", state_outputs=True),
            sym.contrib.MultiBoxTarget(x, x, x),
            sym.BatchNorm(x, output_mean_var=True),
            sym.LeakyReLU(x, act_type="prelu"),
            sym.linalg.gemm2(x, x),
            sym.zeros(2),
            sym.random.normal(shape=2),
            sym.stop_gradient(x),
            sym.broadcast_plus(x, x),
            sym.cumsum(x),
        ]
        with mx.name.Prefix("p_"):
            others.append(sym.FullyConnected(num_hidden=2, no_bias=True, name="fc"))
    graph = sym.Group(arithmetic + compared + aliases + others)
    return {"outputs": graph.list_outputs(), "nodes": described(graph)}


def case_attributes():
    with mx.AttrScope(ctx_group="one"), mx.AttrScope(__mood__="calm"):
        w = sym.var("w", lr_mult=0.5, shape=(2, 3), dtype="float64", attr={"kind": "mine"})
        y = sym.FullyConnected(sym.var("x"), w, num_hidden=2, name="fc", wd_mult=0)
    y = pickle.loads(pickle.dumps(y))
    asked = [("w", "__lr_mult__"), ("w", "__dtype__"), ("w", "kind"), ("fc_bias", "__wd_mult__")]
    found = [y.attr_dict()[name][key] for name, key in asked]
    return {"found": [*found, y.attr("ctx_group"), y.attr("__mood__"), y.attr("num_hidden")]}


def case_composing():
    inner = sym.FullyConnected(sym.var("slot"), num_hidden=2, name="fc")
    whole = inner(slot=sym.tanh(sym.var("x"), name="squash"))
    children = whole.get_children().list_outputs()
    return {"lists": [*whole.list_arguments(), *inner.list_arguments(), *children, repr(whole)]}


def unrolled():
    """Its first states have no batch size, which the steps have to supply."""
    weights, joined = sym.var("recurrent"), sym.var("joined")
    h, c = sym.zeros((0, 3)), sym.zeros((0, 3))
    for x in sym.split(sym.var("x"), 2, squeeze_axis=True):
        a, b = sym.split(sym.FullyConnected(h, weights, num_hidden=6, no_bias=True), 2)
        fresh = sym.FullyConnected(sym.concat(x, c), joined, num_hidden=3, no_bias=True)
        c = sym.sigmoid(a + fresh) * c + fresh
        h = sym.tanh(c) * sym.sigmoid(b + fresh)
    return h


def case_shapes_pass_both_ways():
    x = sym.var("x")
    through = sym.FullyConnected(x, sym.tanh(sym.var("w") * 2), num_hidden=4, name="fc")
    fused = sym.RNN(x, state=sym.zeros((2, 0, 3)), state_size=3, num_layers=2, mode="gru", name="r")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [
            through.infer_shape(x=(2, 3)),
            through.infer_shape_partial(x=(0, 3)),
            through.infer_shape_partial(),
            through.infer_shape(),
            (sym.exp(sym.var("y")) + x).infer_shape(x=(2, 5)),
            fused.infer_shape(x=(4, 5, 2)),
            unrolled().infer_shape(x=(5, 2, 4)),
            sym.SoftmaxOutput(x, multi_output=True).infer_shape(x=(2, 3, 4, 5)),
            sym.LinearRegressionOutput(x).infer_shape(x=(2, 1)),
            sym.Deconvolution(x, kernel=(2, 2), num_filter=6, num_group=2).infer_shape(
                x=(1, 4, 3, 3)
            ),
        ]
    return {"shapes": [repr(x) for x in found]}


def case_dtypes():
    half = sym.BatchNorm(sym.Convolution(sym.cast(sym.var("x"), "float16"), kernel=1, num_filter=2))
    table = sym.Embedding(sym.var("x"), input_dim=3, output_dim=2)
    found = [half.infer_type(x="float32"), table.infer_type(x="int32")]
    return {"dtypes": [repr(x) for x in found]}


def case_open_states_run_at_any_batch_size():
    bound = filled(unrolled(), x=(3, 2, 4))
    bound.forward(is_train=True)
    bound.backward(grid(3, 3))
    found = values(y=bound.outputs[0], **bound.grad_dict)
    smaller = bound.reshape(x=(1, 2, 4))
    return dict(found, **values(smaller=smaller.forward(x=grid(1, 2, 4))[0]))


def case_executor():
    x = sym.var("x")
    y = sym.BatchNorm(sym.FullyConnected(x, num_hidden=2, no_bias=True, name="fc"), name="bn")
    graph = sym.Group([sym.MakeLoss(y * y * y, name="loss"), sym.BlockGrad(y, name="seen")])
    bound = filled(graph, x=(4, 3), grad_req={"fc_weight": "add", "bn_gamma": "write"})
    held = bound.outputs[1]
    for _ in range(3):
        bound.forward(is_train=True)
        bound.backward()
        bound.arg_dict["fc_weight"][:] *= 0.9
    absent = [x is None for x in bound.grad_arrays]
    gradients = {name: x for name, x in bound.grad_dict.items() if x is not None}
    return dict(values(held=held, **gradients, **bound.aux_dict), absent=absent)


def case_head_gradients_after_plain_steps():
    bound = filled(sym.tanh(sym.var("x")) * sym.var("w"), x=(3,))
    found = {}
    for k, scale in enumerate([1, 2, 3]):
        bound.forward(is_train=True, x=scale * grid(3))
        bound.backward(scale * grid(3))
        found[f"step{k}"] = bound.grad_dict["x"].asnumpy()
    return found
