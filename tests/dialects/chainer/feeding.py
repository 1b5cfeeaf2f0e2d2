"""Datasets, iterators and converters."""

import numpy as np
from chainer import dataset, datasets, iterators


def history(iterator, count):
    rows = []
    for _ in range(count):
        batch = iterator.next()
        where = iterator.epoch, iterator.is_new_epoch, iterator.current_position
        rows.append([*batch, *where, iterator.epoch_detail, iterator.previous_epoch_detail])
    return np.array(rows, float)


def case_iterators():
    found = {}
    for size in 2, 5, 12:
        np.random.seed(size)
        found[f"shuffled {size}"] = history(iterators.SerialIterator(range(5), size), 4)
    some = iterators.SerialIterator(range(9), 2, order_sampler=lambda order, _: order[-3:][::-1])
    found["sampled"] = history(some, 4)
    for kind in iterators.MultithreadIterator, iterators.MultiprocessIterator:
        with kind(datasets.TransformDataset(range(7), lambda x: -x), 3, shuffle=False) as endless:
            found[kind.__name__] = history(endless, 4)
            endless.reset()
            found[kind.__name__ + " again"] = history(endless, 1)
        with kind(range(7), 3, repeat=False, shuffle=False) as once:
            found[kind.__name__ + " once"] = [sum(batch) for batch in once]
    return found


def case_splits():
    numbers = list(range(11))
    folds = datasets.get_cross_validation_datasets_random(numbers, 3, seed=2)
    return {
        "random": [x for part in datasets.split_dataset_random(numbers, 4, 1) for x in part[::-1]],
        "equal": [part[:] for part in datasets.split_dataset_n_random(numbers, 3, 5)],
        "folds": [[*train[:], -1, *test[:]] for train, test in folds],
        "joined": datasets.ConcatenatedDataset([1, 2], [], [3])[[2, 0]],
        "last": datasets.SubDataset(numbers, 2, 6)[-1],
    }


def case_batches():
    named = datasets.DictDataset(x=np.eye(3, dtype="f"), n=[4, 5, 6])
    ragged = [(np.ones((1, 3), "i"), 0.5), (np.zeros((2, 1), "i"), 1.5)]
    x, weights = dataset.concat_examples(ragged, -1, (7, None))
    devices = dataset.converter()(lambda batch, device: str(device))
    return {
        "x": x,
        "weights": weights,
        "device": devices([], -1),
        **dataset.concat_examples(named[1:]),
    }
