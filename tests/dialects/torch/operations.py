"""Operations on Tensors, and their gradients on Variables."""

import numpy as np
import torch
from torch.autograd import Variable


def noise(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).randn(*shape).astype("float32"))


def values(x):
    """With one dimension at least, since only later releases can have none."""
    x = x.data if isinstance(x, Variable) else x
    return np.array(x.numpy(), ndmin=1)


def swept(table, *inputs):
    """Each expression on Tensors, and on Variables with the gradient of a weighted sum."""
    found = {}
    for name, function in table.items():
        leaves = [Variable(x.clone(), requires_grad=True) for x in inputs]
        y = function(*leaves)
        weights = Variable(noise(0, y.numel()).type_as(y.data))
        (y.contiguous().view(-1) * weights).sum().backward()
        slopes = [values(x.grad).ravel() for x in leaves if x.grad is not None]
        found[name], found[name + " slopes"] = values(y), np.concatenate(slopes)
    return found


def longs(*items):
    return Variable(torch.LongTensor(list(items)))


def case_pointwise():
    table = {
        "waves": lambda x, y: x.tan() + x.cos() * y.sinh() - y.cosh() + x.atan() + x.erf(),
        "arcs": lambda x, y: (x / 4).asin() + (y / 4).acos() + torch.atan2(x, y),
        "logs": lambda x, y: x.abs().log1p() + x.expm1() + y.abs().rsqrt() + y.reciprocal(),
        "steps": lambda x, y: x.frac() + y * (x.ceil() + x.floor() + x.trunc() + x.sign()),
        "rests": lambda x, y: x.fmod(0.7) + y.remainder(0.7) + x % 0.3,
        "powers": lambda x, y: x.abs() ** y + 2**y + x**3 + 1 / y - (3 - x),
        "lerp": lambda x, y: torch.lerp(x, y, 0.3),
        "pairs": lambda x, y: torch.max(x, y) * x.min(y) + x.clamp(max=0.1),
        "scaled": lambda x, y: torch.addcmul(x, 0.5, x, y).addcdiv(y, y + 9).sub(2, y),
        "in place": lambda x, y: (x * 2).add_(y).mul_(3).sigmoid_() + (-y).abs(),
        "broadcast": lambda x, y: x[:, :1] * y[0],
    }
    return swept(table, noise(1, 2, 3), noise(2, 2, 3))


def case_reductions():
    table = {
        "prod": lambda x: x.prod(1) + x.prod(),
        "spread": lambda x: x.var(0, unbiased=False) + x.std(),
        "norms": lambda x: x.norm(1, 1) + x.norm(3) + torch.dist(x, x * x),
        "renorm": lambda x: x.renorm(2, 0, 1.5),
        "min": lambda x: x.min(0, keepdim=True)[0] + x.min(),
        "median": lambda x: x.median(1)[0] + x.kthvalue(2, 1)[0],
        "sort": lambda x: x.sort(0)[0] + x.topk(4, largest=False)[0],
        "cumprod": lambda x: x.cumprod(1),
        "trace": lambda x: x.trace() * x.diag(1) + x[0, :3].diag().sum(0),
    }
    return swept(table, noise(3, 3, 4))


def case_shapes_and_picking():
    rows = Variable(torch.LongTensor([[1, 0, 2, 1], [2, 2, 0, 0]]))
    table = {
        "split": lambda x, y: torch.cat(x.split(3, 1)[::-1] + torch.unbind(x.unsqueeze(2), 1), 1),
        "unfold": lambda x, y: x.unfold(1, 2, 2),
        "triangles": lambda x, y: x.triu(1) - x.tril(),
        "narrow": lambda x, y: x.narrow(1, 1, 2).select(0, 2) * y.squeeze(0)[-1, ::2],
        "scatter": lambda x, y: x.clone().scatter_(0, rows, y),
        "scatter_add": lambda x, y: x.clone().scatter_add_(0, rows, y),
        "index_add": lambda x, y: x.clone().index_add_(0, longs(2, 2), y),
        "index_copy": lambda x, y: x.clone().index_copy_(0, longs(2, 0), y),
        "index_fill": lambda x, y: x.clone().index_fill_(1, longs(3), 5),
        "masked_scatter": lambda x, y: x.clone().masked_scatter_(x > 0.5, y),
        "masked_select": lambda x, y: x.masked_select(y[0] > 0),
        "advanced": lambda x, y: x[[0, 2], [1, 1]] + x[longs(1, 0)][:, 0] + y.take(longs(5, 0)),
        "cross": lambda x, y: torch.cross(x[:2, :3], y[:, :3]),
    }
    return swept(table, noise(4, 3, 4), noise(5, 2, 4))


def case_filling_a_variable_of_zeros():
    def filled(x, start):
        out = Variable(start)
        for k in range(2):
            out[k] = x[k] * x[k + 1]
        out[:, 1] += x[0, :2]
        return out

    table = {
        "fresh": lambda x: filled(x, torch.zeros(2, 3)),
        "borrowed": lambda x: filled(x, (x[:2] * 0).data),
    }
    return swept(table, noise(6, 3, 3))


def case_integers_and_masks():
    a, b = torch.LongTensor([[7, -7, 2], [2, 2, 9]]), torch.LongTensor([2, 2, -4])
    mask, halves = a > 2, torch.Tensor([0.4, 1.5, -3.5])
    found = {
        "divided": a / b,
        "rests": torch.stack([a.fmod(3), a % 3, a * 2 - b, a & 3, a << 1]),
        "logic": torch.stack([~mask, mask | (a < 0), mask ^ (a == 2), 1 - mask]),
        "nonzero": mask.nonzero(),
        "mode": a.mode(1)[0],
        "round": halves.round(),
        "histc": noise(7, 20).histc(4),
        "ramps": torch.cat(
            [torch.range(1, 2, 0.5), torch.logspace(0, 2, 3), torch.arange(0.0, 2.5)]
        ),
    }
    facts = [bool(mask.any()), bool(mask.all()), torch.equal(a, a.clone()), a.t().is_contiguous()]
    return dict({name: values(x) for name, x in found.items()}, facts=facts)


def case_storages_and_resizing():
    x = noise(8, 3, 4).clone()
    part = x[1:, 1]
    same = torch.Tensor().set_(x.storage(), 2, torch.Size([2, 2]), (4, 1))
    same.mul_(10)
    x.storage()[5] = 1
    turned = x.clone().t_().unsqueeze_(0)
    grown = x.clone().resize_(4, 4)[:3]
    pixels = torch.ByteTensor(torch.ByteStorage.from_buffer(b"abc"))
    best, place = torch.Tensor(), torch.LongTensor()
    torch.max(x, 1, out=(best, place))
    found = {"x": x, "part": part, "turned": turned, "grown": grown, "pixels": pixels}
    found.update(best=best, place=place)
    facts = [part.storage_offset(), part.storage().size(), *part.stride(), *turned.stride()[1:]]
    return dict({name: values(t) for name, t in found.items()}, facts=facts)


def case_factorisations():
    a, b = noise(9, 3, 3).double(), noise(10, 3, 2).double()
    square, stack = a.mm(a.t()) + torch.eye(3).double(), noise(11, 2, 3, 3).double()
    (levels, axes), (u, s, v), (q, r) = square.symeig(True), b.svd(), b.qr()
    factors, pivots = stack.btrifact()
    found = {
        "lu": torch.gesv(b, a)[1],
        "potri": square.potrf().potri(),
        "potrs": torch.potrs(b, square.potrf(False), False),
        "trtrs": torch.cat([torch.trtrs(b, a)[0], torch.trtrs(b, a, False, True, True)[0]]),
        "symeig": torch.cat([levels, a.symeig()[0], axes.abs().contiguous().view(-1)]),
        "svd": torch.cat([u.mm(s.diag()).mm(v.t()), q.mm(r), s.view(1, 2)]),
        "btrifact": factors,
        "pivots": pivots,
        "btrisolve": b.t().contiguous().btrisolve(factors, pivots),
        "btriunpack": torch.stack(torch.btriunpack(factors, pivots)),
    }
    return {name: values(x) for name, x in found.items()}


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        signs = x.sign()
        ctx.mark_non_differentiable(signs)
        return x.mul_(2), signs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, slope, unused):
        return slope * 2 + unused


class ThroughNumPy(torch.autograd.Function):
    def forward(self, x):
        result = torch.from_numpy(np.exp(values(x)))
        self.save_for_backward(result)
        return result

    def backward(self, slope):
        return slope.new(values(slope) * values(self.saved_tensors[0]))


def case_functions():
    def dirty(x):
        y = x + 1
        return Doubled.apply(y)[1] * y

    return swept({"dirty": dirty, "numpy": lambda x: ThroughNumPy()(x) * x}, noise(12, 4))


def case_distributions():
    kinds = torch.distributions
    table = {
        "bernoulli": lambda x: kinds.Bernoulli(x.sigmoid()).log_prob((x > 0).float()),
        "categorical": lambda x: kinds.Categorical(x.exp()).log_prob(longs(2, 0)),
        "normal": lambda x: kinds.Normal(x[0], x[1].exp()).log_prob(Variable(noise(1, 3))),
    }
    return swept(table, noise(13, 2, 3))


def case_a_list_of_sequences_indexes_several_axes():
    x, rows = torch.arange(0, 9).float().view(3, 3), torch.LongTensor([0, 2])
    keys = [[rows, rows], [[0, 1], [1, 2]], [slice(None), [2]], [2, 0]]
    return {str(k): x[key].numpy() for k, key in enumerate(keys)}
