"""The order of contractions, random `einsum`s, and the BLAS forms on awkward operands."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile._graph.matmul import MATMUL
from fusile._graph.node import topological
from fusile._tensor.storage import read


def multiplications(subscripts, *shapes):
    """Counted in the graph, which is never evaluated."""
    result = read(fs.einsum(subscripts, *map(fs.ones, shapes)))
    nodes = topological([result], lambda node: node.inputs)
    return sum(x.size * x.inputs[0].shape[-1] for x in nodes if x.op is MATMUL)


def best_for_chain(sizes):
    return min(
        (
            best_for_chain(sizes[: k + 1]) + best_for_chain(sizes[k:]) + sizes[0] * n * sizes[-1]
            for k, n in enumerate(sizes[1:-1], 1)
        ),
        default=0,
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_chain_of_matrices_takes_the_best_order(seed):
    sizes = np.random.default_rng(seed).integers(5, 100, 7).tolist()
    found = multiplications("ab,bc,cd,de,ef,fg", *itertools.pairwise(sizes))
    assert found == best_for_chain(sizes)


def test_many_operands_take_a_good_order():
    letters = "abcdefghijklmnopqrst"
    subscripts = ",".join(letters[k : k + 2] for k in range(20))  # 19 matrices and a vector
    assert multiplications(subscripts, *[(50, 50)] * 19, (50,)) == 19 * 50**2


def test_random_einsums_are_numpys(backend):
    for seed in range(8 if backend == "cpu" else 200):
        rng = np.random.default_rng(seed)
        sizes = dict(zip("abcde", rng.choice([1, 2, 3, 5], 5)))
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 11))
        ]
        used = sorted(set("".join(terms)))
        output = "".join(rng.permutation(used)[: rng.integers(4)])
        subscripts = ",".join(terms) + (f"->{output}" if seed % 3 else "")
        arrays = [rng.integers(-3, 4, [sizes[x] for x in term]).astype(float) for term in terms]
        got, wanted = fs.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays)
        assert_array_equal(np.asarray(got), wanted, subscripts, strict=True)


FORMS = [
    ("addmm", "ik,kj->ij", (6, 7), (7, 5)),
    ("addmv", "ik,k->i", (6, 7), (7,)),
    ("addr", "i,j->ij", (6,), (5,)),
    ("addbmm", "bik,bkj->ij", (3, 6, 7), (3, 7, 5)),
    ("baddbmm", "bik,bkj->bij", (3, 6, 7), (3, 7, 5)),
]


@pytest.mark.parametrize(("name", "subscripts", "left", "right"), FORMS)
def test_blas_forms_from_broadcasts_into_views(name, subscripts, left, right, backend):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=left[1:]), rng.normal(size=(*right[:-1], 1))
    product = np.einsum(subscripts, np.broadcast_to(a, left), np.broadcast_to(b, right))
    x, y = fs.broadcast_to(a, left), fs.broadcast_to(b, right)
    base = fs.full((2, *product.shape[::-1]), math.nan, fs.float64)
    view = base[1].T
    assert getattr(view, f"{name}_")(x, y, beta=0, alpha=2) is view
    assert getattr(view, name)(x, y, beta=3, alpha=-1, out=view) is view
    assert_allclose(base, [np.full(product.T.shape, math.nan), 5 * product.T], atol=1e-12)


def test_out_may_be_an_operand(backend):
    a = np.arange(36.0).reshape(6, 6)
    x = fs.asarray(a)
    x.addmm_(x.T, x)
    a = a + a.T @ a
    assert_array_equal(fs.mm(x, x, out=x), a @ a)


def test_an_ignored_input_has_a_gradient_of_zero(backend):
    start, x = fs.full((2, 2), math.nan, requires_grad=True), fs.ones((2, 2), requires_grad=True)
    fs.addmm(start, x, x, beta=0).sum().backward()
    assert (start.grad.tolist(), x.grad.tolist()) == ([[0, 0]] * 2, [[4, 4]] * 2)


@pytest.mark.parametrize("rows", [2, 7, 16])
def test_a_few_rows_by_a_large_transposed_weight(rows):
    x, w = (
        np.random.default_rng(0).integers(-3, 4, (n, 300)).astype("float32") for n in (rows, 250)
    )
    np.testing.assert_array_equal(fs.asarray(x) @ fs.asarray(w).T + 1, x @ w.T + 1)
