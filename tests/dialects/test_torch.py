"""The rules of PyTorch 0.1 to 0.3 that no release that still installs could record."""

import copy
import importlib
import io
import os
import pickle
import sys

import numpy as np
import pytest
from support.replays import traces

import fusile as fs
from fusile._base import settings
from fusile.compat import torch
from fusile.compat._common import devices
from fusile.compat.torch import nn, optim
from fusile.compat.torch.autograd import Variable
from fusile.compat.torch.legacy import nn as legacy
from fusile.compat.torch.nn import functional as F
from fusile.compat.torch.utils import data


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    torch.manual_seed(0)


def square():
    return torch.Tensor([[1, 2], [3, 5]])


def close(x, wanted):
    np.testing.assert_allclose(np.asarray(x), np.asarray(wanted), 1e-4, 1e-5)


def test_one_element_is_a_number_or_a_variable_of_size_one():
    t, v = square(), Variable(square())
    assert [type(x) for x in (t.sum(), t[0, 1], t.long().max(), t[0].dot(t[1]))] == [float] * 2 + [
        int,
        float,
    ]
    assert {x.size() for x in (v.sum(), v[0, 1], v[0].sum(0), v[:1, :1].squeeze())} == {(1,)}
    assert torch.cat([v.sum(), v.max()]).data.tolist() == [11, 5]
    assert torch.ones(300).byte().sum() == 300
    assert (torch.Tensor().dim(), len(torch.Tensor()), t.gt(9).nonzero().size()) == (0, 0, ())
    assert torch.arange(0, 2).type() == "torch.FloatTensor"
    assert torch.Tensor([0.5, 2.5, -0.5]).round().tolist() == [1, 3, -1]


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda t: t + Variable(t), TypeError, "cannot mix"),
        (lambda t: torch.cat([Variable(t), t]), TypeError, "cannot mix"),
        (lambda t: t * t.double(), TypeError, "never promote"),
        (lambda t: F.linear(t.double(), t), TypeError, "never promote"),
        (lambda t: t.long().exp(), TypeError, "needs floats"),
        (lambda t: t + torch.ones(3), RuntimeError, "do not broadcast"),
        (lambda t: t.t().view(4), RuntimeError, "view"),
        (lambda t: t.mm(torch.ones(3, 3)), RuntimeError, "mm"),
        (lambda t: Variable(Variable(t)), RuntimeError, "must be a tensor"),
        (lambda t: Variable(t, requires_grad=True).add_(1), RuntimeError, "gradient"),
        (lambda t: F.mse_loss(t, t[0]), RuntimeError, "target"),
        (lambda t: torch.from_numpy(np.ones(2, bool)), RuntimeError, "bool"),
        (lambda t: optim.SGD([Variable(t)]), ValueError, "needs a value for lr"),
        (lambda t: t.item(), AttributeError, "FloatTensor.item is not provided by fusile's torch"),
        (lambda t: torch.sparse, AttributeError, "torch.sparse is not provided"),
    ],
)
def test_mistakes_are_named(mistake, kind, words):
    with pytest.raises(kind, match=words):
        mistake(square())


def test_the_first_era_keeps_reduced_axes_and_never_broadcasts(install):
    p = square()
    assert (p / p.sum(1).expand_as(p))[1].tolist() == [1, 0.625]
    install("torch", "0.1")
    assert torch.__version__ == "0.1.12"
    assert (p / p.sum(1).expand_as(p))[1].tolist() == [0.375, 0.625]
    v = Variable(p)
    results = [v.mean(1), v.prod(1), v.std(1), v.norm(2, 1), *v.max(1), *p.median()]
    assert {x.size() for x in results} == {(2, 1)}
    assert p.max(1)[1].eq(torch.LongTensor([1, 0])).tolist() == [[1], [0]]
    with pytest.raises(RuntimeError, match="nothing broadcasts"):
        p + p[0]


def test_what_does_not_broadcast_is_paired_in_order():
    assert (square() + torch.arange(0, 4)).tolist() == [[1, 3], [5, 8]]
    assert torch.zeros(2).add_(square()[:, :1]).tolist() == [1, 3]
    assert torch.zeros(2).copy_(square()[:, :1]).tolist() == [1, 3]
    assert float(F.mse_loss(square()[:, :1], torch.Tensor([1, 3]))) == 0


def test_a_result_may_come_first():
    t, out = square(), torch.Tensor()
    assert torch.add(out, t, t) is out and out.equal(2 * t)
    assert torch.mul(out, t, 3).equal(3 * t) and torch.sum(out, t, 0).tolist() == [4, 7]
    assert torch.addmm(out, 0, t, 2, t, t).equal(2 * t @ t)
    assert torch.add(t, 2, t).equal(3 * t) and t.equal(square())


def test_volatile_spreads_until_data_is_wrapped_again():
    w, x = Variable(square(), requires_grad=True), Variable(square(), volatile=True)
    results = [w * x, torch.cat([w, x])[0], F.linear(x, w), (w * 2).add_(x), nn.GRUCell(2, 2)(x)]
    assert all(y.volatile and not y.requires_grad for y in results)
    with pytest.raises(RuntimeError, match="volatile"):
        results[0].sum().backward()
    assert (Variable(results[0].data) * w).requires_grad


def test_a_variable_shares_its_tensor():
    array = np.ones(2, "float32")
    t = torch.from_numpy(array)
    plain, w = Variable(t), Variable(t, requires_grad=True)
    array[0] = 3
    w.data.mul_(2)
    (w * plain).sum().backward()
    assert w.data is t and not plain.requires_grad
    assert array.tolist() == w.grad.data.tolist() == [6, 2]
    for _ in range(2):
        again = Variable(t, requires_grad=True)
        again.sum().backward()
        again.data.add_(again.grad.data)
    assert t.tolist() == [8, 4]
    t.resize_(3).fill_(1)
    assert plain.data.tolist() == again.data.tolist() == [1, 1, 1] and again.requires_grad


def test_data_can_be_swapped_without_losing_the_gradient():
    layer = nn.Linear(2, 2, bias=False)
    optimizer, kept = optim.SGD(layer.parameters(), 1), layer.weight.data.fill_(0.5)
    layer.weight.data = kept.sign()
    hidden = layer(Variable(square()))
    hidden.data = hidden.data.sign()
    (hidden * hidden).sum().backward()
    layer.weight.data = kept
    layer.weight.grad.data = layer.weight.grad.data / 2
    optimizer.step()
    assert kept.tolist() == [[-3.5, -6.5]] * 2


def test_zeroed_gradients_still_get_momentum():
    w = Variable(torch.zeros(1), requires_grad=True)
    optimizer = optim.SGD([w], 1, 0.5)
    assert w.grad is None and not optimizer.state[w]
    w.backward()
    for _ in range(2):
        optimizer.step()
        optimizer.zero_grad()
    assert (w.data[0], optimizer.state[w]["momentum_buffer"][0]) == (-1.5, 0.5)


@pytest.mark.parametrize(
    ("draw", "slope"),
    [
        (lambda p: p.multinomial(), lambda p, x: np.eye(2)[int(x[0])] / p),
        (lambda p: p.bernoulli(), lambda p, x: (x - p) / (p * (1 - p))),
        (lambda p: torch.normal(p, 2), lambda p, x: (x - p) / 4),
    ],
)
def test_reinforce_gives_the_score_times_the_reward(draw, slope):
    p = Variable(torch.Tensor([0.25, 0.75]), requires_grad=True)
    action = draw(p)
    with pytest.raises(RuntimeError, match="reinforce"):
        torch.autograd.backward([action], [None])
    action.reinforce(3)
    torch.autograd.backward([action], [None])
    close(p.grad, -3 * slope(p.data.numpy(), action.data.numpy()))


def test_draws_have_their_distributions():
    n, weights = 4000, torch.Tensor([1, 0, 3])
    state = torch.get_rng_state()
    means = {
        1.5: [weights.multinomial(n, True), weights.expand(n, 3).multinomial(2)[:, 0]],
        2: [torch.LongTensor(n).random_(1, 4), torch.Tensor(n).geometric_(0.5)],
        0.5: [torch.Tensor(n).exponential_(2), nn.BatchNorm1d(n).weight.data],
        0.2: [torch.ByteTensor(n).bernoulli_(0.2), torch.normal(torch.zeros(n) + 0.2, 0.1)],
    }
    for mean, samples in means.items():
        assert [x.float().mean() for x in samples] == pytest.approx([mean] * 2, rel=0.1)
    torch.set_rng_state(state)
    assert weights.multinomial(n, True).equal(means[1.5][0])
    assert sorted(torch.randperm(5)) == [0, 1, 2, 3, 4]


def test_gradcheck_tells_a_wrong_rule():
    class Wrong(torch.autograd.Function):
        def forward(self, x):
            return x * x

        def backward(self, slope):
            return slope

    x = Variable(square().double(), requires_grad=True)
    assert torch.autograd.gradcheck(torch.inverse, [x])
    assert not torch.autograd.gradcheck(lambda x: Wrong()(x), [x], raise_exception=False)


def test_modules_have_old_members_and_hooks():
    model, seen = nn.DataParallel(nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))), []
    state, last = model.state_dict(), model.module[1]
    assert [k.split(".")[2] for k in state][:4] == ["weight", "bias", "running_mean", "running_var"]
    assert len(state) == 6 and F.dropout(Variable(square())).data.equal(square())
    nn.init.constant(last.weight, 2)
    assert state["module.1.weight"].tolist() == [[2, 2]]
    with last.register_forward_hook(lambda m, x, y: seen.append(y.size())):
        last.register_backward_hook(lambda m, x, y: seen.append(x[0].data.tolist()))
        model(Variable(square())).sum().backward()
    assert seen == [(2, 1), [[2, 2]] * 2]
    assert "(1): Linear(in_features=2, out_features=1)" in repr(model)


def test_a_container_takes_layers_by_name():
    model = nn.Container(first=nn.Linear(1, 1, bias=False))
    assert dict(model.named_parameters()) == {"first.weight": model.first.weight}


def test_copies_are_independent_and_keep_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).double().eval()
    model[1].weight = model[0].weight
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin[0].weight is twin[1].weight and not twin.training
        twin[0].weight.data.zero_()
        assert model[0].weight.data.norm() > 0 and isinstance(twin[0].bias.data, torch.DoubleTensor)


def test_a_state_that_does_not_fit_changes_nothing():
    layer = nn.Linear(2, 2)
    before = layer.weight.data.clone()
    with pytest.raises(RuntimeError, match="'bias' has size"):
        layer.load_state_dict({"weight": square(), "bias": square()})
    with pytest.raises(KeyError, match="bias"):
        layer.load_state_dict({"weight": square()})
    assert layer.weight.data.equal(before)


def test_whole_batches_are_what_collation_gives():
    dataset = data.TensorDataset(torch.randn(5, 2), torch.randn(5))
    slowly = data.DataLoader(list(zip(*vars(dataset).values())), 2, num_workers=1)
    for (x, y), (u, v) in zip(data.DataLoader(dataset, 2), slowly, strict=True):
        assert x.equal(u) and y.equal(v) and y.type() == v.type() == "torch.DoubleTensor"


def test_the_default_type_and_a_missing_gpu(monkeypatch):
    monkeypatch.setattr(devices, "gpus", tuple)
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    try:
        made = [torch.Tensor(1), torch.randn(1).cuda(), nn.Linear(1, 1).cuda().bias.data]
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert {x.type() for x in made} == {"torch.DoubleTensor"} and not torch.cuda.is_available()


def test_printing():
    assert repr(Variable(square())) == (
        "Variable containing:\n 1  2\n 3  5\n[torch.FloatTensor of size 2x2]\n"
    )
    assert repr(torch.Tensor([0.5])) == "\n 0.5000\n[torch.FloatTensor of size 1]\n"
    assert repr(torch.zeros(50, 50, 50)).count("\n") < 70
    assert repr(square().size()[1:]) == "torch.Size([2])"


def test_legacy_layers_match_autograd():
    branches = legacy.ConcatTable().add(legacy.Linear(4, 4)).add(legacy.Identity())
    model = legacy.Sequential().add(legacy.SpatialConvolution(1, 1, 2, 1)).add(legacy.View(4))
    model.add(branches).add(legacy.CAddTable()).add(legacy.ReLU(True)).add(legacy.LogSoftMax())
    (vector, slopes), criterion = model.flattenParameters(), legacy.ClassNLLCriterion()
    x, labels = torch.randn(3, 1, 2, 3), torch.LongTensor([0, 3, 1])
    leaves = [Variable(t.clone(), requires_grad=True) for t in (x, *model.parameters()[0])]
    h = F.conv2d(*leaves[:3]).view(3, 4)
    loss = F.cross_entropy(F.relu(F.linear(h, *leaves[3:]) + h), labels)
    loss.backward()
    close(criterion.forward(model.forward(x), labels), float(loss))
    close(model.backward(x, criterion.backward(model.output, labels)), leaves[0].grad)
    close(slopes, torch.cat([leaf.grad.view(-1) for leaf in leaves[1:]]))
    wanted = vector - 0.5 * slopes
    model.updateParameters(0.5)
    close(vector, wanted)


def test_jit_follows_a_whole_step():
    def losses(transform):
        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))
        optimizer, found = optim.Adam(model.parameters(), 0.1), []

        @transform
        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(Variable(x)), y)
            loss.backward()
            nn.utils.clip_grad_norm(model.parameters(), 0.5)
            optimizer.step()
            return loss

        for k in range(8):
            model.train(k != 6)
            found.append(step(torch.randn(4, 2), Variable(torch.LongTensor([0, 1, 1, 0]))).data[0])
            optimizer.param_groups[0]["lr"] *= 0.7
        return found, step

    (wanted, _), (got, step) = losses(lambda f: f), losses(fs.jit)
    np.testing.assert_allclose(got, wanted, rtol=1e-3)
    assert traces(step) <= 3


def test_a_model_exports_to_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.ReLU(True)).eval()
    x = Variable(torch.randn(3, 1, 3, 3))
    fs.export_onnx(model, x[:2], tmp_path / "m.onnx", dynamic_batch=True, input_names=["x"])
    session = runtime.InferenceSession(tmp_path / "m.onnx")
    close(session.run(None, {"x": x.data.numpy()})[0], model(x))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_trains_a_shared_model():
    model = nn.Linear(2, 1, bias=False).share_memory()
    optimizer = optim.SGD(model.parameters(), 1, 0.5)
    optimizer.state[model.weight]["momentum_buffer"] = torch.zeros(1, 2)
    velocity = optimizer.state[model.weight]["momentum_buffer"].share_memory_()
    model.weight.data.zero_()

    def train():
        model(Variable(square())).sum().backward()
        optimizer.step()

    worker = torch.multiprocessing.get_context("fork").Process(target=train)
    worker.start()
    worker.join()
    assert model.weight.data.tolist() == (-velocity).tolist() == [[-4, -7]]


def test_the_original_is_never_imported(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)  # which makes importing it fail
    torch.save([nn.Linear(1, 1), torch.Size([1]), torch.FloatTensor], tmp_path / "m")
    assert isinstance(torch.load(tmp_path / "m")[0], nn.Linear)


def test_numpy_gives_tensors_from_0_3_on(install):
    assert (np.abs(-square()).type(), np.isnan(square()).sum()) == ("torch.FloatTensor", 0)
    install("torch", "0.2")
    assert type(np.abs(square())) is np.ndarray


def test_arguments_that_later_releases_moved():
    table, words = Variable(square()), Variable(torch.LongTensor([1, 1]))
    close(F.embedding_bag(table, words, Variable(torch.LongTensor([0])), mode="sum"), [[6, 10]])
    close(F.embedding(words, table, 1, 1)[0], [3 / 8, 5 / 8])
    assert square().kthvalue(2, False)[0].tolist() == [2, 5]
    assert square().median(keepdim=False)[0].tolist() == [1, 3]
    assert nn.MaxPool2d(3).stride == 3


def test_a_loss_for_each_row_of_several_labels():
    labels = Variable(torch.LongTensor([[0, -1], [0, -1]]))
    close(F.multilabel_margin_loss(Variable(square()), labels, reduce=False), [1, 1.5])


@pytest.mark.parametrize(("padding", "slope"), [(-1, 2), (1, 0)])
def test_an_embedding_lends_its_function(padding, slope):
    layer, words = nn.Embedding(2, 1), Variable(torch.LongTensor([1]))
    lookup, options = layer._backend.Embedding, (padding, None, 2, False, False)
    lookup.apply(words, layer.weight, *options).sum().backward()
    lookup(*options)(words, layer.weight).sum().backward()
    assert layer.weight.grad.data.tolist() == [[0], [slope]]


def test_a_static_backward_may_run_a_graph_of_its_own():
    class Recomputed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x
            return x * x

        @staticmethod
        def backward(ctx, slope):
            again = Variable(ctx.x, requires_grad=True)
            (again * again).backward(slope)
            return again.grad

    x = Variable(square(), requires_grad=True)
    Recomputed.apply(x).sum().backward()
    close(x.grad, 2 * square())
    assert not x.grad.requires_grad
    assert torch.autograd.gradcheck(lambda x: x > 0, [x])


def through_a_file(x):
    torch.save(x, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("copied", [copy.deepcopy, through_a_file])
@pytest.mark.parametrize("kind", [optim.Adam, optim.Adagrad, optim.LBFGS])
def test_a_copied_optimizer_goes_on_as_the_first_does(kind, copied):
    def step(x, optimizer):
        def closure():
            optimizer.zero_grad()
            (loss := (x**4).sum()).backward()
            return loss

        optimizer.step(closure)
        return x

    x = nn.Parameter(square())
    pair = x, kind([x], 0.5, *[2] * (kind is optim.LBFGS))
    step(*pair)
    twins = copied(pair)
    close(step(*twins), step(*pair))


def test_adagrad_has_sums_to_set_before_its_first_step():
    optimizer = optim.Adagrad([x := nn.Parameter(torch.zeros(1))], 1)
    optimizer.state[x]["sum"].fill_(16)
    (3 * x).backward()
    optimizer.step()
    close(x, [-3 / 5])


def test_a_module_named_like_its_function_imports_and_hides_nothing(install):
    install("torch")
    for path in ("autograd.gradcheck", "nn.utils.weight_norm", "nn.parallel.data_parallel"):
        package, _, name = f"torch.{path}".rpartition(".")
        inner = getattr(importlib.import_module(f"torch.{path}"), name)
        assert getattr(importlib.import_module(package), name) is inner


def test_tied_weights_load_under_either_name():
    model = nn.Sequential(layer := nn.Linear(2, 2), layer)
    model.load_state_dict(model.state_dict() | {"0.weight": square()})
    close(layer.weight, square())


def test_a_negative_target_adds_no_divergence():
    close(F.kl_div(Variable(square()[0]), Variable(torch.Tensor([-1, 1]))), [-1])


def test_a_backward_hook_is_never_skipped():
    model = nn.Module()
    model.forward = lambda x: {"y": x}
    model.register_backward_hook(print)
    with pytest.raises(NotImplementedError, match="backward hook and a dict"):
        model(Variable(square()))


@pytest.mark.parametrize("change", [{"_rule": nn.Linear}, {"param_groups": nn.ModuleList()}])
def test_a_file_gives_an_optimizer_only_data(change, monkeypatch):
    optimizer = optim.SGD([nn.Parameter(square())], 1)
    state = optimizer.__getstate__() | change
    monkeypatch.setattr(optim.SGD, "__getstate__", lambda self: state)
    with pytest.raises(RuntimeError, match=r"replaces _rule|stands for a list"):
        through_a_file(optimizer)


def test_a_tensor_shares_an_array_of_its_own_dtype():
    array = np.zeros(2, "f")
    same, other = torch.Tensor(array), torch.DoubleTensor(array)
    array[0] = 1
    same[1] = 2
    assert array.tolist() == same.tolist() == [1, 2] and other.tolist() == [0, 0]


def test_a_write_into_windows_is_never_lost():
    windows = torch.arange(0, 4).unfold(0, 2, 2)
    assert windows.tolist() == [[0, 1], [2, 3]]
    with pytest.raises((ValueError, RuntimeError), match=r"read-only|broadcast"):
        windows.zero_()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_shared_memory_stays_shared_through_a_queue():
    shared, context = torch.zeros(2, 2).share_memory_(), torch.multiprocessing.get_context("fork")
    queue = context.SimpleQueue()
    worker = context.Process(target=lambda: queue.get().fill_(3))
    worker.start()
    queue.put(shared[1])
    worker.join()
    assert shared.tolist() == [[0, 0], [3, 3]]
    with pytest.raises(NotImplementedError, match="spawned"):
        torch.multiprocessing.get_context("spawn").Process(target=print, args=[shared]).start()


def test_inner_modules_of_the_time(install):
    install("torch")
    assert importlib.import_module("torch.legacy.nn.Module").Module is legacy.Module
    unexpand = importlib.import_module("torch.autograd._functions.utils").maybe_unexpand
    assert unexpand(Variable(torch.ones(4, 2, 3)), (2, 1)).data.tolist() == [[12], [12]]
    product, inputs = legacy.MV(True), [square(), torch.Tensor([1, -1])]
    assert product.forward(inputs).tolist() == [-2, -3]
    assert product.backward(inputs, torch.ones(2))[1].tolist() == [3, 8]
    close(legacy.MM(False, True).forward([square(), square()]), [[5, 13], [13, 34]])


@pytest.mark.parametrize("how", ["parameter", "transposed", "assigned"])
def test_weights_that_are_tied_through_data_take_both_steps(how):
    a, b = nn.Parameter(square()), nn.Parameter(torch.zeros(2, 2))
    if how == "assigned":
        b.data = a.data
    else:
        b = nn.Parameter(a.data.t() if how == "transposed" else a.data)
    optimizer = optim.SGD([a, b], 1)
    for _ in range(2):
        optimizer.zero_grad()
        (a.sum() + 2 * b.sum()).backward()
        optimizer.step()
    assert a.data.tolist() == (square() - 6).tolist()
    assert (b.data.t() if how == "transposed" else b.data).tolist() == a.data.tolist()
    assert (a.grad.data.tolist(), b.grad.data.tolist()) == ([[1, 1]] * 2, [[2, 2]] * 2)


def test_leaves_stay_views_of_a_flat_vector():
    flat, p = torch.arange(0, 6), nn.Parameter(torch.zeros(2, 2))
    leaf, p.data = Variable(flat[:2], requires_grad=True), flat[2:].view(2, 2)
    kept, p.data = p.data, square()
    p.data = kept
    flat.mul_(2)
    ((leaf * leaf).sum() + p.sum()).backward()
    optim.SGD([leaf, p], 1).step()
    assert leaf.grad.data.tolist() == [0, 4] and flat.tolist() == [0, -2, 3, 5, 7, 9]
