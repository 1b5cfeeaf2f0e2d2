"""Training on several ranks, beside the same model in one process."""

import copy
from collections import namedtuple
from contextlib import contextmanager

import numpy as np
from checks import RANK, SIZE, close, own, raises, run

import fusile as fs
from fusile import distributed as dist
from fusile import nn, optim
from fusile._base import settings
from fusile._runtime import plans
from fusile.data import DataLoader, TensorDataset

F = nn.functional


def network():
    return nn.Sequential(nn.Linear(5, 6, bias=False), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 4))


def stepper(model, loss_of):
    optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(x, labels):
        optimizer.zero_grad()
        loss = loss_of(x, labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def batches(classes):
    """All are uneven on two ranks. On three, the last leaves one with nothing."""
    random, sizes = np.random.default_rng(0), (6, 5, 2) if SIZE == 3 else (5, 5)
    found = [(random.standard_normal((n, 5), "f"), random.integers(0, classes, n)) for n in sizes]
    return [tuple(map(fs.asarray, batch)) for batch in found]


@contextmanager
def on_numpy():
    """The one process is no better a witness for being compiled."""
    backend, settings.backend = settings.backend, "reference"
    yield
    settings.backend = backend


def plans_of(function, *arguments):
    run_plan, seen = plans.run, []
    fs.eval(arguments)
    plans.run = lambda *given: seen.append(run_plan(*given))
    function(*arguments)
    plans.run = run_plan
    return len(seen)


def data_parallel(transform):
    with on_numpy():
        single, data = network(), batches(4)
        fs.manual_seed(RANK)
        synced = dist.SyncBatchNorm.convert_sync_batchnorm(network())
        model = dist.DistributedDataParallel(synced, bucket_cap_mb=110 / 2**20)
        fs.eval(single.state_dict(), model.state_dict())
    expected = on_numpy()(stepper(single, lambda x, y: F.cross_entropy(single(x), y)))
    step = stepper(
        model, lambda x, y: dist.global_mean(F.cross_entropy(model(x), y, reduction="none"))
    )
    step = transform(step)
    for x, labels in data:
        close(step(own(x), own(labels)), expected(x, labels))
        for found, wanted in zip(model.parameters(), single.parameters(), strict=True):
            close(found.grad, wanted.grad)
    for name, value in single.state_dict().items():
        close(model.module.state_dict()[name], value)
    replicas = dist.all_gather(model.module[0].weight.detach()[None])
    assert fs.all(replicas == replicas[0])
    with on_numpy():
        close(model.eval()(x), single.eval()(x))
    model.train()
    return plans_of(step, own(x).copy(), own(labels).copy())


def check_data_parallel():
    data_parallel(lambda step: step)


def check_data_parallel_under_jit():
    assert data_parallel(fs.jit) == 1


def check_batch_norm():
    """Of images whose mean is far larger than their spread."""
    x = (1e6 + fs.random.randn(4, 3, 2, 2, dtype=fs.float64)).requires_grad_()
    part, weights = own(x.detach()).copy().requires_grad_(), fs.random.randn(4, 3, 2, 2)
    single, synced = (f(3, momentum=None).double() for f in (nn.BatchNorm2d, dist.SyncBatchNorm))
    fs.sum(single(x) * weights).backward()
    fs.sum(synced(part) * own(weights)).backward()
    close(part.grad, own(x.grad), 1e-8)
    close(synced.running_var, single.running_var, 1e-8)


def check_accumulation():
    single, (x, y) = nn.Linear(3, 2), fs.random.randn(2, SIZE, 3)
    model = dist.DistributedDataParallel(copy.deepcopy(single))
    with model.no_sync():
        for _ in range(RANK + 1):  # no rank waits for another
            (fs.sum(model(x[RANK]) ** 2) / (RANK + 1)).backward()
    fs.sum(model(y[RANK]) ** 2).backward()
    (fs.sum(single(x) ** 2 + single(y) ** 2) / SIZE).backward()
    close(model.module.weight.grad, single.weight.grad)


def check_unused_parameters():
    branches = nn.ModuleList([nn.Linear(1, 1, bias=False) for _ in range(SIZE + 1)])
    model = dist.DistributedDataParallel(branches)
    branches[0](fs.ones(1)).backward()
    assert [x.weight.grad is None for x in branches] == [False] + [True] * SIZE
    with raises(RuntimeError, "find_unused_parameters"):
        branches[RANK](fs.ones(1)).backward()
    model.zero_grad()
    model.find_unused_parameters = True
    branches[RANK](fs.ones(1)).backward()
    close([x.weight.grad.item() for x in branches], [1 / SIZE] * SIZE + [0])


def sharded_head(transform, **options):
    class Recogniser(nn.Module):
        def __init__(self, head, **options):
            super().__init__()
            fs.manual_seed(1)
            self.body, self.head = nn.Linear(5, 6), head(6, 11, 16.0, 0.4, 0.1, **options)
            on_numpy()(fs.eval)(self.state_dict())

        def forward(self, x, labels):
            return self.head(self.body(x), labels)

    single = Recogniser(fs.recipes.AngularMarginSoftmax)
    model = dist.DistributedDataParallel(Recogniser(dist.ShardedAngularMarginSoftmax, **options))
    expected, step = on_numpy()(stepper(single, single)), transform(stepper(model, model))
    for x, labels in batches(11):
        close(step(own(x), own(labels)), expected(x, labels))
        close(model.module.head.weight.grad, own(single.head.weight.grad))
        close(model.module.body.weight.grad, single.body.weight.grad)
    with raises(IndexError, "11"), on_numpy():
        step(x[:1], fs.asarray([11]))
    return plans_of(step, own(x).copy(), own(labels).copy())


def check_head():
    sharded_head(lambda step: step)


def check_head_under_jit():
    assert sharded_head(fs.jit, max_batch=3) == 1


def check_whole_model_norms():
    def built(head):
        fs.manual_seed(1)
        return nn.ModuleList([nn.Linear(5, 6), head(6, 11)])

    single, model = built(fs.recipes.AngularMarginSoftmax), built(dist.ShardedAngularMarginSoftmax)
    parallel, (x, labels) = dist.DistributedDataParallel(model), batches(11)[0]

    def clipped(net, x, labels, order):
        net.zero_grad()
        penalty = nn.utils.parameters_to_vector(net.parameters()).norm()
        (net[1](net[0](x), labels) + penalty).backward()
        return nn.utils.clip_grad_norm_(net.parameters(), 0.1, order)

    for order in (2, 3, fs.inf):
        close(clipped(model, own(x), own(labels), order), clipped(single, x, labels, order))
        close(model[0].weight.grad, single[0].weight.grad)
        close(model[1].weight.grad, own(single[1].weight.grad))
    for net in (single, parallel):
        nn.utils.vector_to_parameters(fs.arange(102.0), net.parameters())
    close(model[1].weight, own(single[1].weight))


def check_loader():
    data = TensorDataset(fs.arange(13), fs.arange(26.0).reshape(13, 2))
    whole = DataLoader(data, 6, shuffle=True)
    expected = [rows for _ in range(2) for rows, _ in whole]
    fs.manual_seed(RANK)
    loader = dist.ShardedLoader(data, 6, shuffle=True, num_workers=2)
    found = [batch for _ in range(2) for batch in loader]
    assert len(loader) == 3
    for (rows, values), wanted in zip(found, expected, strict=True):
        close(dist.all_gather(rows), wanted)
        close(values, data.tensors[1][rows])

    pair = namedtuple("pair", "name noise")
    stream = ({"k": k, "more": pair(str(k), fs.random.rand())} for k in range(SIZE + 1))
    first, last = dist.ShardedLoader(stream, SIZE)
    assert len(np.unique(dist.all_gather(first["more"].noise))) == SIZE
    assert list(last["more"].name) == ([] if RANK else [str(SIZE)])
    assert last["k"].tolist() == ([] if RANK else [SIZE])


def check_loader_with_other_generators():
    class Shuffled:
        def __iter__(self):
            return iter(np.random.permutation(12).tolist())

    class Noisy:
        rng = np.random.default_rng(0)

        def __getitem__(self, k):
            return k, np.random.rand(), self.rng.random(), dist.rank()

    np.random.seed(RANK)
    batches = list(dist.ShardedLoader(Noisy(), 6, sampler=Shuffled(), num_workers=1))
    indices, *draws, ranks = (dist.all_gather(fs.concat(x)).tolist() for x in zip(*batches))
    assert sorted(indices) == list(range(12)) and set(ranks) == set(range(SIZE))
    assert len({*draws[0], *draws[1]}) == 24
    batches = list(dist.ShardedLoader(Shuffled(), 6, num_workers=1))
    assert sorted(dist.all_gather(fs.concat(batches)).tolist()) == list(range(12))
    with raises(RuntimeError, "the stream gives the ranks different samples"):
        list(dist.ShardedLoader(Shuffled(), 6))


if __name__ == "__main__":
    run(globals())
