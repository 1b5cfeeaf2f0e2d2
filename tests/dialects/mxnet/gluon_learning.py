"""Initializers, optimizers, schedules, metrics and Gluon's data."""

import collections

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, metric, nd
from mxnet.contrib import text
from mxnet.gluon.data.vision import transforms


def wave(*shape, phase=0):
    return nd.array(np.sin(phase + 1.7 * np.arange(np.prod(shape)) ** 1.1).reshape(shape))


def case_optimizers():
    common, found = {"learning_rate": 0.1, "wd": 0.2, "rescale_grad": 2, "clip_gradient": 1.5}, {}
    names = "sgd nag signum dcasgd adagrad adadelta rmsprop adam adamax nadam lamb ftrl ftml"
    special = {
        "sgd": {"momentum": 0.8, "begin_num_update": 2},
        "nag": {"momentum": 0.8},
        "signum": {"momentum": 0},
        "rmsprop": {"centered": True, "clip_weights": 0.9},
        "lamb": {"bias_correction": False, "upper_bound": 1.2},
    }
    for name, options in [(x, {}) for x in names.split()] + list(special.items()):
        update = mx.optimizer.get_updater(mx.optimizer.create(name, **common, **options))
        weights = [wave(5), wave(3, phase=1)]
        for step in range(4):
            for index, w in enumerate(weights):
                update(index, wave(len(w), phase=step + 2), w)
        found[name + "_tuned" * bool(options)] = nd.concat(*weights, dim=0).asnumpy()
    return found


def case_trainer_over_two_contexts():
    contexts, net = [mx.cpu(0), mx.cpu(1)], gluon.nn.Dense(2)
    net.initialize(mx.init.Constant(0.3), contexts)
    schedule = mx.lr_scheduler.MultiFactorScheduler([2], 0.5, 0.4, 2, 0.1)
    trainer = gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule})
    for step in range(4):
        parts = gluon.utils.split_and_load(wave(5, 3, phase=step), contexts, even_split=False)
        with autograd.record():
            losses = [(net(x) - nd.arange(2, ctx=x.context)) ** 2 for x in parts]
        autograd.backward(losses)
        trainer.step(5)
    copies = [x.asnumpy() for x in net.weight.list_data()]
    return {"copies": copies, "sizes": [len(x) for x in parts], "rate": trainer.learning_rate}


def case_what_schedules_count():
    schedules, rows = mx.lr_scheduler, []
    regular, listed = schedules.FactorScheduler(2, 0.5), schedules.MultiFactorScheduler([1, 4], 0.5)
    for step in 1, 3, 8:
        rows.append([regular(step), regular.count, listed(step), listed.count, listed.cur_step_ind])
    return {"rows": rows}


def case_initializers():
    def filled(initializer, name, *shape):
        array = nd.full(shape, 7)
        initializer(mx.init.InitDesc(name), array)
        return array.asnumpy()

    def by_name(name, shape=(6,)):
        mx.init.One()(name, array := nd.full(shape, 7))
        return array.asnumpy()

    basis = filled(mx.init.Orthogonal(2), "a_weight", 2, 3, 2).reshape(2, 6)
    mixed = mx.init.Mixed(["a", ".*"], [mx.init.One(), mx.init.Constant(3)])
    return {
        "tents": filled(mx.init.Bilinear(), "a_weight", 1, 1, 4, 4),
        "odd": filled(mx.init.Bilinear(), "a_weight", 1, 1, 5, 5),
        "gates": filled(mx.init.LSTMBias(2), "a_weight", 8),
        "gram": np.round(basis @ basis.T, 3),
        "mixed": [filled(mixed, x, 1) for x in ("a_weight", "b_weight", "b_bias", "b_gamma")],
        "by_name": [by_name(x) for x in ("stn_loc_weight", "stn_loc_bias", "other_weight")],
        "upsampling": by_name("upsampling0_weight", (1, 1, 4, 4)),
        "dumped": mx.init.MSRAPrelu("in").dumps(),
    }


def case_metrics():
    pooled = [kind(average=how) for kind in (metric.F1, metric.MCC) for how in ("macro", "micro")]
    custom = metric.np(lambda label, pred: (float(pred[:, 0] @ label), 2))
    scores = metric.create([*pooled, "pcc", "nll_loss", "torch", custom, metric.Perplexity(0)])
    lines = metric.create([metric.PearsonCorrelation(average=how) for how in ("macro", "micro")])
    for k in range(3):
        if k == 1:
            scores.reset_local()
        scores.update([wave(9, phase=k) > 0], [wave(9, 2, phase=k).softmax()])
        lines.update([wave(6, phase=k)], [wave(6, phase=2 * k + 1)])
    names, values = zip(*scores.get_name_value(), *lines.get_name_value())
    return {"names": names, "recent": np.float32(values), "all": np.float32(scores.get_global()[1])}


def case_datasets_and_samplers():
    data = gluon.data.ArrayDataset(wave(7, 2), np.arange(7, dtype="uint8"), list(range(7)))
    rolling = gluon.data.DataLoader(data, 3, last_batch="rollover")
    passes = [[x.asnumpy() for batch in rolling for x in batch[1:]] for _ in range(2)]
    numbers = gluon.data.SimpleDataset(range(10))
    parts = numbers.shard(3, 1), numbers.filter(lambda n: n % 4 == 1), numbers.take(3)
    squares = gluon.data.DataLoader(numbers.transform(lambda n: (n, n / 2)), 4)
    return {
        "passes": passes,
        "parts": [[part[k] for k in range(len(part))] for part in parts],
        "halves": list(squares)[-1][1].asnumpy(),
        "columns": list(gluon.contrib.data.IntervalSampler(7, 3)),
    }


def case_pictures():
    picture, found = 100 * wave(6, 8, 3) + 120, {}
    for interp in range(5):
        for size in (5, 4), (11, 9):
            found[f"resized_{interp}_{size[0]}"] = mx.image.imresize(picture, *size, interp)[
                ::2, :, 0
            ]
    for size in (5, 4), (4, 3), (11, 9):
        found[f"bytes_{size[0]}"] = mx.image.imresize(picture.astype("uint8"), *size)
    steps = mx.image.CreateAugmenter((3, 2, 3), resize=4, mean=True, std=True)
    found["augmented"] = mx.image.SequentialAug(steps)(picture)
    found["short"] = transforms.Resize(3, keep_ratio=True)(picture)
    found["part"] = transforms.CropResize(1, 2, 4, 3, 2, 1)(picture)
    found["too_large"] = mx.image.center_crop(picture, (12, 3))[0][:, :, 1]
    found["framed"] = mx.image.copyMakeBorder(picture[:2, :2], 1, 0, 0, 2, type=1)
    return {name: x.asnumpy() for name, x in found.items()}


def case_vocabulary():
    counts = text.utils.count_tokens_from_str("b a B\nc  c d c", to_lower=True)
    words = text.vocab.Vocabulary(counts + collections.Counter("e"), 3, reserved_tokens=["<pad>"])
    return {"tokens": words.idx_to_token, "indices": words.to_indices(["a", "zebra", "c"])}
