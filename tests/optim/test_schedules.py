"""Learning-rate schedules, outside and inside `jit`."""

import itertools
import math
import pickle

import pytest
from numpy.testing import assert_allclose
from support import twin_programs as twins
from support.replays import traces

import fusile as fs
from fusile import nn, optim
from fusile.optim import lr_scheduler as schedules

each_schedule = pytest.mark.parametrize("program", twins.lines(twins.SCHEDULES))


def sgd(lr=1.0):
    return optim.SGD([nn.Parameter(fs.zeros(()))], lr=lr)


@each_schedule
def test_matches_pytorch(program):
    rows = twins.course(*twins.scheduled(fs, program))
    assert_allclose(rows, twins.recorded()[program], rtol=0, atol=1e-13)


@each_schedule
def test_resumes_with_the_same_bits(program):
    first, second = twins.scheduled(fs, program), twins.scheduled(fs, program)
    twins.course(*first, twins.METRICS[:5])
    for source, target in zip(first, second):
        target.load_state_dict(pickle.loads(pickle.dumps(source.state_dict())))
    assert first[1].get_last_lr() == second[1].get_last_lr()
    assert twins.course(*first, twins.METRICS[5:]) == twins.course(*second, twins.METRICS[5:])


ORDERS = [x for x in itertools.permutations("mos") if x.index("m") < x.index("s")] + ["ms"]


@each_schedule
@pytest.mark.parametrize("order", ORDERS, ids="".join)
@pytest.mark.parametrize("as_pytorch_saves", [False, True])
def test_resumes_in_any_order(program, order, as_pytorch_saves, monkeypatch):
    """m makes the scheduler, s loads its state, and o loads the optimizer's."""
    first = twins.scheduled(fs, program)
    twins.course(*first, twins.METRICS[:5])
    states = [x.state_dict() for x in first]
    if as_pytorch_saves:
        del states[1]["_lr_in_use"]
    if order[0] == "o":
        make = optim.Optimizer.__init__
        load = lambda self, *args: make(self, *args) or self.load_state_dict(states[0])  # noqa: E731
        monkeypatch.setattr(optim.Optimizer, "__init__", load)
    second = twins.scheduled(fs, program)
    for part in map("os".index, order[order.index("m") + 1 :]):
        second[part].load_state_dict(states[part])
    assert twins.settings(first[0]) == twins.settings(second[0])
    assert twins.course(*first, twins.METRICS[5:]) == twins.course(*second, twins.METRICS[5:])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_two_schedulers_and_a_change_by_hand_resume(order):
    def make(optimizer):
        return schedules.LinearLR(optimizer, 0.5), schedules.ConstantLR(optimizer, 0.5)

    first, second = sgd(), sgd()
    old = make(first)
    for scheduler in old * 2:
        scheduler.step()
    first.param_groups[0]["lr"] = 0.125
    second.load_state_dict(first.state_dict())
    new = make(second)
    for k in order:
        new[k].load_state_dict(old[k].state_dict())
    assert second.param_groups[0]["lr"] == 0.125


def test_a_rate_set_by_hand_outlasts_the_loading_of_a_scheduler():
    scheduler = schedules.StepLR(optimizer := sgd(), 2)
    saved = scheduler.state_dict()
    optimizer.param_groups[0]["lr"] = 3.0
    scheduler.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 3


@pytest.mark.parametrize("saved_at", [0, 3, 4])
@pytest.mark.parametrize(
    "call",
    [
        "StepLR(o, 2, ",
        "MultiStepLR(o, [1, 4], ",
        "ExponentialLR(o, 0.5, ",
        "ConstantLR(o, 0.5, 4, ",
        "LinearLR(o, ",
        "PolynomialLR(o, 8, ",
        "CosineAnnealingLR(o, 9, ",
        "MultiplicativeLR(o, lambda k: 0.9, ",
    ],
)
def test_last_epoch_resumes_at_the_rate_of_an_unbroken_run(call, saved_at):
    def make(optimizer, last_epoch):
        return eval(f"{call}last_epoch={last_epoch})", {**vars(schedules), "o": optimizer})

    unbroken, states = make(first := sgd(), -1), [sgd().state_dict()]
    states[0]["param_groups"][0]["initial_lr"] = 1.0
    for _ in range(4):
        unbroken.step()
        states.append(first.state_dict())
    (second := sgd()).load_state_dict(states[saved_at])
    assert make(second, 3).get_last_lr() == unbroken.get_last_lr()


@each_schedule
def test_every_step_is_replayed(program):
    def train(transform, inside):
        optimizer, scheduler = twins.scheduled(fs, program)
        xs = [group["params"][0] for group in optimizer.param_groups]

        @transform
        def step(metric):
            optimizer.zero_grad()
            fs.square(xs[0] + xs[1] - metric).backward()
            optimizer.step()
            if inside:
                twins.advance(scheduler, metric)

        for metric in twins.METRICS:
            step(metric)
            if not inside:
                twins.advance(scheduler, metric)
        return (
            [x.item() for x in xs],
            twins.settings(optimizer),
            scheduler.state_dict(),
            step,
        )

    values, *rest, _ = train(lambda f: f, False)
    for inside in False, True:
        jitted, *others, step = train(fs.jit, inside)
        assert_allclose(jitted, values, rtol=1e-5)
        assert others == rest
        assert traces(step) <= (8 if inside else 1)  # one for each way through its branches


def test_a_subclass_in_plain_python_is_followed_by_jit():
    class Noam(schedules.LRScheduler):
        warm = False

        def step(self):
            self.last_epoch += 1
            self.warm = self.last_epoch > 4
            rate = 1 / math.sqrt(self.last_epoch) if self.warm else self.last_epoch / 8
            self.optimizer.param_groups[0]["lr"], self._last_lr = rate, [rate]

    scheduler = Noam(sgd())

    @fs.jit
    def twice():
        scheduler.step()
        scheduler.step()
        return scheduler.last_epoch, scheduler.get_last_lr()[0]

    seen = [twice() for _ in range(8)]
    assert seen == [(2, 0.25), (4, 0.5)] + [(k, 1 / math.sqrt(k)) for k in range(6, 18, 2)]
    assert scheduler.warm and traces(twice) <= 4


def test_a_jitted_step_sees_changes_made_between_calls():
    optimizer = sgd()
    scheduler = schedules.ExponentialLR(optimizer, 0.5)
    step, saved = fs.jit(scheduler.step), scheduler.state_dict()
    step()
    optimizer.param_groups[0]["lr"], scheduler.gamma = 8.0, 0.25
    step()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (2, [2])
    scheduler.load_state_dict(saved)
    step()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (1, [0.5])


def test_a_jitted_step_that_fails_has_stepped_the_schedule_once():
    scheduler, table = schedules.ExponentialLR(sgd(), 0.5), fs.ones(2)
    step = fs.jit(lambda index: scheduler.step() or table[index])
    step(fs.tensor(1))
    with pytest.raises(IndexError):
        step(fs.tensor(2))
    assert (scheduler.last_epoch, scheduler.optimizer.param_groups[0]["lr"]) == (2, 0.25)


def test_a_rate_that_is_a_tensor_is_changed_in_place():
    rate = fs.tensor(1.0)
    scheduler = schedules.StepLR(sgd(rate), 1, 0.5)
    scheduler.step()
    assert rate.item() == 0.5
    fs.jit(scheduler.step)()
    assert rate.item() == 0.25


def test_warm_restarts_go_to_a_fraction_of_an_epoch():
    scheduler = schedules.CosineAnnealingWarmRestarts(sgd(), 1, 3)
    scheduler.step(2.5)
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (2, [pytest.approx(0.5)])


def test_last_epoch_resumes_from_the_rates_in_use():
    optimizer = sgd(0.25)
    optimizer.param_groups[0]["initial_lr"] = 1.0
    scheduler = schedules.ExponentialLR(optimizer, 0.5, last_epoch=1)
    scheduler.step()
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (3, [0.125])


class Power:
    def __init__(self, base):
        self.base = base

    def __call__(self, epoch):
        return self.base**epoch


def test_an_object_that_gives_factors_is_saved():
    first, second = (schedules.LambdaLR(sgd(), Power(base)) for base in (0.5, 0.1))
    second.load_state_dict(first.state_dict())
    second.step()
    assert second.get_last_lr() == [0.5]


def test_a_state_that_does_not_fit_changes_nothing():
    o = sgd()
    scheduler = schedules.ChainedScheduler([schedules.StepLR(o, 2), schedules.LinearLR(o)])
    saved = scheduler.state_dict()
    scheduler.step()
    before = scheduler.state_dict()
    del saved["_schedulers"][1]["total_iters"]
    with pytest.raises(ValueError, match=r"LinearLR lacks \['total_iters'\]"):
        scheduler.load_state_dict(saved)
    assert scheduler.state_dict() == before


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        ("StepLR(None, 1)", TypeError, "NoneType"),
        ("StepLR(o, 0)", ValueError, "step_size"),
        ("StepLR(o, 1, last_epoch=3)", KeyError, "initial_lr"),
        ("LambdaLR(o, [abs, abs])", ValueError, "2 values of lr_lambda for 1 groups"),
        ("LambdaLR(o, 0.5)", TypeError, "function"),
        ("LinearLR(o, 0.0)", ValueError, "start_factor"),
        ("OneCycleLR(o, 1.0)", ValueError, "total_steps"),
        ("[s.step() for s in [OneCycleLR(o, 1.0, 4)] * 5]", ValueError, "all 4 steps"),
        ("SequentialLR(o, [StepLR(o, 1)], [2])", ValueError, "milestones"),
        ("ChainedScheduler([StepLR(o, 1), StepLR(sgd(), 1)])", ValueError, "another optimizer"),
        ("ChainedScheduler([ReduceLROnPlateau(o)])", TypeError, "metric"),
        ("ReduceLROnPlateau(o, factor=1.0)", ValueError, "factor"),
    ],
)
def test_mistakes_are_explained(mistake, kind, words):
    with pytest.raises(kind, match=words):
        eval(mistake, {**vars(schedules), "o": sgd(), "sgd": sgd})
