"""Arrays, the tape and the user's own operators."""

import copy
import pickle

import mxnet as mx
import numpy as np
from mxnet import autograd, nd


def grid(*shape):
    return nd.array(np.sin(np.arange(np.prod(shape)) + 1).reshape(shape))


def variable(*shape):
    x = grid(*shape)
    x.attach_grad()
    return x


def values(**arrays):
    return {name: x.asnumpy() for name, x in arrays.items()}


def failure(action):
    try:
        action()
        nd.waitall()
    except Exception as error:
        return type(error).__name__
    return "none"


def case_which_results_are_views():
    makers = [
        lambda x: x[1, 1:],
        lambda x: x[None],
        lambda x: x[1:2, 1:3],
        lambda x: x[0, 1, 2],
        lambda x: x[:, 0],
        lambda x: x[..., 0],
        lambda x: x[::-1],
        lambda x: x[[0]],
        lambda x: x[1].reshape(-1)[2:],
        lambda x: next(iter(x)),
        lambda x: x.astype("float32", copy=False),
        lambda x: x.astype("float32"),
        lambda x: x.flatten(),
        lambda x: x.flatten(inplace=True),
        lambda x: x[:1].squeeze(0, True),
        lambda x: x.expand_dims(1, inplace=True),
        lambda x: x.expand_dims(1),
        lambda x: nd.reshape(x, -1),
        lambda x: nd.identity(x),
        lambda x: nd.Dropout(x),
        lambda x: nd.split(x, 2, axis=0)[0],
        lambda x: x + 0,
        copy.copy,
    ]
    changed = []
    for make in makers:
        x = nd.zeros((2, 3, 4))
        make(x)[:] = 1
        changed.append(x.sum().asscalar())
    return {"changed": changed}


def case_writes():
    x, whole = nd.zeros((3, 4)), nd.zeros(3, dtype="int32")
    x[1:, None, 2] = [[1], [2]]
    x[np.array([0, 2]), 0] = nd.array([3, 4], dtype="int32")
    x[0] -= grid(1, 4).reshape(-1)
    x[-1, -1] = np.float64(7)
    x %= 2.5
    whole[:] = 2.9
    whole[1:] = np.array([-1.7, 4.2])
    whole /= 2
    filled = nd.ones((2, 2), dtype="float64")
    nd.random.uniform(3, 3, out=filled)
    return values(x=x, whole=whole, filled=filled, pickled=pickle.loads(pickle.dumps(whole)))


def case_failures():
    x = variable(2, 3)

    def recording(action):
        def run():
            with autograd.record():
                action(x * 2)

        return run

    actions = [
        recording(lambda y: y.__iadd__(1)),
        recording(lambda y: y.__setitem__(0, 1)),
        recording(lambda y: nd.zeros((2, 3)).__iadd__(y)),
        recording(lambda y: autograd.grad(y, [variable(1)])),
        lambda: x + np.ones(3),
        lambda: nd.exp(np.ones(3)),
        lambda: nd.sum(x, axes=1),
        lambda: nd.Activation(x, act_type="swish"),
        lambda: nd.FullyConnected(x, grid(4, 3), grid(4), num_hidden=5),
        lambda: nd.concat(x, grid(3, 3)),
        lambda: nd.dot(x, x),
        lambda: x.reshape((4, 2)),
        lambda: x[0, 3],
    ]
    return {"kinds": [failure(action) for action in actions]}


def case_a_variable_behind_a_stop_gets_zero():
    x, w = variable(3), variable(3)
    x.grad[:] = w.grad[:] = 9
    with autograd.record():
        y = (x > 0) + nd.stop_gradient(x) * w
    y.backward()
    return values(x=x.grad, w=w.grad)


def case_a_carried_state_is_a_constant():
    w, state = variable(3), grid(3)
    w.attach_grad("add")
    for _ in range(3):
        with autograd.record():
            state = nd.tanh(state * w + 1)
            loss = (state * state).sum()
        loss.backward()
        w[:] -= 0.1 * w.grad
    return values(w=w, gradient=w.grad)


def case_attaching_cuts_the_history():
    x = variable(3)
    with autograd.record():
        middle = x * x
        middle.attach_grad()
        y = middle * x
    y.backward()
    return values(x=x.grad, middle=middle.grad)


def case_marked_variables_and_several_heads():
    x, buffer = grid(2, 2), nd.ones((2, 2))
    autograd.mark_variables([x], [buffer], "add")
    with autograd.record():
        heads = [x[0] * x[1], x.T.exp()]
    [slope] = autograd.grad(heads, x, [grid(2), grid(2, 2)], retain_graph=True)
    autograd.backward(heads)
    return values(buffer=buffer, slope=slope)


def case_function_with_two_outputs():
    class Halves(autograd.Function):
        def forward(self, x):
            self.total = float(x.asnumpy().sum())
            return x[:2] * 1, x[2:] * 1

        def backward(self, first, second):
            return nd.concat(first, second + self.total, dim=0)

    x = variable(4)
    with autograd.record():
        first, second = Halves()(2 * x)
        y = first * second
    y.backward()
    return values(x=x.grad)


class Counting(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        aux[0][:] += 1
        self.assign(out_data[0], req[0], in_data[0].asnumpy() * in_data[1].asnumpy())
        self.assign(out_data[1], req[1], aux[0] + is_train)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * in_data[1])
        self.assign(in_grad[1], req[1], (out_grad[0] * in_data[0]).sum(axis=0))


@mx.operator.register("counting")
class CountingProp(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["data", "gain"]

    def list_outputs(self):
        return ["scaled", "calls"]

    def list_auxiliary_states(self):
        return ["count"]

    def infer_shape(self, in_shape):
        return [in_shape[0], in_shape[0][1:]], [in_shape[0], [1]], [[1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Counting()


def case_custom_operator_with_a_weight_and_a_state():
    graph = mx.sym.Custom(mx.sym.var("x"), op_type="counting", name="c")
    bound = graph.simple_bind(mx.cpu(), x=(2, 3))
    for _ in range(2):
        scaled, calls = bound.forward(True, x=grid(2, 3), c_gain=grid(3))
        bound.backward([grid(2, 3), nd.zeros(1)])
    names = graph.list_arguments() + graph.list_auxiliary_states() + graph.list_outputs()
    return dict(values(scaled=scaled, calls=calls, **bound.grad_dict), names=names)


def case_control_flow():
    x = variable(3, 2)
    with autograd.record():
        totals, [last] = nd.contrib.foreach(lambda row, s: (s[0] * row, [s[0] + row]), x, [x[0]])
    totals.backward()
    steps, [count] = nd.contrib.while_loop(
        lambda k: k < 2, lambda k: ([k], [k + 1]), [nd.zeros(1)], 2
    )
    return values(totals=totals, last=last, x=x.grad, steps=steps[0], count=count)


def case_distributions():
    mx.random.seed(0)
    size, pair = (40000,), nd.array([1, 4])
    draws = [
        nd.random.exponential(2, size),
        nd.random.gamma(4, 0.5, size),
        nd.random.poisson(4, size),
        nd.random.negative_binomial(2, 0.5, size),
        nd.random.generalized_negative_binomial(2, 0.5, size),
        nd.random.randn(*size, loc=1, scale=2),
        nd.random.randint(0, 7, size),
        nd.random.normal(pair, pair, size)[1],
        nd.random.multinomial(nd.array([[0, 1, 0], [0.5, 0, 0.5]]), size)[1],
    ]
    drawn, chance = nd.random.multinomial(nd.array([[0, 1, 0], [0, 0, 1]]), get_prob=True)
    moments = [np.round([x.asnumpy().mean(), x.asnumpy().std()]) for x in draws]
    return dict(values(drawn=drawn, chance=chance), moments=moments)


def case_a_symbol_as_an_operator():
    x, out = variable(3), nd.zeros(3)
    operator = nd.CachedOp(mx.sym.tanh(mx.sym.var("x")))
    operator(x, out=out)
    with autograd.record():
        y = operator(x)
    y.backward()
    return values(out=out, x=x.grad, close=nd.contrib.allclose(y, out).reshape(1))
