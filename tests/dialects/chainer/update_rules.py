"""Optimizers, their hooks and their state."""

import io

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import optimizer_hooks as hooks
from chainer import optimizers, serializers

POINTS = np.linspace(-2, 3, 12, dtype="f").reshape(4, 3) ** 2 / 4


def line(dtype="f"):
    with chainer.using_config("dtype", dtype):
        return L.Linear(3, 2, initialW=np.cos(np.arange(6)).reshape(2, 3), initial_bias=0.5)


def trained(optimizer, *added, model=None, steps=4):
    model = model or line()
    if optimizer.target is None:
        optimizer.setup(model)
    for hook in added:
        optimizer.add_hook(hook)
    for _ in range(steps):
        optimizer.update(lambda: F.sum(F.sin(model(POINTS.astype(model.W.dtype)))))
    return np.append(model.W.array, model.b.array)


def case_each_rule():
    chosen = {
        "corrected": optimizers.CorrectedMomentumSGD(0.05, 0.7),
        "graves": optimizers.RMSpropGraves(0.01),
        "inside": optimizers.RMSprop(0.02, 0.9, 0.1, eps_inside_sqrt=True),
        "smorms": optimizers.SMORMS3(0.05),
        "msvag": optimizers.MSVAG(0.05, eta=0.5, weight_decay_rate=0.1),
        "amsgrad": optimizers.AMSGrad(0.2, 0.5, 0.5),
        "adamw": optimizers.AdamW(0.1, eta=0.5, weight_decay_rate=0.2),
        "adabound": optimizers.AdaBound(0.1, 0.8, 0.9, 0.02, 0.5),
        "amsbound": optimizers.AMSBound(0.1, final_lr=0.3, gamma=2),
    }
    found = {name: trained(optimizer) for name, optimizer in chosen.items()}
    for name, optimizer in chosen.items():
        found[name + ".hyperparam"] = repr(optimizer.hyperparam)
        for key, array in optimizer.target.b.update_rule.state.items():
            found[f"{name}.{key}"] = array
    return found


def case_each_hook():
    def decay_afterwards(rule, param):
        param.array *= 0.9

    decay_afterwards.call_for_each_param, decay_afterwards.timing = True, "post"
    np.random.seed(0)
    chosen = {
        "lasso": hooks.Lasso(0.3),
        "hard": hooks.GradientHardClipping(-0.5, 1),
        "lars": hooks.GradientLARS(0.8, 0.1),
        "noise": hooks.GradientNoise(0.5),
        "loose": hooks.GradientClipping(100),
        "own": decay_afterwards,
    }
    return {name: trained(optimizers.SGD(0.1), hook) for name, hook in chosen.items()}


class SignRule(chainer.UpdateRule):
    def init_state(self, param):
        self.state["trend"] = np.zeros_like(param.array)

    def update_core_cpu(self, param):
        self.state["trend"] += param.grad
        param.array -= self.hyperparam.size / self.t * np.sign(self.state["trend"])


class Signs(chainer.GradientMethod):
    size = chainer.optimizer.HyperparameterProxy("size")

    def __init__(self):
        super().__init__()
        self.size = 0.25

    def create_update_rule(self):
        return SignRule(self.hyperparam)


class ForgetfulRule(optimizers.adam.AdamRule):
    def update_core_cpu(self, param):
        super().update_core_cpu(param)
        self.state["m"] *= 0.5
        self.state["v"] = self.state["v"] + 1


class Forgetful(optimizers.Adam):
    def create_update_rule(self):
        return ForgetfulRule(self.hyperparam, beta1=0.6)


def case_rules_of_the_program():
    return {"signs": trained(Signs()), "forgetful": trained(Forgetful(0.1))}


def case_resuming():
    found = {}
    for kind in Signs, optimizers.AMSGrad, optimizers.AdaDelta:
        first, file = kind(), io.BytesIO()
        trained(first)
        serializers.save_npz(file, first)
        second = kind().setup(first.target.copy("copy"))
        serializers.load_npz(io.BytesIO(file.getvalue()), second)
        found[kind.__name__] = trained(second, model=second.target)
        found[kind.__name__ + ".t"] = second.t
    return found


def case_scaled_losses_and_halves():
    scaled, careful = optimizers.MomentumSGD(0.05), optimizers.SGD(1e-4)
    scaled.set_loss_scale(64)
    careful.use_fp32_update()
    return {
        "scaled": trained(scaled, hooks.WeightDecay(0.1)),
        "half": trained(careful, model=line(np.float16), steps=8),
    }
