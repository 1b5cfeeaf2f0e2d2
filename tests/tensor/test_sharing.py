"""Tensors and NumPy arrays that share their elements."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fusile as fs

VIEWS = [
    lambda x: x,
    lambda x: x[1],
    lambda x: x[1, 2, 0, ...],
    lambda x: x.T[::-1, None, 1:],
    lambda x: x[::-1, ::-2].swapaxes(0, 2),
    lambda x: x.reshape(6, 4)[2:, 1],
    lambda x: x[:, 3:0],
]


@pytest.mark.parametrize("view", VIEWS)
def test_writes_show_on_both_sides_and_not_in_earlier_results(view):
    model = np.arange(24.0).reshape(2, 3, 4)
    x = fs.asarray(model)
    before, array = x + 0, view(x).numpy(copy=False)
    for target in array, view(model):
        target += 100
    assert_array_equal(x, model)
    for target in x, model:
        target[1] *= 2
    assert_array_equal(array, view(model), strict=True)
    assert_array_equal(before, np.arange(24.0).reshape(2, 3, 4))


@pytest.mark.parametrize("size", [3, 50_000])
def test_a_tensor_follows_the_array_that_it_was_made_from(size):
    array = np.zeros((size, 2), np.float32)[:, 0]
    x = fs.asarray(array, copy=False)
    before = x + 1
    array[-1] = 5
    assert (float(x.sum()), float(before.sum())) == (5, size)
    x[0] = 7
    assert array[0] == 7
    assert x.numpy(copy=False) is array is np.asarray(x, copy=False)


def test_sharing_ends_with_the_array_and_keeps_its_last_write():
    x = fs.zeros(3)
    row = x.numpy(copy=False)[1:]
    x += 1
    row[0] = 9
    del row
    x += 1
    x += 1
    assert x._node.buffer is None  # it is lazy again
    assert x.tolist() == [3, 11, 3]


def test_a_gradient_is_that_of_the_values_that_forward_saw():
    array = np.array([1, 2], np.float32)
    x = fs.asarray(array, copy=False, requires_grad=True)
    loss = (x * x).sum()
    array[:] = 10
    (loss + 3 * x.sum()).backward()
    assert x.grad.tolist() == [5, 7]
    fs.optim.SGD([x], 1).step()
    assert array.tolist() == [5, 3]


def test_jit_reads_and_writes_shared_tensors():
    array = np.ones(2, np.float32)
    x = fs.asarray(array, copy=False)
    double = fs.jit(lambda: x.mul_(2).sum())
    assert float(double()) == 4
    array[0] = 0
    assert (float(double()), array.tolist()) == (4, [0, 4])


@pytest.mark.parametrize("layout", [np.transpose, lambda a: a[::2, :3], lambda a: a[1:]])
def test_a_reshape_of_a_shared_array_copies_where_numpys_does(layout):
    a = layout(np.arange(24.0).reshape(4, 6))
    flat = fs.asarray(a, copy=False).reshape(-1).numpy(copy=False)
    assert flat.tolist() == a.ravel().tolist()
    assert np.shares_memory(flat, a) == np.shares_memory(a.reshape(-1), a)


def test_what_cannot_be_shared_is_refused():
    for source, dtype in [([1.0], None), (np.ones(1), fs.float32), (np.ones(1, ">f4"), None)]:
        with pytest.raises(ValueError, match="has to be copied"):
            fs.asarray(source, dtype, copy=False)
    x = fs.asarray(array := np.broadcast_to(1.0, 3), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    assert x.tolist() == array.tolist() == [1, 1, 1]


def test_dlpack_shares_unless_told_to_copy():
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    x, twin = fs.from_dlpack(array.T), fs.from_dlpack(array.T, copy=True)
    exported, copied = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    x += 1
    assert_array_equal(exported, array.T, strict=True)
    assert_array_equal(array, np.arange(1, 7).reshape(2, 3))
    assert_array_equal(twin, copied)
    assert_array_equal(copied + 1, exported)


def test_a_small_view_of_a_shared_tensor_does_not_touch_the_rest():
    array = np.zeros((100, 3), np.float32)
    x = fs.asarray(array, copy=False)
    whole, before = x._node, x[5] + 1
    array[5] = 2
    x[6] = x[5] * 2
    assert (x[6].numpy(copy=False).tolist(), x._node) == ([4, 4, 4], whole)
    assert (float(x.sum()), before.tolist()) == (18, [1, 1, 1])


def test_single_elements_are_written_in_place_unless_the_old_ones_are_wanted():
    x = fs.asarray(np.zeros((2, 3), np.int8))
    x[1, -1] = 7
    assert x._node.buffer is not None
    shown, earlier = np.asarray(x), x + 0
    x[0, 0] = 1
    assert (shown.sum(), int(earlier.sum()), x.tolist()) == (7, 7, [[1, 0, 0], [0, 0, 7]])
    with pytest.raises(OverflowError):
        x[0, 0] = 300


def test_a_shared_array_in_any_order_can_be_ravelled():
    array = np.arange(6.0).reshape(2, 3).T
    assert fs.asarray(array, copy=False).ravel().tolist() == array.ravel().tolist()
