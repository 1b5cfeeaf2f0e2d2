"""What runs when, what shares storage, and where gradients go."""

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import numpy as np
from nnabla.function import PythonFunction


def leaf(*values, need_grad=True):
    x = nn.Variable.from_numpy_array(np.float32(values), need_grad=need_grad)
    x.grad.zero()
    return x


def case_intermediates_keep_the_last_forward():
    x = leaf(0.5, -1)
    h = F.exp(x)
    y, found = F.sum(h * x), {}
    for step in range(3):
        y.forward()
        y.backward()
        x.d += 1
        found[f"{step}"] = [h.d.copy(), h.g.copy(), x.g.copy()]
    return found


case_intermediates_keep_the_last_forward.compiled = True


def case_held_arrays_follow():
    x = leaf(1, 2)
    y = x * x
    y.forward()
    inputs, outputs, slopes = x.d, y.d, x.g
    inputs[0] = 5
    y.forward()
    y.backward()
    return {"outputs": outputs.copy(), "slopes": slopes.copy()}


def case_a_loss_that_is_read_before_backward():
    x, found = leaf(1, 2), []
    y = F.sum(F.sin(x))
    for seed in (1, 1, 3, None, 3):
        x.d += 1
        y.forward()
        found.append(y.d.copy())
        if seed:
            y.backward(seed)
    return {"losses": found, "slopes": x.g}


def case_backward_from_any_result():
    x = leaf(0.5, 2)
    h = F.tanh(x)
    first, second = h * h, F.exp(h)
    nn.forward_all([first, second])
    found = {}
    for name, y in [("first", first), ("inner", h), ("second", second)]:
        y.backward()
        found[name] = x.g.copy()
    both = F.sink(first, second, one_input_grad=False)
    both.forward()
    first.g, second.g = 2, -1
    both.backward()
    return dict(found, both=x.g)


def case_gradients_of_an_input_without_one():
    x = leaf(0.5, 2, need_grad=False)
    h = (x * 3).apply(need_grad=True)
    y = F.sum(h * h)
    y.forward()
    y.backward()
    return {"h": h.g, "x": x.g, "flags": [x.need_grad, h.need_grad, y.need_grad]}


def case_unlinked_within_one_graph():
    x = leaf(1, 2)
    h = x * x
    y = h * h.get_unlinked_variable(need_grad=False)
    y.forward()
    y.backward()
    return {"y": y.d, "slopes": x.g}


def case_state_moves_once_for_each_forward():
    nn.clear_parameters()
    x = leaf([1, 2], [3, 7])
    y = F.sum(F.exp(PF.batch_normalization(x)) * x)
    for _ in range(2):
        y.forward()
    y.backward()
    y.backward()
    with nn.auto_forward():
        F.sum(PF.batch_normalization(x * 2)).backward()
    found = nn.get_parameters(grad_only=False)
    return {"mean": found["bn/mean"].d, "var": found["bn/var"].d}


def case_dynamic_graphs():
    x, found = leaf(0.5, -1), {}
    with nn.auto_forward():
        shown = x.d
        y = F.sum(F.tanh(x) * x)
        (slope,) = nn.grad([y], [x])
        found["slope"] = slope.d.copy()
        h = slope * 2
        h.d[0] = 7
        loss = F.sum(h * h)
    loss.backward()
    found.update(loss=loss.d.copy(), second=x.g.copy())
    shown[:] = 2, 1
    loss.forward()
    return dict(found, again=loss.d)


def case_grad_of_parameters_and_results():
    nn.clear_parameters()
    nn.seed(1)
    x = leaf([1, 2], [0, -1])
    h = F.exp(PF.affine(x, 2))
    y = F.log(F.sum(h, axis=1))
    slopes = nn.grad([y], [h, *nn.get_parameters().values()], [np.float32([1, 3])])
    nn.forward_all(slopes)
    return {str(k): slope.d for k, slope in enumerate(slopes)}


def case_rewiring_and_visiting():
    x, other = leaf(1, 2), leaf(3, 4)
    h = F.relu(x)
    y, names = F.sum(h * 2, axis=0), []
    y.forward()
    h.rewire_on(F.exp(other))
    y.forward()
    y.backward()
    y.visit(lambda f: names.append(f"{f.name} {f.rank} {sorted(f.info.args)}"))
    return {"y": y.d, "x": x.g, "other": other.g, "names": names[:1], "count": len(names)}


def case_assigning_to_a_part():
    x, part = leaf([1, 2], [3, 4]), leaf(5, 6)
    y = x * 1
    y[0] = part * 2
    z = F.sum(y * y)
    z.forward()
    array = nn.NdArray.from_numpy_array(np.float32([[1, 2], [3, 4]]))
    array[:, 1] = 0
    return {"z": z.d, "array": array.data, "row": array[1].data}


def case_dtypes_and_flags():
    x = nn.Variable((2,))
    x.d = np.uint8([1, 2])
    found = {"kept": x.d.copy(), "reshaped": x.reshape((2, 1)).d.copy()}
    x.d = 3
    found["filled"] = x.d.copy()
    found["cast"] = x.data.cast(np.float64).copy()
    x.grad.zero()
    twin = x.get_unlinked_variable()
    return dict(found, flags=[x.grad.zeroing, x == twin, len({x, twin}) == 1, x == x + 0])


class Swap(PythonFunction):
    """It counts its passes, and works through NumPy."""

    name, passes = "Swap", 0

    def min_outputs(self):
        return 2

    def setup_impl(self, inputs, outputs):
        for y, x in zip(outputs, inputs[::-1]):
            y.reset_shape(x.shape, True)

    def forward_impl(self, inputs, outputs):
        self.passes += 1
        outputs[0].d, outputs[1].d = inputs[1].d, inputs[0].d * self.passes

    def backward_impl(self, inputs, outputs, propagate_down, accum):
        for x, y, wanted, adds in zip(inputs, outputs[::-1], propagate_down, accum):
            if wanted:
                x.g = y.g + (x.g if adds else 0)

    def grad_depends_input_data(self, i, j):
        return False

    def grad_depends_output_data(self, i, o):
        return False


def case_a_python_function_runs_once_for_each_forward():
    x, other, swap = leaf(1, 2), leaf(3), Swap(nn.get_current_context())
    first, second = swap(x * x, other)
    y = F.sum(first * first) + F.sum(second * x)
    for _ in range(2):
        y.forward()
        y.backward()
    return {"y": y.d, "x": x.g, "other": other.g, "passes": swap.passes}


def case_clearing_links_cuts_every_result_behind():
    x = leaf(1, 2)
    state = x * x
    loss = F.sum(state * state)
    loss.forward()
    loss.clear_all_graph_links()
    x.d += 1
    later = F.sum(state * x)
    later.forward()
    later.backward()
    return {"later": later.d, "x": x.g, "is cut": state.parent is None}


def case_a_product_with_an_array_runs_at_once():
    matrix = nn.NdArray(3, 2)
    matrix.data = np.arange(6, dtype="f").reshape(3, 2)
    return {"right": (matrix @ leaf(1, 2)).data, "left": (leaf(1, 2, 3) @ matrix).data}
