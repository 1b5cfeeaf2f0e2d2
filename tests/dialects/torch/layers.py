"""Layers, losses, optimizers and loading."""

import numpy as np
import torch
from torch import nn, optim
from torch.autograd import Variable
from torch.nn import functional as F
from torch.nn.utils import rnn
from torch.utils import data


def noise(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).randn(*shape).astype("float32"))


def values(x):
    """With one dimension at least, since only later releases can have none."""
    x = x.data if isinstance(x, Variable) else x
    return np.array(x.numpy(), ndmin=1)


def seeded(module):
    for k, (_, parameter) in enumerate(sorted(module.named_parameters())):
        parameter.data.copy_(0.4 * noise(k, *parameter.size()))
    return module


def flat(items):
    if isinstance(items, (list, tuple)):
        return torch.cat([flat(x) for x in items])
    return items.contiguous().view(-1)


def swept(table, *shape):
    """Each layer's output, and then the gradients of its input and its parameters."""
    found = {}
    for name, layer in table.items():
        x = Variable(noise(50, *shape), requires_grad=True)
        named = sorted(seeded(layer).named_parameters()) if isinstance(layer, nn.Module) else []
        y = layer(x)
        (flat(y) * Variable(noise(51, flat(y).numel()))).sum().backward()
        found[name] = values(flat(y) if isinstance(y, tuple) else y)
        found[name + " slopes"] = values(flat([x.grad] + [p.grad for _, p in named]))
    return found


def case_images():
    table = {
        "conv": nn.Conv2d(2, 2, (2, 3), 2, 1, groups=2),
        "transposed": nn.ConvTranspose2d(2, 1, 2, 2, 1, 1),
        "sized": lambda x: seeded(nn.ConvTranspose2d(2, 1, 2, 2))(x, output_size=(9, 8)),
        "instance": nn.InstanceNorm2d(2, affine=True),
        "prelu": nn.PReLU(2),
        "pools": nn.Sequential(nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 2, 1), nn.AdaptiveAvgPool2d(1)),
        "unpool": lambda x: nn.MaxUnpool2d(2)(*nn.MaxPool2d(2, return_indices=True)(x)),
        "pads": nn.Sequential(nn.ReflectionPad2d((1, 0, 0, 0)), nn.ReplicationPad2d((0, 1, 0, 0))),
        "constants": lambda x: nn.ConstantPad2d(1, 3.0)(nn.ZeroPad2d((0, -2, -1, -1))(x)),
        "nearest": lambda x: nn.Upsample(scale_factor=2)(x[:, :1, :2]),
        "bilinear": nn.UpsamplingBilinear2d(size=(3, 5)),
        "shuffle": lambda x: nn.PixelShuffle(2)(x.view(1, 8, 2, 2)),
        "softmax": nn.Softmax2d(),
        "weight norm": nn.utils.weight_norm(nn.Conv2d(2, 2, 3)),
    }
    return swept(table, 1, 2, 4, 4)


def case_vectors():
    kinds = "ReLU6 ELU SELU Hardtanh Softshrink Softsign LogSigmoid Tanhshrink Softmin GLU"
    table = {name: getattr(nn, name)() for name in kinds.split()}
    table.update(
        threshold=nn.Threshold(0.2, -1),
        batch=nn.BatchNorm1d(4),
        cosine=lambda x: nn.CosineSimilarity()(x, x.exp()) + F.normalize(x).sum(1),
        bilinear=lambda x: seeded(nn.Bilinear(4, 4, 2))(x, x.sin()),
        conv=lambda x: seeded(nn.Conv1d(3, 2, 2, dilation=2))(x.unsqueeze(0)),
    )
    return swept(table, 3, 4)


def case_losses():
    labels, other = Variable(torch.LongTensor([3, 0, 1])), Variable(noise(52, 3, 4))
    bits, signs = (other > 0).float(), other.sign()
    listed = Variable(torch.LongTensor([[2, 0, -1, 1], [3, -1, 0, 0], [0, 1, 2, -1]]))
    weight = torch.Tensor([1, 2, 3, 4])
    table = {
        "ignored": lambda x: nn.NLLLoss(weight, True, 0)(x, labels),
        "each": lambda x: F.cross_entropy(x, labels, reduce=False),
        "l1": lambda x: nn.L1Loss(False)(x, other) + nn.SmoothL1Loss()(x, other),
        "kl": lambda x: nn.KLDivLoss()(x, F.softmax(other)),
        "weighted": lambda x: nn.BCELoss(weight, False)(x.sigmoid(), bits),
        "saturated": lambda x: F.binary_cross_entropy(1 - bits, bits) + x.sum(),
        "logits": lambda x: nn.BCEWithLogitsLoss()(x, bits),
        "soft": lambda x: nn.SoftMarginLoss()(x, signs) + nn.MultiLabelSoftMarginLoss()(x, bits),
        "hinge": lambda x: nn.HingeEmbeddingLoss(0.5)(x, signs),
        "margin": lambda x: nn.MultiMarginLoss(2)(x, labels),
        "listed": lambda x: nn.MultiLabelMarginLoss()(x, listed),
        "ranking": lambda x: nn.MarginRankingLoss(0.3)(x[0], x[1], signs[0]),
        "cosine": lambda x: nn.CosineEmbeddingLoss()(x, other, signs[:, 0]),
        "triplet": lambda x: nn.TripletMarginLoss()(x, other, -other),
        "poisson": lambda x: nn.PoissonNLLLoss()(x, bits),
    }
    return swept(table, 3, 4)


def case_sequences():
    def packed(x):
        layer = seeded(nn.GRU(2, 2, 2, bidirectional=True))
        output, state = layer(rnn.pack_padded_sequence(x, [3, 1]))
        return rnn.pad_packed_sequence(output, batch_first=True)[0], state

    def cells(x):
        h, c = seeded(nn.LSTMCell(2, 2))(x[0], (x[1], x[2]))
        return seeded(nn.GRUCell(2, 2))(h, seeded(nn.RNNCell(2, 2, False, "relu"))(c, h))

    table = {
        "rnn": nn.RNN(2, 3, nonlinearity="relu", batch_first=True, bias=False),
        "lstm": nn.LSTM(2, 2, bidirectional=True),
        "packed": packed,
        "cells": cells,
    }
    return swept(table, 3, 2, 2)


def case_embeddings():
    words = Variable(torch.LongTensor([[1, 0, 1], [3, 2, 0]]))
    table, bag = seeded(nn.Embedding(4, 2, padding_idx=0)), seeded(nn.EmbeddingBag(4, 2))
    y = table(words).sum(1) * bag(words)
    y.sum().backward()
    return {"y": values(y), "table": values(table.weight.grad), "bag": values(bag.weight.grad)}


class Signs(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    def step(self, closure):
        closure()
        for group in self.param_groups:
            for p in group["params"]:
                total = self.state[p].setdefault("total", p.data.new(p.size()).zero_())
                p.data.add_(-group["lr"], total.add_(p.grad.data).sign())


def case_optimizers():
    table = {
        "adamax": lambda p: optim.Adamax(p, 0.1, weight_decay=0.1),
        "adadelta": lambda p: optim.Adadelta(p, rho=0.5),
        "adagrad": lambda p: optim.Adagrad(p, 0.1, 0.2),
        "centred": lambda p: optim.RMSprop(p, momentum=0.5, centered=True),
        "damped": lambda p: optim.SGD([{"params": p, "lr": 0.1}], momentum=0.5, dampening=0.3),
        "asgd": lambda p: optim.ASGD(p, 0.1, 0.5, t0=1, weight_decay=0.1),
        "rprop": lambda p: optim.Rprop(p, 0.3),
        "lbfgs": lambda p: optim.LBFGS(p, 0.5, max_iter=3, history_size=2),
        "own": Signs,
    }
    found = {}
    for name, make in table.items():
        w = Variable(noise(53, 4).double(), requires_grad=True)
        optimizer = make([w])

        def closure(w=w):
            if w.grad is not None:
                w.grad.data.zero_()
            loss = (w.cumsum(0) - 1).cosh().log().sum() + w.dot(w)
            loss.backward()
            return loss

        for step in range(4):
            if step == 2:
                saved, optimizer = optimizer.state_dict(), make([w])
                optimizer.load_state_dict(saved)
            optimizer.step(closure)
        found[name] = values(w)
    return found


def case_schedules():
    kinds, found = optim.lr_scheduler, {}
    table = {
        "step": lambda x: kinds.StepLR(x, 2),
        "milestones": lambda x: kinds.MultiStepLR(x, [1, 3], 0.5),
        "exponential": lambda x: kinds.ExponentialLR(x, 0.9),
        "cosine": lambda x: kinds.CosineAnnealingLR(x, 4, 0.1),
        "lambda": lambda x: kinds.LambdaLR(x, lambda epoch: 1 / (epoch + 2)),
        "plateau": lambda x: kinds.ReduceLROnPlateau(x, patience=1, cooldown=1),
    }
    for name, make in table.items():
        optimizer = optim.SGD([Variable(torch.ones(1), requires_grad=True)], 1.0)
        schedule, found[name] = make(optimizer), []
        for _ in range(6):
            schedule.step(*[1.0] * (name == "plateau"))
            found[name].append(optimizer.param_groups[0]["lr"])
    return found


def case_loading():
    samples = [{"x": np.full(2, k, "int32"), "y": (k, k / 2, "a")} for k in range(5)]
    batches = iter(data.DataLoader(samples, 2, drop_last=True))
    batch = batches.next()
    whole, half, words = batch["y"]
    found = {"x": values(batch["x"]), "whole": values(whole), "half": values(half)}
    return dict(found, words=list(words), count=len(batches))
