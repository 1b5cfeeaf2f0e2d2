"""Layers, solvers, data and files. Weights come from a seed, which must give the original's."""

import nnabla as nn
import nnabla.functions as F
import nnabla.initializer as I
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np
from nnabla.experimental.mixed_precision_training import DynamicLossScalingUpdater
from nnabla.experimental.parametric_function_class.affine import Linear
from nnabla.experimental.parametric_function_class.batch_normalization import BatchNorm2d
from nnabla.experimental.parametric_function_class.convolution import Conv2d
from nnabla.experimental.parametric_function_class.deconvolution import Deconv2d
from nnabla.experimental.parametric_function_class.module import Module
from nnabla.monitor import Monitor, MonitorImageTile, MonitorSeries
from nnabla.utils import learning_rate_scheduler as schedules
from nnabla.utils.data_iterator import data_iterator, data_iterator_simple
from nnabla.utils.data_source import DataSource
from nnabla.utils.image_utils import imread, imresize, imsave
from nnabla.utils.nnp_graph import NnpLoader
from nnabla.utils.save import save


def noise(*shape):
    return nn.Variable.from_numpy_array(I.NormalInitializer()(shape))


def afresh():
    nn.clear_parameters()
    nn.seed(5)


def summary():
    found = nn.get_parameters(grad_only=False)
    names = [f"{name} {x.shape} {x.need_grad}" for name, x in found.items()]
    return {"names": names, "values": np.concatenate([x.d.ravel() for x in found.values()])}


def trained(*outputs, solver=None):
    """The losses of two steps, and every parameter after them."""
    loss = sum(F.mean(F.squared_error(y, noise(*y.shape))) for y in outputs)
    solver, losses = solver or S.Sgd(0.2), []
    solver.set_parameters(nn.get_parameters())
    for _ in range(2):
        solver.zero_grad()
        loss.forward()
        losses.append(loss.d.copy())
        loss.backward()
        solver.update()
    return dict(summary(), losses=losses)


def case_convolutional_layers():
    afresh()
    h = PF.convolution(noise(2, 2, 4, 4), 4, (2, 2), apply_w=PF.spectral_norm, name="a")
    h = PF.prelu(PF.batch_normalization(h, no_scale=True), shared=False)
    h = PF.group_normalization(PF.depthwise_deconvolution(h, (2, 1)), 2)
    h = PF.deconvolution(h, 2, (2, 2), apply_w=lambda w: PF.weight_normalization(w, 1))
    h = PF.convolution(h, 2, (2, 1), apply_w=F.weight_standardization, name="b")
    return trained(PF.affine(h, 2, w_init=I.OrthogonalInitializer(2)))


def case_statistics():
    afresh()
    h = PF.affine(noise(4, 2, 3), 3, base_axis=2)
    return trained(
        *PF.batch_normalization(h, axes=[2], output_stat=True, name="last"),
        *PF.layer_normalization(h, (0, 1), output_stat=True),
        *PF.group_normalization(h, 1, output_stat=True),
        PF.fused_batch_normalization(h, h * h, name="fused"),
    )


def case_running_mean():
    afresh()
    found = trained(PF.mean_subtraction(PF.affine(noise(4, 2), 3)))
    return dict(found, values=found["values"].astype(np.float32))


def case_recurrent_layers():
    afresh()
    x, cell = noise(3, 2, 2), PF.LSTMCell(2, 3, name="cell")
    return trained(
        *PF.lstm(x, noise(2, 2, 2, 2), noise(2, 2, 2, 2), bidirectional=True),
        *PF.gru(x, noise(2, 1, 2, 3), b_init=I.UniformInitializer()),
        *PF.rnn(x, noise(1, 1, 2, 2), nonlinearity="relu"),
        cell(x[0]) + cell(x[1]),
    )


def case_attention():
    afresh()
    hidden = nn.Variable.from_numpy_array(np.array([[0, 0, 1], [0, 0, 0]]))
    masks = {"additive_mask": noise(2, 3), "key_padding_mask": hidden}
    sequences = noise(2, 2, 4), noise(3, 2, 3), noise(3, 2, 2)
    return trained(*PF.multi_head_attention(*sequences, 2, add_attn_bias=True, **masks))


def case_solvers():
    names = "Sgd SgdW Momentum Nesterov Lars Adagrad Adadelta RMSprop RMSpropGraves Adam AdamW"
    names += " AdaBound AMSGRAD AMSBound Adamax Lion"
    found = {}
    for name in names.split():
        afresh()
        w, solver = noise(4).apply(need_grad=True), getattr(S, name)(0.05)
        solver.set_parameters({"w": w})
        for step in range(4):
            w.g = noise(4).d
            solver.set_learning_rate(0.05 / (1 + step))
            if step % 2:
                solver.weight_decay(0.3)
            solver.update()
        state = solver.get_states()["w"]
        found[name] = [w.d] + [state.pstate[key].d for key in sorted(state.pstate)]
        found[name + " names"] = [solver.name, str(state.t), *sorted(state.pstate)]
    return found


def case_training_resumes_from_files():
    afresh()
    y, solver = PF.affine(noise(3, 2), 2), S.Adam(0.1)
    trained(y, solver=solver)
    solver.save_states("states.h5")
    nn.save_parameters("weights.protobuf")
    trained(y, solver=solver)
    solver.load_states("states.h5")
    nn.load_parameters("weights.protobuf")
    solver.update()
    return dict(summary(), t=int(solver.get_states()["affine/b"].t))


def case_a_saved_network_takes_another_batch():
    afresh()
    x = nn.Variable((2, 1, 4, 4))
    h = PF.batch_normalization(PF.convolution(x, 2, (3, 3), pad=(1, 1)), batch_stat=False)
    h = F.reshape(F.max_pooling(F.leaky_relu(h), (2, 2)), (2, 2, 4))
    y = F.softmax(PF.affine(F.concatenate(F.sum(h, axis=1), h[:, 0] * 0), 3))
    network = {"name": "net", "batch_size": 2, "outputs": {"y": y}, "names": {"x": x}}
    runner = {"name": "run", "network": "net", "data": ["x"], "output": ["y"]}
    save("model.nnp", {"networks": [network], "executors": [runner]})
    afresh()
    loaded = NnpLoader("model.nnp").get_network("net", batch_size=1)
    loaded.inputs["x"].d = noise(1, 1, 4, 4).d
    loaded.outputs["y"].forward()
    return {"y": loaded.outputs["y"].d, "names": sorted(nn.get_parameters(grad_only=False))}


class Dense(nn.Module):
    def __init__(self, width):
        self.width = width

    def call(self, x):
        return PF.batch_normalization(PF.affine(x, self.width), batch_stat=self.training)


def case_modules():
    afresh()
    model, x = nn.Sequential(Dense(3), ("head", Dense(2))), noise(4, 2)
    model(x).forward()
    model.save_parameters("module.h5")
    twin = nn.Sequential(Dense(3), ("head", Dense(2)))
    twin.load_parameters("module.h5")
    twin.training = False
    y = twin(x)
    y.forward()
    return {"y": y.d, "names": list(twin.get_parameters()), "global": len(nn.get_parameters())}


class Counting(DataSource):
    def __init__(self):
        super().__init__(shuffle=True)
        self._size, self._variables = 5, ("k",)
        self.reset()

    def reset(self):
        self._indexes = self._rng.permutation(5)
        super().reset()

    def _get_data(self, position):
        return (self._indexes[position : position + 1],)


def case_layers_as_objects_with_a_scaled_loss():
    afresh()
    net, net.body = Module(), Module()
    net.body.first, net.body.norm = Conv2d(1, 2, (2, 2), with_bias=False), BatchNorm2d(2)
    net.body.second, net.head = Deconv2d(2, 2, (2, 1)), Linear(12, 2)
    net.twin, x, solver = net.head, nn.Variable((3, 1, 3, 3)), S.Sgd(0.1)
    loss = F.mean(net.head(net.body.second(net.body.norm(net.body.first(x)))) ** 2)
    solver.set_parameters(net.get_parameters())

    def feed():
        x.d = noise(*x.shape).d

    updater, scales = DynamicLossScalingUpdater(solver, loss, feed, N=1, accum_grad=2), []
    for _ in range(6):
        updater.update()
        scales.append(updater.scale)
    net.save_parameters("net.h5")
    net.head.W.d = 0
    net.load_parameters("net.h5")
    found = net.get_parameters(grad_only=False)
    return dict({name: x.d for name, x in found.items()}, names=list(found), scales=scales)


def case_the_order_of_examples():
    def simple(**options):
        return data_iterator_simple(lambda k: (np.array(k),), 5, 2, shuffle=True, **options)

    epochs = []
    iterators = {
        "simple": simple(epoch_end_callbacks=[epochs.append]),
        "seeded": simple(rng=np.random.RandomState(1), with_memory_cache=True),
        "cached": data_iterator(Counting(), 2),
        "uncached": data_iterator(Counting(), 2, with_memory_cache=False),
        "part": simple(use_thread=False).slice(None, num_of_slices=2, slice_pos=1),
    }
    found = {name: [x.next()[0] for _ in range(9)] for name, x in iterators.items()}
    return dict(found, epochs=epochs, once=[x[0] for x in simple(stop_exhausted=True)])


def case_schedules():
    cosine = schedules.CosineScheduler(0.1, 8)
    each = [
        schedules.PolynomialScheduler(0.1, 8, 2),
        schedules.ExponentialScheduler(0.1, 0.5, 3),
        schedules.StepScheduler(0.1, 0.5, [2, 5]),
        schedules.LinearWarmupScheduler(cosine, 3),
    ]
    return {"rates": [[x.get_learning_rate(step) for step in range(8)] for x in each]}


def case_pictures_and_monitors():
    afresh()
    monitor, pictures = Monitor("log"), noise(3, 2, 3, 4)
    MonitorImageTile("A batch", monitor, verbose=False).add(0, pictures)
    series = MonitorSeries("A loss", monitor, interval=3, verbose=False)
    for step in range(0, 9, 2):
        series.add(step, step / 7)
    tile = imread("log/A-batch/000000.png", channel_first=True)
    imsave("grey.png", tile[:1] / 255, channel_first=True)
    with open("log/A-loss.series.txt") as file:
        lines = file.read()
    return {
        "tile": tile,
        "lines": lines,
        "grey": imread("grey.png", size=(3, 2), num_channels=3),
        "floats": imresize(pictures.d[0], (2, 5), "bicubic", channel_first=True),
    }


def case_gradients_that_are_turned_off():
    afresh()
    x = noise(2, 3).apply(need_grad=True)
    with nn.no_grad():
        built = PF.affine(x, 2)
        with nn.auto_forward():
            ran = PF.affine(x, 2)
    copied = F.tanh(PF.affine(x, 2)).no_grad()
    found = {"ran": ran.d, "flags": [ran.need_grad, ran.parent is None]}
    for name, y in (("built", built), ("copied", copied)):
        leaves = x, nn.get_parameters()["affine/W"]
        for leaf in leaves:
            leaf.grad.zero()
        y.forward()
        y.backward()
        found[name] = [y.d.ravel().tolist() + [g for leaf in leaves for g in leaf.g.flat]]
    return {name: np.float32(values) for name, values in found.items()}


def case_a_new_gradient_is_not_a_zeroed_one():
    afresh()
    new, zeroed, solver = *(noise(2).apply(need_grad=True) for _ in "ab"), S.Sgd(1)
    solver.set_parameters({"new": new, "zeroed": zeroed})
    zeroed.grad.zero()
    solver.weight_decay(0.5)
    solver.update()
    return {"new": new.d, "zeroed": zeroed.d}
