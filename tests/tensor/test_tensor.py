"""The tensor as a Python object: dtypes, operators, methods and protocols."""

import copy
import itertools
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusile as fs

pytestmark = pytest.mark.usefixtures("backend")

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [fs.float16, fs.bfloat16, fs.float32, fs.float64]


def assert_same(tensor, array):
    assert isinstance(tensor, fs.Tensor)
    assert_array_equal(np.asarray(tensor), array, strict=True)


def sum_dtype(a, b):
    dtype = fs.add(*[fs.ones(1, dtype=x) if isinstance(x, np.dtype) else x for x in (a, b)]).dtype
    assert dtype == fs.result_type(a, b) == fs.result_type(b, a)
    return dtype


def test_promotion_is_numpys_except_that_integers_never_widen_floats():
    for a, b in itertools.product([fs.bool, *INTEGERS], repeat=2):
        assert sum_dtype(a, b) == np.promote_types(a, b)
        assert fs.can_cast(a, b) == np.can_cast(a, b)
    for a, b in itertools.product([fs.bool, *INTEGERS, 1, 1.5], FLOATS):
        assert sum_dtype(a, b) == b
    for a in INTEGERS:
        assert (sum_dtype(a, 1), sum_dtype(a, 1.5)) == (a, fs.float32)
    assert sum_dtype(fs.float16, fs.bfloat16) == fs.float32
    assert sum_dtype(fs.float32, fs.float64) == fs.float64


def test_numpy_scalars_have_dtypes_but_float64_is_a_python_float():
    for a, b in itertools.product([fs.bool, *INTEGERS], INTEGERS):
        assert sum_dtype(a, b.type(1)) == np.promote_types(a, b)
    small = np.uint8([200])
    for function in (operator.mul, operator.pow, lambda a, b: b - a):
        assert_same(function(fs.asarray(small), np.int64(2)), function(small, np.int64(2)))
    assert sum_dtype(fs.float16, np.float32(1)) == fs.float32
    assert sum_dtype(fs.float32, np.sqrt(2)) == sum_dtype(fs.float32, np.int64(2)) == fs.float32


@pytest.mark.parametrize("dtype", [fs.float16, fs.bfloat16])
@pytest.mark.parametrize(
    ("name", "number"),
    [
        ("divide", 100_000),
        ("multiply", 1e-8),
        ("pow", 0.77),
        ("remainder", 0.3),
        ("subtract", 2049),
    ],
)
def test_numbers_and_integers_are_not_rounded_to_a_half_type(dtype, name, number):
    a = np.array([1000, 2048, 30000]).astype(dtype)
    wanted = getattr(np, name)(a.astype(np.float32), number).astype(dtype)
    for other in [number, fs.asarray(number)] if isinstance(number, int) else [number]:
        assert_same(getattr(fs, name)(fs.asarray(a), other), wanted)


def test_in_place_formulas_round_a_half_once():
    x = fs.asarray([1000.0], fs.float16)
    assert x.clone().addcmul_(x, x, value=1e-3).item() == 2000
    assert x.clone().addcdiv_(x, 0.01, value=1e-3).item() == 1100
    assert (60 * x).lerp_(-60 * x, 0.25).item() == 30000
    assert (-60 * x).add_(x, alpha=100).item() == 40000


def test_a_half_mean_by_hand_and_its_gradient():
    x = fs.full(100_000, 0.01, fs.float16, requires_grad=True)
    (mean := x.sum() / x.numel()).backward()
    assert mean.item() == pytest.approx(0.01, rel=1e-3)
    assert x.grad[0].item() == np.float16(1e-5)


def test_questions_about_dtypes_and_shapes():
    for dtype in INTEGERS:
        ours, numpys = fs.iinfo(dtype), np.iinfo(dtype)
        assert (ours.bits, ours.min, ours.max) == (numpys.bits, numpys.min, numpys.max)
    ours, numpys = fs.finfo(fs.ones(1)), np.finfo(np.float32)
    assert (ours.eps, ours.min, ours.tiny) == (numpys.eps, numpys.min, numpys.tiny)
    assert fs.finfo(fs.bfloat16).eps == 2**-7
    kinds = ["bool", "signed integer", "integral", "real floating", "numeric", ("bool", fs.int8)]
    for dtype, kind in itertools.product([fs.bool, fs.float32, *INTEGERS], kinds):
        assert fs.isdtype(dtype, kind) == np.isdtype(dtype, kind)
    assert fs.broadcast_shapes((3, 1), (0,), ()) == (3, 0)
    assert list(fs.__array_namespace_info__().dtypes(kind="real floating")) == [
        "float32",
        "float64",
    ]


def test_floats_saturate_on_their_way_to_integers():
    x = fs.asarray([-1e9, -1.9, 1.9, 1e9, fs.nan, fs.inf])
    assert x.astype(fs.int8).tolist() == [-128, -1, 1, 127, 0, 127]


OPERATORS = "add sub mul floordiv mod pow matmul and or xor lshift rshift lt le gt ge eq ne"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators(name):
    function = getattr(operator, f"__{name}__")
    a, b = np.array([[5, -3], [2, 7]]), np.array([[1, 2], [2, 3]])
    x, y, wanted = fs.asarray(a), fs.asarray(b), function(a, b)
    for left, right in [(x, y), (a, y), (x, b), (a.tolist(), y)]:
        assert_same(function(left, right), wanted)
    if in_place := getattr(operator, f"__i{name}__", None):
        assert in_place(x, y) is x
        assert_same(x, wanted)


def test_other_operators():
    x = fs.asarray([-3, 4])
    found = [-x, +x, abs(x), ~x, x / 2, 12 / x, *divmod(x, 3)]
    wanted = [[3, -4], [-3, 4], [3, 4], [2, -5], [-1.5, 2], [-4, 3], [-1, 1], [0, 1]]
    assert [y.tolist() for y in found] == wanted
    assert 4 in x and 5 not in x
    assert operator.eq(x, None) is False
    assert len({x, x[:], x}) == 2
    with pytest.raises(TypeError):
        x + "text"


@pytest.mark.parametrize(
    ("method", "arguments", "wanted"),
    [
        ("add_", [2], [[3, 4], [5, 6]]),
        ("sub_", [[1, 2]], [[0, 0], [2, 2]]),
        ("mul_", [2], [[2, 4], [6, 8]]),
        ("div_", [2], [[0.5, 1], [1.5, 2]]),
        ("clamp_", [2, 3], [[2, 2], [3, 3]]),
        ("addcmul_", [[1, 2], 3], [[4, 8], [6, 10]]),
        ("addcdiv_", [[1, 2], 2], [[1.5, 3], [3.5, 5]]),
        ("lerp_", [5, 0.25], [[2, 2.75], [3.5, 4.25]]),
        ("scatter_", [1, [[1], [0]], 9], [[1, 9], [9, 4]]),
        ("scatter_add_", [0, [[1], [1]], [[1, 7], [2, 7]]], [[1, 2], [6, 4]]),
        ("zero_", [], [[0, 0], [0, 0]]),
        ("fill_", [7], [[7, 7], [7, 7]]),
        ("copy_", [[8, 9]], [[8, 9], [8, 9]]),
        ("masked_fill_", [[True, False], 0], [[0, 2], [0, 4]]),
        ("index_add_", [0, [1, 1], [[1, 1], [2, 2]]], [[1, 2], [6, 7]]),
    ],
)
def test_in_place_methods_write_through_views(method, arguments, wanted):
    base = fs.arange(5.0)
    view = base[1:].reshape(2, 2)
    assert getattr(view, method)(*arguments) is view
    assert base.tolist() == [0, *wanted[0], *wanted[1]]


def test_pytorchs_methods():
    a = np.arange(24.0).reshape(2, 3, 4)
    x, flat = fs.asarray(a), fs.asarray(a.ravel())
    assert_same(flat.view_as(x), a)
    assert_same(x.mT.reshape_as(flat), a.mT.ravel())
    assert_same(flat.unflatten(0, (2, -1, 4)), a)
    assert_same(x[0].expand_as(x), a[[0, 0]])
    assert_same(x.unbind(dim=1)[2].t(), a[:, 2].T)
    assert_same(x.index_select(2, [3, 0]), a[..., [3, 0]])
    assert_same(x.norm(1, dim=-1), a.sum(-1))
    assert_same(x.ge(3) & x.ne(5), (a >= 3) & (a != 5))
    assert_same(fs.arange(2).type_as(x) + x.new_ones(1, 2), np.array([[1.0, 2.0]]))
    assert_same(x.new_full((2,), 0.1), np.full(2, 0.1))
    assert x.new_tensor([1], dtype=fs.int8).dtype == fs.int8


def test_gather_and_scatter_never_broadcast_their_indices():
    x, index = fs.arange(12.0).reshape(3, 4), fs.asarray([[3, 3, 0]])
    assert x.gather(1, index).tolist() == [[3, 3, 0]]
    assert x.scatter_add(-1, index, x + 1).tolist() == [[3, 1, 2, 6], *x[1:].tolist()]
    assert fs.gradcheck(lambda x: x.scatter_add(1, index, x.gather(1, index) ** 2), x.double())
    for call in lambda: x.gather(0, fs.zeros((1, 5), int)), lambda: x.scatter(1, index, x[:, :2]):
        with pytest.raises(ValueError, match="shape"):
            call()
    with pytest.raises(IndexError):
        x.scatter(0, index, 1)


def test_methods_in_both_traditions():
    a = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    x = fs.asarray(a)
    assert (x.size, x.numel(), x.ndim, x.dim(), x.nbytes, len(x)) == (6, 6, 3, 3, 24, 1)
    assert_same(x.sum(dim=1, keepdim=True), a.sum(1, keepdims=True))
    assert_same(x.permute(2, 0, 1), a.transpose(2, 0, 1))
    assert_same(x.mT.unsqueeze(dim=0), a.mT[None])
    assert_same(x.expand(4, -1, -1), a.repeat(4, 0))
    assert_same(x.view(3, -1).long(), a.reshape(3, 2).astype(np.int64))
    assert x.to("cpu", fs.float32) is x.float() is x.contiguous() is x
    x[0, :, ::-1].sort()
    assert_same(x, a[..., ::-1])


def test_arrays_are_snapshots_in_both_directions():
    a = np.zeros(100, np.float32)
    x = fs.asarray(a)
    a += 1
    seen, own = np.asarray(x), x.numpy()
    own += 2
    x[3] = 5
    assert (x.sum().item(), seen.sum()) == (5, 0)
    assert not seen.flags.writeable


def test_any_layout_of_array_is_accepted():
    a = np.arange(24.0).reshape(4, 6)
    for odd in (a.T, a[::-1, ::2], a.astype(">f8"), np.broadcast_to(a[0], (3, 6))):
        assert_same(fs.asarray(odd), odd.astype(float))


def test_numpy_functions_read_tensors_and_cannot_write_them():
    x = fs.asarray([1.0, 4.0])
    assert_array_equal(np.sqrt(x), [1, 2])
    assert x.__array_namespace__() is fs
    with pytest.raises(TypeError, match="cannot write into a tensor"):
        np.sqrt(x, out=x)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
@pytest.mark.parametrize("dtype", [fs.bfloat16, fs.float64])
def test_copies_are_independent_leaves(clone, dtype):
    x = (fs.asarray([[1, 2], [3, 4]], dtype, requires_grad=True) * 2).T
    twin = clone(x)
    x[0] = 0
    assert twin.dtype is dtype and twin.requires_grad and twin.is_leaf
    assert twin.tolist() == [[2, 6], [4, 8]]


def test_python_numbers():
    assert (round(fs.asarray(2.5)), round(fs.asarray([1.26], fs.float64), 1)) == (2, 1.3)
    x = fs.asarray([1.5, 2.5])
    assert (float(x[0]), int(x[1]), bool(x[0] > 2), f"{x[1]:.2f}") == (1.5, 2, False, "2.50")
    assert "abc"[fs.argmax(x)] == "b"
    assert [item.item() for item in x] == [1.5, 2.5]
    for convert, kind in [(bool, ValueError), (float, TypeError), (operator.index, TypeError)]:
        with pytest.raises(kind, match=r"\[2\]|\(2,\)"):
            convert(x)


def test_printing():
    assert repr(fs.eye(2)) == "tensor([[1., 0.],\n        [0., 1.]])"
    assert repr(fs.ones(1, dtype=fs.bfloat16)) == "tensor([1.], dtype=bfloat16)"
    assert repr(fs.zeros((0, 2))) == "tensor([], shape=(0, 2), dtype=float32)"
    assert str(fs.asarray(2.0, requires_grad=True)) == "tensor(2., requires_grad=True)"


def test_eval_finds_tensors_in_containers():
    x = fs.ones(2) + 1
    fs.eval(fs.ones(2), {"key": [(None, x)]})
    assert x._node.buffer is not None
