"""Large shared arrays, which ops read in place."""

import ctypes
import mmap
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.op_table import OPS

import fusile as fs
from fusile._backends import memory
from fusile._base import settings
from fusile._tensor import borrowing, sharing
from fusile._tensor.storage import base_of

ROWS = np.array([5, 3, 5, 255])

LAYOUTS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.T,
    "backwards": lambda a: a[::-1, ::-1],
    "last columns": lambda a: a[1:, 200:],
    "every other": lambda a: a[::2, 1::2],
    "uneven steps": lambda a: a[:, ::3][::-1],
    "three axes": lambda a: a.reshape(512, 2, 256)[:, ::-1, 3:].transpose(2, 1, 0)[None, :, 0],
    "overlapping": lambda a: np.lib.stride_tricks.sliding_window_view(a[0], 256),
    "broadcast": lambda a: np.broadcast_to(a, (3, 512, 512)),
}


def table():
    return np.random.default_rng(0).integers(-9, 9, (512, 512)).astype(np.float64)


@pytest.fixture
def passes(monkeypatch):
    """Lists the copies and comparisons of large arrays."""
    found, copy_of, end = [], memory.Buffer.copy_of, memory.Loan.end

    def copied(array, dtype):
        found.extend(["copy"] * (array.nbytes >= borrowing.SMALLEST_BORROWED))
        return copy_of(array, dtype)

    monkeypatch.setattr(memory.Buffer, "copy_of", copied)
    monkeypatch.setattr(memory.Loan, "end", lambda self: (found.append("copy"), end(self)))
    compare = sharing._memcmp
    monkeypatch.setattr(sharing, "_memcmp", lambda *x: (found.append("compare"), compare(*x))[1])
    return found


@pytest.mark.parametrize("name", LAYOUTS)
def test_results_have_the_values_at_their_call(name):
    array, model = LAYOUTS[name](whole := table()), LAYOUTS[name](table())
    x = fs.asarray(array, copy=False)
    results = x.sum(-1), x + 1, x.copy(), np.asarray(x), x.reshape(-1).copy()
    whole[...] = 7
    for result, expected in zip(results, [model.sum(-1), model + 1, model, model, model.ravel()]):
        assert_array_equal(result, expected)
    assert_array_equal(x, np.full(model.shape, 7))


@pytest.mark.parametrize("name", list(LAYOUTS)[:5])
def test_reading_or_writing_little_takes_no_pass_over_the_array(name, passes):
    array, model = LAYOUTS[name](table()), LAYOUTS[name](table())
    x = fs.from_dlpack(array)
    picked = x[ROWS]
    x[ROWS[1:]] = model[ROWS[1:]] = -picked.numpy()[1:]
    x[9, 2:] += 1
    model[9, 2:] += 1
    x.index_add_(0, ROWS, picked)
    np.add.at(model, ROWS, picked.numpy())
    array[3] += 2
    model[3] += 2
    assert_array_equal(x[ROWS], model[ROWS])
    assert_array_equal(array, model)
    assert not passes


def test_no_op_sees_a_later_write(monkeypatch):
    monkeypatch.setattr(borrowing, "SMALLEST_BORROWED", 1)
    monkeypatch.setattr(settings, "backend", "reference")
    for op in OPS:
        sample, arrays = op.drawn(op.samples)[0], []

        def shared(array, arrays=arrays):
            arrays.append(array.copy(order="F"))
            return fs.asarray(arrays[-1], copy=False)

        got, wanted = (sample.map(np.ndarray, f).apply(op.function) for f in (shared, fs.asarray))
        pairs = zip(got, wanted) if isinstance(got, list | tuple) else [(got, wanted)]
        pairs = [(x, y) for x, y in pairs if isinstance(x, fs.Tensor) and not base_of(x)._alias]
        for array in arrays:
            array[...] = 0
        for x, y in pairs:
            assert_allclose(x, y, 1e-12, 1e-12, err_msg=op.name)


def test_jit_borrows_tensors_and_arrays_and_returns_neither(passes):
    array = table()
    x, total, same = (
        fs.from_dlpack(array),
        fs.jit(lambda x: fs.sum(x)),
        fs.jit(lambda x: fs.array(x)),
    )
    for argument in x, array:
        total(argument), same(argument)
        passes.clear()
        array[0, 0] += 1
        assert total(argument).item() == array.sum()
        assert not passes
        result, expected = same(argument), array.copy()
        array[0, 0] += 1
        assert_array_equal(result, expected)


def test_borrowed_memory_is_never_overwritten_as_if_it_were_dead():
    array = table()
    changed = fs.from_dlpack(array).index_add(0, [1], fs.ones((1, 512)))
    bump = fs.jit(lambda x: x.add_(1).sum())
    x = fs.from_dlpack(other := table())
    assert changed.sum().item() == array.sum() + 512
    assert_array_equal(array, table())
    assert [bump(x).item() for _ in range(2)] == [array.sum() + k * array.size for k in (1, 2)]
    assert_array_equal(other, array + 2)


def test_a_write_may_read_what_it_overwrites_and_a_formula_takes_one_copy(passes):
    array, model = table(), table()
    x = fs.from_dlpack(array)
    before = x * x + x
    assert passes.count("copy") == 1
    x[1:] = x[:-1]
    x += x.T
    assert_array_equal(before, model * model + model)
    model[1:] = model[:-1]
    assert_array_equal(array, model + model.T)


def test_gradients_use_the_values_of_the_forward_pass():
    array, w = table(), fs.ones(512, dtype=fs.float64, requires_grad=True)
    leaf = fs.from_dlpack(array).requires_grad_()
    loss = (fs.from_dlpack(array) * w).sum() + (leaf * leaf).sum()
    array[...] = 0
    loss.backward()
    assert_allclose(w.grad, table().sum(0))
    assert_allclose(leaf.grad, 2 * table())


def test_a_parameter_is_borrowed_where_no_gradient_is_recorded(passes):
    array = table()
    x = fs.from_dlpack(array).requires_grad_()
    passes.clear()
    with fs.no_grad():
        x[ROWS] = x[ROWS] + 1
    assert not passes
    assert_array_equal(array[ROWS], table()[ROWS] + 1)
    (x * x).sum().backward()
    assert_array_equal(x.grad, 2 * array)


def test_a_tensor_hands_its_memory_over_and_takes_it_back(passes):
    x = fs.asarray(table())
    passes.clear()
    for turn in 1, 2:
        array = x.numpy(copy=False)
        array[0] += 1
        del array
        assert x[0].tolist() == (table()[0] + turn).tolist()
    assert not passes
    shown, earlier = np.asarray(x), x[:1] + 0
    x.numpy(copy=False)[...] = 0
    assert_array_equal(shown[1:], table()[1:])
    assert_array_equal(earlier, table()[:1] + 2)


def test_no_result_keeps_the_array_alive():
    array = table()
    seen, x = weakref.ref(array), fs.from_dlpack(array)
    results = x[ROWS], x + 1
    del array, x
    assert seen() is None
    assert_array_equal(results[1][ROWS], table()[ROWS] + 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_kernels_read_nothing_past_the_end_of_an_array():
    block = np.frombuffer(mmap.mmap(-1, (1 << 20) + 2 * mmap.PAGESIZE), np.uint8)
    for page in 0, block.size - mmap.PAGESIZE:
        address = ctypes.c_void_p(block.ctypes.data + page)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = block[mmap.PAGESIZE : -mmap.PAGESIZE].view(np.float32)[-509 * 515 :].reshape(509, 515)
    array[...] = 1
    x = fs.from_dlpack(array)
    assert_array_equal(x @ fs.ones((515, 3)), np.full((509, 3), 515))
    assert_array_equal(x.sum(0), np.full(515, 509))
