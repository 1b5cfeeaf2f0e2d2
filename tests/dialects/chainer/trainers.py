"""Triggers, extensions and snapshots."""

import io
import os
import tempfile

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import iterators, optimizers, serializers, training
from chainer.training import extensions, triggers

POINTS = np.sin(np.arange(20, dtype="f")).reshape(10, 2)
EXAMPLES = chainer.datasets.TupleDataset(POINTS, np.arange(10, dtype="i") % 3)


def trainer_for(out, stop, kind=training.StandardUpdater, **options):
    model = L.Classifier(L.Linear(2, 3, initialW=POINTS[:3].copy()))
    batches = iterators.SerialIterator(
        EXAMPLES, 4, order_sampler=lambda order, _: np.roll(order, 3)
    )
    updater = kind(batches, optimizers.MomentumSGD(0.2).setup(model), **options)
    return training.Trainer(updater, stop, out)


def model_of(trainer):
    return trainer.updater.get_optimizer("main").target


def case_schedules():
    shifts = {
        "exponential": extensions.ExponentialShift("exponential", 2, target=5),
        "step": extensions.StepShift("step", 0.5, 2, 3, 0.8),
        "inverse": extensions.InverseShift("inverse", 0.5, 2),
        "polynomial": extensions.PolynomialShift("polynomial", 2, 8, target=0.2),
        "multistep": extensions.MultistepShift("multistep", 0.1, [2, 5], 4),
        "linear": extensions.LinearShift("linear", (2, 0.5), (1, 4)),
        "warmup": extensions.WarmupShift("warmup", 0.1, 3, 0.7),
    }
    found = {name: [] for name in shifts}

    def note(trainer):
        for name, values in found.items():
            values.append(float(getattr(optimizer, name)))

    with tempfile.TemporaryDirectory() as out:
        trainer = trainer_for(out, (6, "iteration"))
        optimizer = trainer.updater.get_optimizer("main")
        for name, shift in shifts.items():
            setattr(optimizer, name, 1.0)
            trainer.extend(shift)
        trainer.extend(note, priority=0, call_before_training=True)
        trainer.run()
    return found


def case_triggers():
    chosen = {
        "fraction": (0.7, "epoch"),
        "manual": triggers.ManualScheduleTrigger([1, 2.5], "epoch"),
        "once": triggers.OnceTrigger(),
        "least": triggers.MinValueTrigger("main/loss", (1, "iteration")),
        "most": triggers.MaxValueTrigger("main/loss", (2, "iteration")),
    }
    found = {name: [] for name in chosen}
    with tempfile.TemporaryDirectory() as out:
        stop = triggers.EarlyStoppingTrigger((2, "iteration"), "main/accuracy", 3)
        trainer = trainer_for(out, stop)
        for name, trigger in chosen.items():
            trainer.extend(lambda t, x=found[name]: x.append(t.updater.iteration), "same", trigger)
        trainer.run()
    return {**found, "end": trainer.updater.iteration, "names": list(trainer._extensions)}


def equipped(out, stop):
    trainer = trainer_for(out, stop)
    model, printed = model_of(trainer), io.StringIO()
    held_out = iterators.SerialIterator(EXAMPLES, 6, False, False)
    trainer.extend(extensions.Evaluator(held_out, model), "test")
    trainer.extend(extensions.ExponentialShift("lr", 0.9))
    trainer.extend(extensions.MicroAverage("count", "one", "micro"))
    count = extensions.observe_value("count", lambda trainer: trainer.updater.iteration)
    trainer.extend(count, trigger=(1, "iteration"))
    trainer.extend(extensions.observe_value("one", lambda _: 1), trigger=(1, "iteration"))
    trainer.extend(extensions.dump_graph("main/loss"))
    trainer.extend(extensions.LogReport(log_name="log {epoch}"))
    trainer.extend(extensions.PrintReport(["epoch", "nothing", "one"], out=printed))
    best = triggers.MinValueTrigger("test/main/loss")
    trainer.extend(extensions.snapshot_object(model, "best"), trigger=best)
    trainer.extend(extensions.snapshot(n_retains=2), trigger=(2, "iteration"))
    return trainer, printed


def case_resuming_from_a_snapshot():
    with tempfile.TemporaryDirectory() as out:
        equipped(out, (7, "iteration"))[0].run()
        files = sorted(name for name in os.listdir(out) if not name.endswith(".png"))
        trainer, printed = equipped(out, (4, "epoch"))
        serializers.load_npz(os.path.join(out, "snapshot_iter_6"), trainer)
        with np.load(os.path.join(out, "snapshot_iter_6")) as stored:
            keys = sorted(stored.files)
        trainer.run()
    log = trainer.get_extension("LogReport").log
    names = "iteration", "main/loss", "test/main/loss", "test/main/accuracy"
    return {
        "files": files,
        "keys": keys,
        "printed": printed.getvalue(),
        "micro": np.float32(log[0]["micro"]),
        **{name: np.float32([entry[name] for entry in log]) for name in names},
    }


def case_two_copies_of_a_model():
    with tempfile.TemporaryDirectory() as out:
        devices = {"main": -1, "second": -1}
        trainer = trainer_for(out, (3, "iteration"), training.ParallelUpdater, devices=devices)
        link = model_of(trainer).predictor
        trainer.extend(extensions.ParameterStatistics(link, prefix="seen", report_grads=False))
        trainer.run()
    seen = {key: getattr(x, "array", x) for key, x in trainer.observation.items()}
    return {
        "W": link.W.array,
        "keys": sorted(seen),
        "values": np.float32([seen[x] for x in sorted(seen)]),
    }


def case_summaries():
    summary = chainer.DictSummary()
    for value, weight in (1, 1), (4, 0.5), (-2, 3):
        mean = F.mean(np.float32([value, 0]))
        summary.add({"weighted": (value, weight), "variable": mean, "skipped": POINTS})
    return {name: np.float32(x) for name, x in summary.make_statistics().items()}
