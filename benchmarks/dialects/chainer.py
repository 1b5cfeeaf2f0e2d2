"""Training steps in Chainer's API, at the sizes of its own examples."""

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np


def classification(network, optimizer, *shape):
    model = L.Classifier(network)
    optimizer.setup(model)
    x = np.random.rand(*shape).astype(np.float32)
    t = np.random.randint(0, 10, len(x)).astype(np.int32)

    def step():
        optimizer.update(model, x, t)
        return float(model.loss.array)

    return step


def mlp():
    network = chainer.Sequential(L.Linear(1000), F.relu, L.Linear(1000), F.relu, L.Linear(10))
    return classification(network, chainer.optimizers.Adam(), 100, 784)


def convnet():
    network = chainer.Sequential()
    for width in (32, 64, 128):
        network.append(L.Convolution2D(None, width, 3, pad=1, nobias=True))
        network.extend([L.BatchNormalization(width), F.relu, lambda x: F.max_pooling_2d(x, 2)])
    network.extend([L.Linear(256), F.relu, F.dropout, L.Linear(10)])
    return classification(network, chainer.optimizers.MomentumSGD(0.01), 64, 3, 32, 32)


def lstm_language_model(words=10000, units=650, batch=20, length=35):
    model = chainer.Sequential(L.EmbedID(words, units), F.dropout)
    for _ in range(2):
        model.extend([L.LSTM(units, units), F.dropout])
    model.append(L.Linear(units, words))
    optimizer = chainer.optimizers.SGD(1.0).setup(model)
    optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(5))
    text = np.random.randint(0, words, (length + 1, batch)).astype(np.int32)

    def step():
        loss = 0
        for k in range(length):
            loss += F.softmax_cross_entropy(model(text[k]), text[k + 1])
        model.cleargrads()
        loss.backward()
        loss.unchain_backward()
        optimizer.update()
        return float(loss.array)

    return step


WORKLOADS = {"mlp": mlp, "convnet": convnet, "lstm language model": lstm_language_model}
