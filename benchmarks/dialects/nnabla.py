"""Training steps in nnabla's API, on batches with the shape of MNIST's."""

import functools

import nnabla as nn
import nnabla.functions as F
import nnabla.parametric_functions as PF
import nnabla.solvers as S
import numpy as np

BATCH = 128


def mlp(h):
    for k in range(2):
        h = F.relu(PF.affine(h, 256, name=f"hidden{k}"))
    return PF.affine(h, 10, name="classes")


def convnet(h):
    for k in range(2):
        h = F.relu(F.max_pooling(PF.convolution(h, 16, (5, 5), name=f"conv{k}"), (2, 2)))
    return PF.affine(F.relu(PF.affine(h, 50, name="hidden")), 10, name="classes")


def training(network):
    rng = np.random.RandomState(0)
    pictures = rng.rand(8, BATCH, 1, 28, 28).astype(np.float32)
    labels = rng.randint(10, size=(8, BATCH, 1)).astype(np.int32)
    x, t = nn.Variable(pictures.shape[1:]), nn.Variable(labels.shape[1:])
    nn.clear_parameters()
    loss = F.mean(F.softmax_cross_entropy(network(x), t))
    solver = S.Adam()
    solver.set_parameters(nn.get_parameters())

    def step():
        k = rng.randint(len(labels))
        x.d, t.d = pictures[k], labels[k]
        solver.zero_grad()
        loss.forward(clear_no_need_grad=True)
        loss.backward(clear_buffer=True)
        solver.update()
        return float(loss.d)

    return step


WORKLOADS = {f.__name__: functools.partial(training, f) for f in (mlp, convnet)}
