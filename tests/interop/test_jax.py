"""`to_jax`, beside the same formulas in JAX itself."""

import dataclasses
import gc
import re
import runpy
import subprocess
import sys
import textwrap
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile._base import settings
from fusile._base.errors import TraceError

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def quickly(monkeypatch):
    """For tests of the rules rather than of kernels: fusile then compiles nothing."""
    monkeypatch.setattr(settings, "backend", "reference")


def normal(*shape, dtype=np.float32):
    random = np.random.default_rng(shape)
    parts = random.normal(size=shape), random.normal(size=shape)
    return np.asarray(parts[0] + 1j * parts[1] if dtype is np.complex64 else parts[0], dtype)


def assert_same(found, wanted):
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        if a.dtype != jax.dtypes.float0:
            assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def run(f, *args):
    """Under `jax.jit`. XLA's optimiser would take most of the time of these tests."""
    options = {"xla_backend_optimization_level": 0}
    return jax.jit(f, compiler_options=options)(*args)


def pair(formula):
    """A formula of a namespace and arrays, through the bridge and in JAX."""
    return fs.to_jax(lambda *args: formula(fs, *args)), lambda *args: formula(jnp, *args)


def layer(xp, x, w):
    return xp.tanh(x @ w) @ w


def loss(xp, x, w):
    return xp.sum(layer(xp, x, w) ** 2)


def squared(f):
    return lambda *args: sum(jnp.sum(abs(y) ** 2) for y in jax.tree.leaves(f(*args)))


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda x, _: (jnp.sin(x + f(x, w)), None), x, length=3)[0]


def with_jvp_as_rule(f):
    g = jax.custom_jvp(f)
    g.defjvp(lambda primals, tangents: jax.jvp(f, primals, tangents))
    return g


def both(f):
    return jax.grad(squared(f), (0, 1))


def mapped(f):
    return lambda x, w: jax.vmap(f, (2, None))(jnp.stack([x, 2 * x], 2), w)


TRANSFORMS = {
    "jvp": lambda f: lambda *args: jax.jvp(f, args, args),
    "hessian": lambda f: jax.hessian(squared(f)),
    "grad of jacfwd": lambda f: both(jax.jacfwd(f)),
    "vmap of grad": lambda f: mapped(both(f)),
    "grad of vmap": lambda f: both(mapped(f)),
    "grad of grad of scan": lambda f: both(both(scanned(f))),
    "third order": lambda f: both(both(both(f))),
    "checkpoint": lambda f: both(jax.checkpoint(f)),
    "a batched jvp is transposed": lambda f: both(mapped(with_jvp_as_rule(f))),
}


@pytest.mark.parametrize(
    ("name", "formula"),
    [*[(x, layer) for x in TRANSFORMS], *[(x, loss) for x in list(TRANSFORMS)[:4]]],
)
def test_transforms(name, formula, quickly):
    args = normal(2, 3), normal(3, 3) / 2
    found, wanted = run(lambda *args: [TRANSFORMS[name](f)(*args) for f in pair(formula)], *args)
    assert_same(found, wanted)


def test_compiled_kernels_with_and_without_jit():
    args, (ours, theirs) = (normal(2, 3), normal(3, 3)), pair(layer)
    wanted = jax.jit(jax.value_and_grad(squared(theirs), (0, 1)))(*args)
    step = jax.value_and_grad(squared(ours), (0, 1))
    assert_same([step(*args), jax.jit(step)(*args)], [wanted] * 2)


def test_the_formula_and_its_derivatives_are_stabilised():
    x, f = np.float32([1000, 999, 998]), fs.to_jax(lambda x: fs.log(fs.sum(fs.exp(x))))
    found = jax.jit(lambda x: (jax.value_and_grad(f)(x), jax.hessian(f)(x)))(x)
    p = np.exp(x - 1000) / np.exp(x - 1000).sum()
    assert_same(found, ((np.logaddexp.reduce(x), p), np.diag(p) - np.outer(p, p)))
    with fs.strict():
        assert f(x) == np.inf


def calls(f, *args):
    return [x for x in jax.make_jaxpr(f)(*args).eqns if x.primitive.name == "fusile"]


def test_outputs_that_nothing_reads_are_not_computed(quickly):
    f = fs.to_jax(lambda x: (x + 1, fs.ones((1 << 20, 1 << 20)) * x))
    assert run(lambda x: f(x)[0], np.float32([1])) == 2


def test_a_loop_saves_its_steps_only_for_a_gradient(quickly):
    f = fs.to_jax(lambda x: fs.scan(lambda h, _: (h * x, None), x, length=200)[0])
    x = np.ones(20_000, np.float32)
    tracemalloc.start()
    try:
        assert_array_equal(f(x), x)
        assert tracemalloc.get_traced_memory()[1] < 50 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_loss_and_its_gradient_take_one_call():
    assert len(calls(jax.value_and_grad(pair(loss)[0]), normal(2, 3), normal(3, 3))) == 1


def test_residuals_are_few_and_never_streamed():
    def kept(f, *args):
        forward, backward = calls(both(fs.to_jax(f)), *args)
        assert set(forward.outvars[1:]) <= set(backward.invars)
        return [x.aval.shape for x in forward.outvars[1:]]

    assert kept(lambda x, w: layer(fs, x, w), normal(2, 3), normal(3, 3)) == [(2, 3)]
    points = jax.ShapeDtypeStruct((20_000, 3), np.float32)
    shapes = kept(
        lambda x, y: fs.sum((x[:, None] - y) ** 2, 2).neg().exp().sum(1).log(), points, points
    )
    assert 0 < sum(map(np.prod, shapes)) <= 3 * 20_000


def test_loops_and_library_calls():
    def formula(xp, x):
        scan = fs.scan if xp is fs else jax.lax.scan
        last, rows = scan(lambda h, row: (xp.tanh(h @ x + row), xp.sort(h)), x[0], x)
        return xp.linalg.solve(rows @ rows.T + xp.eye(3), last)

    x = normal(3, 3)
    found, wanted = run(lambda x: [(f(x), jax.grad(squared(f))(x)) for f in pair(formula)], x)
    assert_same(found, wanted)


def test_while_loops_have_the_derivatives_of_the_turns_that_they_take():
    f = fs.to_jax(lambda a: fs.while_loop(lambda x: x < 10, lambda x: a * x, a))
    a, n = np.float32([2, 3, 20]), np.float32([4, 3, 1])
    each = jax.vmap(lambda a: (f(a), jax.jacfwd(jax.grad(f))(a)))
    found = jax.jit(lambda a: (each(a), jax.grad(lambda a: jax.vmap(f)(a).sum())(a)))(a)
    assert_same(found, ((a**n, n * (n - 1) * a ** (n - 2)), n * a ** (n - 1)))


def test_kernels_recipes_and_gradient_rules(quickly):
    @fs.kernel
    def huber(x):
        return x * x / 2 if abs(x) < 1 else abs(x) - 0.5

    @fs.custom_vjp
    def rounded(x):
        return fs.round(x)

    rounded.defvjp(lambda x: (fs.round(x), x), lambda x, g: (fs.linalg.solve(fs.eye(2), g) * x**2,))

    def f(x):
        with fs.no_grad():
            constant = x * x
        return huber(x) + rounded(x) + constant * x + x.detach() * x

    x = np.float32([0.25, -2])
    slope = jax.grad(lambda x: fs.to_jax(f)(x).sum())
    found = jax.jit(lambda x: (slope(x), jax.grad(lambda x: slope(x).sum())(x)))(x)
    assert_same(found, (np.clip(x, -1, 1) + 2 * x**2 + x, np.float32([1, 0]) + 2 * x))
    y = normal(4, 2)
    wanted = np.exp(-((y[:, None] - y) ** 2).sum(2) / 2)
    assert_same(fs.to_jax(fs.recipes.rbf_kernel)(y, y), wanted)


def test_nests_and_other_arguments(quickly):
    @fs.to_jax
    def f(tree, power, *, name, nothing=None):
        assert type(power) is int and nothing is None and isinstance(tree["b"][0], fs.Tensor)
        return {name: tree["a"] ** power + tree["b"][0], "same": tree["a"], "text": "kept"}

    found = f({"a": jnp.arange(3.0), "b": [np.float32([1])]}, 2, name="sum", nothing=None)
    assert found.pop("text") == "kept"
    assert_same(found, {"sum": np.float32([1, 2, 5]), "same": np.float32([0, 1, 2])})
    assert fs.to_jax(lambda x: x.shape)(normal(2)) == (2,)


@pytest.mark.parametrize("is_wide", [False, True])
def test_integers_and_64_bits(is_wide, quickly):
    def formula(xp, x, places, scale):
        return xp.sort(x)[places] * scale, xp.argmax(x), x > 0

    def step(f, *args):
        return f(*args), jax.grad(lambda *args: f(*args)[0].sum(), (0, 1), allow_int=True)(*args)

    with jax.enable_x64(is_wide):
        for dtype in np.float32, np.float64:
            args = normal(4, dtype=dtype), np.array([3, 0]), 0.1
            assert_same(*run(lambda *args: [step(f, *args) for f in pair(formula)], *args))
        assert (fs.to_jax(lambda x: x + 1)(np.array(1e-10)) > 1) == is_wide


@pytest.mark.parametrize("is_loss", [False, True])
def test_complex_numbers(is_loss, quickly):
    def formula(xp, z, x):
        y = z * z * xp.conj(z) * x
        return xp.imag(y).sum() if is_loss else y

    def derivatives(f, *args):
        value, pullback = jax.vjp(f, *args)
        return pullback(value), jax.jvp(f, args, args), both(both(f))(*args)

    args = normal(3, dtype=np.complex64) / 2, normal(3)
    assert_same(*run(lambda *args: [derivatives(f, *args) for f in pair(formula)], *args))


def test_bfloat16_and_empty_arrays():
    f = fs.to_jax(lambda x, empty: (x * x + empty.sum(), empty * 2))
    x, empty = jnp.asarray(np.array([1.5, -3], jnp.bfloat16)), np.zeros((0, 2), jnp.bfloat16)
    for each in both(f), jax.jit(both(f)):
        slope, nothing = each(x, empty)
        assert (slope.dtype, slope.tolist(), nothing.shape) == (jnp.bfloat16, [13.5, -108], (0, 2))


def test_a_scaled_loss_does_not_underflow_in_float16(quickly):
    f = fs.to_jax(lambda x: fs.sum(x.float()) * 2.0**-30)
    assert jax.jit(jax.grad(lambda x: f(x) * 2.0**20))(np.float16([1])) == 2.0**-10


def test_state_is_seen_at_each_eager_call_and_fixed_under_jit(quickly):
    weight, array, state = fs.nn.Parameter(fs.ones(2)), np.ones(2, np.float32), {"power": 1}
    shared = fs.from_dlpack(array)
    f = fs.to_jax(lambda x: fs.sum(weight * shared * x ** state["power"]))
    x, jitted = np.float32([2, 3]), jax.jit(f)
    assert f(x) == jitted(x) == 5
    with fs.no_grad():
        weight *= 2
    array[0], state["power"] = 10, 2
    assert (f(x), jitted(x)) == (98, 5)
    with fs.no_grad():
        assert_array_equal(jax.grad(f)(x), [80, 12])
    assert weight.grad is None


def test_draws_follow_a_key(quickly):
    f = fs.to_jax(lambda x, key: (fs.nn.functional.dropout(x, 0.5), key.rand(())))
    x, keys, before = (
        np.ones(64, np.float32),
        jax.random.split(jax.random.key(0)),
        fs.random.get_state(),
    )

    def step(key):
        (y, number), pullback = jax.vjp(lambda x: f(x, key), x)
        return y, number, pullback((x, 0.0))[0]

    y, numbers, slopes = run(jax.vmap(step), keys)
    assert set(np.unique(y)) == {0, 2} and (y[0] != y[1]).any() and numbers[0] != numbers[1]
    assert_array_equal(slopes, y)
    assert_array_equal(f(x, keys[1])[0], y[1])
    assert_array_equal(fs.random.get_state(), before)


@dataclasses.dataclass
class Box:
    item: object


OUTSIDE, GENERATOR = fs.zeros(2), fs.random.Generator(0)


@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        (lambda x: x + fs.random.randn(2), TraceError, "pass a jax.random.key"),
        (lambda x: fs.vmap(lambda x: x + GENERATOR.rand())(x), TraceError, "pass a jax.random.key"),
        (lambda x: x[0].zero_(), TraceError, "cannot be changed in place"),
        (lambda x: OUTSIDE.add_(x), TraceError, "cannot change a tensor from outside"),
        (lambda x: x if x.sum() > 0 else -x, TraceError, "has no value"),
        (lambda x: (x.register_hook(print), x * 2)[1], TraceError, "a hook"),
        (lambda x: fs.to_jax(lambda y: y * x)(normal(2)), TraceError, "another trace"),
        (Box, TypeError, "register it as a pytree"),
        (3, TypeError, "expected a function"),
    ],
)
def test_refusals(function, kind, words):
    with pytest.raises(kind, match=words):
        fs.to_jax(function)(normal(2))


def test_refusals_by_transforms():
    f = fs.to_jax(lambda x: x * x)
    with pytest.raises(NotImplementedError, match="not known to be linear"):
        jax.linear_transpose(f, normal(2))(normal(2))
    with pytest.raises(RuntimeError, match="the arrays are on 'cuda'"):
        jax.jit(f).trace(normal(2)).lower(lowering_platforms=("cuda",))


@pytest.mark.parametrize("is_used", [True, False])
def test_a_bad_index_raises(is_used):
    f, x = fs.to_jax(lambda x, k: (x[k], -x)[not is_used]), normal(3)
    with pytest.raises(IndexError, match=r"7.*test_jax.py"):
        f(x, np.array(7))
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"IndexError.*7.*test_jax.py"):
        jax.jit(f)(x, 7).block_until_ready()
    assert_array_equal(jax.jit(f)(x, 1), x[1] if is_used else -x)


def test_arrays_cross_without_a_copy(monkeypatch):
    from fusile._runtime import plans

    rows, repeat = [], plans.repeat
    monkeypatch.setattr(plans, "repeat", lambda *a: rows.append(a[3][0].tolist()) or repeat(*a))
    f, x = fs.to_jax(lambda x: x * 2), jnp.asarray(normal(1000))
    for each in f, jax.jit(f):
        y = each(x).block_until_ready()
        assert rows.pop() == [x.unsafe_buffer_pointer(), y.unsafe_buffer_pointer()]


def test_subnormal_numbers_are_not_flushed():
    x = np.full(1000, 2e-38, np.float32)
    assert_array_equal(jax.jit(fs.to_jax(lambda x: x * 0.25))(x), x / 4)


def test_threads():
    f = jax.jit(lambda x: sum(fs.to_jax(lambda x: x * 2)(x + k) for k in range(4)))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: np.asarray(f(np.full(1000, k, np.float32))), range(40)))
    assert_array_equal(found, np.repeat(8 * np.arange(40)[:, None] + 12, 1000, 1))


def test_a_program_lives_as_long_as_jax_needs_it():
    from fusile._interop.jax.ffi import _executables

    before, x = set(_executables), normal(1000)
    compiled = jax.jit(fs.to_jax(lambda x: x * 2)).lower(x).compile()
    (handle,) = set(_executables) - before
    gc.collect()
    assert_array_equal(compiled(x), 2 * x)
    executable = _executables.pop(handle)  # as in another process
    with pytest.raises(jax.errors.JaxRuntimeError, match="only in the process that traced it"):
        compiled(x).block_until_ready()
    executable = weakref.ref(executable)
    del compiled
    for _ in range(200):  # XLA's thread lets go of the run, and a later call frees what it held
        jax.device_put(x).block_until_ready()
        gc.collect()
        if executable() is None:
            break
        time.sleep(0.01)
    assert executable() is None


IN_A_NEW_PROCESS = """
    import re, sys, time
    import numpy as np
    import fusile as fs

    to_jax = fs.to_jax
    assert "jax" not in sys.modules
    import jax

    jax.config.update("jax_num_cpu_devices", 2)

    def peak():
        return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) // 1024

    @to_jax
    def loss(x, y):
        d2 = fs.sum((x[:, None] - y[None]) ** 2, axis=2)
        return -fs.mean(fs.log(fs.sum(fs.exp(-d2), axis=1)))

    x, y = np.zeros((20_000, 3), "f"), np.full((20_000, 3), 10, "f")
    step = jax.jit(jax.value_and_grad(loss)).lower(x, y).compile()
    before = peak()
    value, slope = step(x, y)
    assert np.isclose(value, 300 - np.log(20_000)) and np.allclose(slope, -1e-3, rtol=1e-3)
    assert peak() - before < 50  # in MB: all the pairs would take 1,600

    # The gradient of what the shards share is summed.
    product, mesh = to_jax(lambda x, w: x * w), jax.sharding.Mesh(jax.devices(), "i")
    split, shared = jax.P("i"), jax.P()
    sharded = jax.shard_map(product, mesh=mesh, in_specs=(split, shared), out_specs=split)
    assert jax.jit(jax.grad(lambda w: sharded(np.float32([1, 2]), w).sum()))(1.0) == 3

    # Python exits while XLA is still calling: a call that waits for its input returns at once.
    spin = jax.jit(lambda x, n: jax.lax.fori_loop(0, n, lambda _, x: product(x, x), x[0]))
    slow, ones = jax.jit(lambda x: x @ x), np.ones((600, 600), "f")
    spin(slow(ones), 1).block_until_ready()
    spin(slow(ones), 20_000)
    time.sleep(0.05)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads its peak memory from /proc")
def test_imports_memory_shards_and_exit():
    command = [sys.executable, "-c", textwrap.dedent(IN_A_NEW_PROCESS)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["with_jax", "--points", "300", "--steps", "60"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "with_jax.py"), run_name="__main__")
    printed = capsys.readouterr().out
    losses = [float(x) for x in re.findall(r"step .* loss +(\S+)", printed)]
    assert "In JAX alone: inf" in printed and losses[-1] < losses[0] / 10
