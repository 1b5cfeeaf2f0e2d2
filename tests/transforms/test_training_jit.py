"""A jitted training step follows its modules and its optimizer as the plain step does."""

import copy
import math
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.replays import traces

import fusile as fs
from fusile import nn, optim
from fusile.nn.functional import cross_entropy

pytestmark = pytest.mark.usefixtures("backend")

X = np.sin(np.arange(15.0)).reshape(5, 3)
LABELS = np.array([0, 2, 1, -100, 2])


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))
        self.body[2].weight = self.body[0].weight
        self.register_buffer("centre", fs.zeros(3))
        self.temperature, self.offset = 2.0, None

    def forward(self, x):
        if self.training:
            self.centre = 0.9 * self.centre + 0.1 * x.mean(0)
        logits = self.body(x - self.centre) / self.temperature
        return logits if self.offset is None else logits + self.offset


class Training:
    def __init__(self, wrap, make_optimizer):
        fs.manual_seed(0)
        self.net = Net().double()
        self.optimizer = make_optimizer(self.net.parameters(), lr=0.1)
        self.saved = copy.deepcopy([self.net.state_dict(), self.optimizer.state_dict()])
        self.losses, self.step = [], wrap(self.step)

    def step(self, x, labels):
        self.optimizer.zero_grad()
        loss = cross_entropy(self.net(x), labels)
        decay = sum(fs.sum(p * p) for p in self.net.parameters())
        (loss + 0.1 * decay).backward()
        self.optimizer.step()
        return loss.detach()

    def run(self, steps):
        for _ in range(steps):
            self.losses.append(self.step(fs.asarray(X), fs.asarray(LABELS)).item())
            self.optimizer.param_groups[0]["lr"] *= 0.9

    def restore(self):
        self.net.load_state_dict(self.saved[0])
        self.optimizer.load_state_dict(self.saved[1])

    def grow(self):
        self.net.body.append(nn.Linear(3, 3, dtype=fs.float64))

    def grow_and_learn(self):
        self.grow()
        self.run(1)
        self.optimizer.add_param_group({"params": self.net.body[-1].parameters()})


CHANGES = {
    "eval": lambda t: t.net.eval(),
    "number": lambda t: setattr(t.net, "temperature", 0.5),
    "tensor for None": lambda t: setattr(t.net, "offset", fs.arange(3.0)),
    "buffer": lambda t: setattr(t.net, "centre", fs.ones(3, dtype=fs.float64)),
    "parameter": lambda t: setattr(t.net.body[0], "bias", nn.Parameter(np.ones(3))),
    "child": lambda t: t.net.body.__setitem__(1, nn.Sequential()),
    "freeze": lambda t: t.net.body[0].bias.requires_grad_(False),
    "option": lambda t: t.optimizer.param_groups[0].update(weight_decay=0.5),
    "cleared state": lambda t: t.optimizer.state.clear(),
    "checkpoint": Training.restore,
    "new layer": Training.grow,
    "new group": Training.grow_and_learn,
}
OPTIMIZERS = {
    "SGD": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9, nesterov=True),
    "dampening": partial(optim.SGD, momentum=0.9, dampening=0.5),
    "Adam": optim.Adam,
    "amsgrad": partial(optim.Adam, amsgrad=True, weight_decay=0.1),
}


def assert_same(jitted, plain):
    assert_allclose(jitted.losses, plain.losses, rtol=1e-10)
    for got, expected in zip(jitted.net.state_dict().values(), plain.net.state_dict().values()):
        assert_allclose(got, expected, rtol=1e-10)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_schedule_needs_no_more_traces(name):
    jitted, plain = (Training(wrap, OPTIMIZERS[name]) for wrap in (fs.jit, lambda f: f))
    jitted.run(8)
    plain.run(8)
    assert_same(jitted, plain)
    assert traces(jitted.step) == (2 if name == "dampening" else 1)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps_is_followed(change):
    def trained(wrap):
        training = Training(wrap, optim.Adam)
        training.run(3)
        CHANGES[change](training)
        training.run(3)
        return training

    assert_same(jitted := trained(fs.jit), trained(lambda f: f))
    assert traces(jitted.step) <= 3


@pytest.mark.parametrize("wrong", [3, -1])
def test_a_step_with_a_bad_label_stops_where_the_plain_step_does(wrong):
    both = [Training(wrap, optim.Adam) for wrap in (fs.jit, lambda f: f)]
    for training in both:
        training.run(2)
        with pytest.raises(IndexError, match=r"test_training_jit\.py"):
            training.step(fs.asarray(X), fs.full(5, wrong))
        training.run(2)
    assert_same(*both)


class Lion(optim.Optimizer):
    """Written as PyTorch's users write one, with a warm-up of its own."""

    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.99)})

    @fs.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for p in filter(lambda p: p.grad is not None, group["params"]):
                if len(state := self.state[p]) == 0:
                    state.update(step=0, mean=fs.zeros_like(p))
                state["step"] += 1
                rate, (a, b) = group["lr"] * min(1.0, state["step"] / 5), group["betas"]
                p.data.mul_(1 - rate / math.sqrt(state["step"]))
                p.data = p.data - rate * fs.sign(a * state["mean"] + (1 - a) * p.grad)
                state["mean"].mul_(b).add_(p.grad, alpha=1 - b)


def test_an_optimizer_with_its_own_step_is_replayed():
    jitted, plain = (Training(wrap, Lion) for wrap in (fs.jit, lambda f: f))
    jitted.run(8)
    plain.run(8)
    assert_same(jitted, plain)
    assert traces(jitted.step) == 2  # the first step makes the state
