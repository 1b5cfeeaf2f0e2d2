"""explain, profile and detect_anomaly point at the user's lines."""

import inspect

import numpy as np
import pytest

import fusile as fs
from fusile import nn, optim


def line_with(text, function):
    lines, first = inspect.getsourcelines(function)
    return first + next(k for k, line in enumerate(lines) if text in line)


def loss(x, y):
    d2 = fs.sum((x[:, None] - y[None]) ** 2, axis=2)
    return -fs.mean(fs.log(fs.sum(fs.exp(-d2), axis=1)))


def test_explain_shows_rewrites_kernels_and_memory():
    points = fs.zeros((100_000, 3))
    found = fs.explain(fs.value_and_grad(loss), points, points + 1)
    (rewrite,) = found.rewrites
    assert rewrite.line.number == line_with("fs.log", loss)
    assert 3_600_000 < found.peak_bytes < 100_000_000
    assert {line.file for kernel in found.kernels for line in kernel.lines} == {__file__}
    for expected in (
        "log-sum-exp",
        "(gradient)  d2 = ",
        "stores float32[100000, 3]",
        "Peak memory",
    ):
        assert expected in str(found)
    assert "define" in found.code() and "x float>" in found.code()
    assert found.graphviz().count("shape=box") == len(found.kernels)
    with fs.strict():
        assert not fs.explain(loss, points, points).rewrites


def test_explain_changes_nothing():
    layer = nn.Linear(3, 1)
    optimizer, before = optim.Adam(layer.parameters()), layer.weight.tolist()

    def step(x):
        layer(x).sum().backward()
        optimizer.step()

    assert "sqrt" in str(fs.explain(step, np.ones((2, 3), "float32")))
    assert (layer.weight.tolist(), layer.weight.grad) == (before, None)


def test_profile_counts_launches_by_line():
    function, points = fs.jit(loss), fs.asarray(np.ones((50, 3)))
    with fs.profile() as profile:
        for _ in range(3):
            function(points, points)
        unread = fs.tanh(points)
    launches = {line.number: count for line, count in profile.launches.items()}
    assert launches[line_with("d2 =", loss)] == 3
    assert launches[line_with("fs.tanh", test_profile_counts_launches_by_line)] == 1
    assert "fs.tanh(points)" in str(profile) and unread.shape == (50, 3)


def forward_nan(x):
    y = fs.log(x - 1)  # here
    return fs.sum(y * 2)


def overflow(x):
    y = (x + 1) * 1e30 * 1e30  # here
    return fs.sum(y - y)


def stored_on_the_way(x):
    y = x / x  # here
    fs.eval(fs.where(y > 0, y, 0))
    return y + 1


def gradient(x):
    def inner(x):
        y = fs.sqrt(x)  # here
        return fs.sum(y + 1)

    return fs.grad(inner)(x)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("wrap", [fs.jit, lambda f: f])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (forward_nan, "forward pass made NaN"),
        (overflow, "inf, which later became NaN"),
        (stored_on_the_way, "forward pass made NaN"),
        (gradient, "backward pass made inf"),
    ],
)
def test_an_anomaly_is_traced_to_its_line(function, message, wrap):
    place = rf"test_inspection\.py:{line_with('# here', function)}\)"
    with pytest.raises(FloatingPointError, match=f"{message}.*{place}"), fs.detect_anomaly():
        _unread = wrap(function)(fs.asarray([0.0, 4.0]))


def test_what_never_reaches_a_result_is_no_anomaly():
    x = fs.asarray([-1.0, 400.0], requires_grad=True)
    with fs.detect_anomaly():
        root, huge = fs.sqrt(x), fs.exp(x)
        masked = fs.where(x > 0, root, -fs.inf)
        total = fs.log(fs.sum(huge)) + fs.max(masked)
        total.backward()
        assert (masked.tolist(), total.item()) == ([-np.inf, 20], 420)


def test_an_anomaly_stops_a_step_before_it_spoils_the_weights():
    w = nn.Parameter(fs.zeros(2))
    with pytest.raises(FloatingPointError), fs.detect_anomaly():
        fs.sum(fs.sqrt(w)).backward()
        optim.SGD([w], lr=1).step()
    assert w.tolist() == [0, 0]
