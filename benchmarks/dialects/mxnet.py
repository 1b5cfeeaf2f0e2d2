"""Gluon training steps at the sizes of MXNet's own examples, imperative and hybridized."""

import functools

import numpy as np
from mxnet import autograd, gluon, init, nd
from mxnet.gluon import nn, rnn


def mlp():
    """For MNIST."""
    net = nn.HybridSequential()
    net.add(nn.Dense(128, "relu"), nn.Dense(64, "relu"), nn.Dense(10))
    x, labels = np.random.rand(100, 784), np.random.randint(10, size=100)
    return net, x, labels, "sgd", {"learning_rate": 0.01, "momentum": 0.9}


def convnet():
    """LeNet, for MNIST."""
    net = nn.HybridSequential()
    for channels in 20, 50:
        net.add(nn.Conv2D(channels, 5, activation="relu"), nn.MaxPool2D())
    net.add(nn.Dense(500, "relu"), nn.Dense(10))
    x, labels = np.random.rand(64, 1, 28, 28), np.random.randint(10, size=64)
    return net, x, labels, "adam", {"learning_rate": 1e-4}


def lstm():
    """The small language model for the Penn Treebank: 35 steps of 20 sentences."""
    net = nn.HybridSequential()
    net.add(nn.Embedding(10000, 200), rnn.LSTM(200, 2, input_size=200))
    net.add(nn.Dense(10000, flatten=False))
    words = np.random.randint(10000, size=(36, 20))
    return net, words[:-1], words[1:], "sgd", {"learning_rate": 0.1}


def make_step(model, is_hybrid):
    np.random.seed(0)
    net, x, labels, optimizer, options = model()
    x, labels, entropy = nd.array(x), nd.array(labels), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(init.Xavier())
    for block in net, entropy:
        block.hybridize(is_hybrid, static_alloc=True, static_shape=True)
    params = list(net.collect_params().values())
    trainer = gluon.Trainer(params, optimizer, options)

    def step():
        with autograd.record():
            loss = entropy(net(x), labels)
        loss.backward()
        trainer.step(len(loss))
        for param in params:  # the original would go on with the update in the background
            param.data().wait_to_read()
        return float(loss.asnumpy().mean())

    return step


WORKLOADS = {
    model.__name__ + suffix: functools.partial(make_step, model, is_hybrid)
    for model in (mlp, convnet, lstm)
    for suffix, is_hybrid in (("", False), (" hybridized", True))
}
