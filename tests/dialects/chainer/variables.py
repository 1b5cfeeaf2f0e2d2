"""Where gradients go, and which arrays are shared."""

import chainer
import chainer.functions as F
import numpy as np
from chainer.computational_graph import build_computational_graph


def variable(*values):
    return chainer.Variable(np.float32(values))


def case_a_gradient_that_is_held_does_not_grow():
    x = variable(1, 2)
    loss = F.sum(x * x)
    loss.backward()
    held = x.grad
    loss.backward()
    return {"held": held, "now": x.grad, "loss_has_none": loss.grad is None}


def case_views_have_gradients_of_their_own():
    x = variable(1, 2, 3, 4)
    view, spread = x.reshape(2, 2), F.broadcast_to(x, (3, 4))
    loss = F.sum(view * view) + F.sum(spread * 5) + F.sum(x)
    (slope,) = chainer.grad([loss], [view])
    loss.backward(retain_grad=True)
    loss.backward(retain_grad=True)
    return {"slope": slope.array, "spread": spread.grad, "x": x.grad}


def case_writes_through_views():
    x = variable(1, 2, 3, 4)
    hidden = x * 2
    view = hidden[1:3]
    hidden.array[1] = 10
    view.array[1] = -1
    F.sum(view * view).backward()
    return {"hidden": hidden.array, "x": x.grad}


def case_a_new_array_keeps_the_history():
    x = variable(0.3, 1.6)
    hidden = x * 3
    hidden.array = np.round(hidden.array)
    loss = F.sum(hidden * hidden)
    x.array = np.float32([7, 8])
    loss.backward()
    return {"loss": loss.array, "x": x.grad}


def case_results_without_a_history_collect_gradients():
    x = variable(1, 2)
    with chainer.no_backprop_mode():
        frozen = x * 3
    cut, alone = F.tanh(x), F.sin(x)
    before = F.sum(alone * 4)
    cut.unchain_backward()
    alone.unchain()
    (before + F.sum(frozen * cut * alone)).backward()
    return {"frozen": frozen.grad, "cut": cut.grad, "alone": alone.grad}


def case_options_of_grad():
    x, unused = variable(1, 2), variable(3)
    y = x**3
    slope, none = chainer.grad([y], [x, unused], [variable(1, -1)], [variable(5, 5), None], True)
    chainer.backward([y, x * 2], [variable(1, 1), variable(0, 1)])
    return {"slope": slope.array, "none": none is None, "x": x.grad}


class Doubling(chainer.Function):
    """It differentiates a graph of its own, and keeps only its output."""

    def forward(self, inputs):
        self.retain_inputs(())
        self.retain_outputs((0,))
        return inputs[0] * 2, np.int32([len(inputs)])

    def backward(self, inputs, grad_outputs):
        self.saw = [x is None for x in (*inputs, *grad_outputs)]
        with chainer.force_backprop_mode():
            inner = chainer.Variable(self.output_data[0])
            F.sum(inner * inner).backward()
        return inner.grad * grad_outputs[0], None


def case_a_function_with_a_graph_inside():
    x, function = variable(1, 2), Doubling()
    y, count = function(x, np.int32([1]))
    F.sum(y).backward()
    return {"x": x.grad, "count": count.array, "saw": function.saw, "made": y.creator is function}


class Scaled(chainer.FunctionNode):
    """Its second input and output are None, and it reads a retained input from the record."""

    def forward(self, inputs):
        self.retain_inputs((0,))
        self.retain_outputs((0, 1))
        return inputs[0] * 2, None

    def backward(self, indexes, grad_outputs):
        return (grad_outputs[0] * self.inputs[0].data * self.output_data[0],)


def case_none_among_inputs_and_outputs():
    x = variable(1, 2)
    y, _ = Scaled().apply((x * 3, None))
    return {"slope": chainer.grad([F.sum(y)], [x], [np.array(2, "f")])[0].array}


def case_a_function_on_arrays_has_no_second_derivative():
    x = variable(1, 2)
    y, _ = Doubling()(x, np.int32([1]))
    (slope,) = chainer.grad([y], [x], enable_double_backprop=True)
    try:
        F.sum(slope * x).backward()
    except RuntimeError:
        return {"slope": slope.array}
    return {}


def case_the_record_and_its_text():
    x = chainer.Variable(np.float32([[1, 2], [3, 4]]), name="x")
    y = F.sum(F.tanh(x) * x)
    graph = build_computational_graph([y])
    return {
        "sizes": [len(graph.nodes), len(graph.edges), y.rank, graph.dump().count("->")],
        "kind": isinstance(y.creator, chainer.FunctionNode),
        "one": isinstance(F.forget(lambda x: (x * 2,), x), chainer.Variable),
        "text": [repr(x), str(x), y.creator.label, y.creator.inputs[0].creator.label, x.label],
    }


def case_integers():
    x = chainer.Variable(np.int32([3, 4]))
    return {"scaled": (x * 2.5).array, "sum": (1 + x - x).array, "gradient": x.requires_grad}
