"""Checks a function's values against NumPy's, and its gradients against finite differences."""

import unittest
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.compat.chainer import gradient_check
from fusile.compat.chainer.testing import _marks
from fusile.compat.chainer.testing._backends import inject_backend_tests
from fusile.compat.chainer.variable import Variable, as_array

_DRAWS = 20  # of inputs, until some lie clear of the function's kinks

FunctionTestError = AssertionError


def _as_noncontiguous_array(array: Any) -> Any:
    if isinstance(array, list | tuple):
        return type(array)(map(_as_noncontiguous_array, array))
    return np.stack([array, array], -1)[..., 0] if isinstance(array, np.ndarray) else array


def _noise_like(arrays: Any) -> tuple[Any, ...]:
    return tuple(np.array(np.random.uniform(-1, 1, x.shape), x.dtype) for x in arrays)


class FunctionTestCase(unittest.TestCase):
    """A subclass has `generate_inputs`, `forward` and `forward_expected`, which give tuples."""

    generate_inputs: Callable[..., Any]
    forward: Callable[..., Any]
    forward_expected: Callable[..., Any]
    contiguous: str | None = None
    dodge_nondifferentiable = False
    numerical_grad_dtype: Any = np.float64
    skip_forward_test = skip_backward_test = skip_double_backward_test = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.check_forward_options = dict(getattr(self, "check_forward_options", {}))
        self.check_backward_options = dict(getattr(self, "check_backward_options", {}))
        self.check_double_backward_options = dict(
            getattr(self, "check_double_backward_options", {})
        )

    def before_test(self, test_name: str) -> None:
        pass

    def generate_grad_outputs(self, outputs_template: Any) -> tuple[Any, ...]:
        return _noise_like(outputs_template)

    def generate_grad_grad_inputs(self, inputs_template: Any) -> tuple[Any, ...]:
        return _noise_like(inputs_template)

    def check_forward_outputs(self, outputs: Any, expected_outputs: Any) -> None:
        got, wanted = list(map(as_array, outputs)), list(expected_outputs)
        self.assertEqual([(y.shape, y.dtype) for y in got], [(y.shape, y.dtype) for y in wanted])
        for pair in zip(got, wanted):
            gradient_check.assert_allclose(*pair, **self.check_forward_options)

    def _begin(self, name: str, backend_config: Any) -> None:
        if getattr(self, f"skip_{name}_test"):
            self.skipTest(f"skip_{name}_test is set")
        self.backend_config, self.test_name = backend_config, f"test_{name}"
        self.before_test(self.test_name)

    def _placed(self, arrays: Any) -> list[Any]:
        arrange = np.array if self.contiguous else _as_noncontiguous_array
        return [x if x is None else self.backend_config.get_array(arrange(x)) for x in arrays]

    def _run(self, *inputs: Any) -> Any:
        with self.backend_config:
            return self.forward(inputs, self.backend_config.device)

    def test_forward(self, backend_config: Any) -> None:
        self._begin("forward", backend_config)
        inputs = self.generate_inputs()
        placed = self._placed(inputs)
        before = [np.array(x) for x in placed]
        outputs = self._run(*[Variable(x, requires_grad=x.dtype.kind == "f") for x in placed])
        np.testing.assert_equal([np.array(x) for x in placed], before, "it changed its inputs")
        self.check_forward_outputs(outputs, self.forward_expected(inputs))

    def _check_gradients(self, check: Callable[..., None], options: Any, order: int) -> None:
        options = {"dtype": self.numerical_grad_dtype} | options
        options["detect_nondifferentiable"] = self.dodge_nondifferentiable
        for _ in range(_DRAWS):
            inputs = self.generate_inputs()
            arrays = [inputs, self.generate_grad_outputs(self.forward_expected(inputs))]
            if order == 2:
                pairs = zip(self.generate_grad_grad_inputs(inputs), inputs)
                arrays.append([g for g, x in pairs if x.dtype.kind == "f"])
            try:
                return check(self._run, *map(self._placed, arrays), **options)
            except gradient_check.NondifferentiableError:
                continue
        self.fail(f"the function had a kink near each of {_DRAWS} inputs")

    def test_backward(self, backend_config: Any) -> None:
        self._begin("backward", backend_config)
        self._check_gradients(gradient_check.check_backward, self.check_backward_options, 1)

    def test_double_backward(self, backend_config: Any) -> None:
        self._begin("double_backward", backend_config)
        options = self.check_double_backward_options
        self._check_gradients(gradient_check.check_double_backward, options, 2)


def unary_math_function_unittest(
    func: Any,
    func_expected: Any = None,
    label_expected: Any = None,
    make_data: Any = None,
    is_linear: Any = None,
    forward_options: Any = None,
    backward_options: Any = None,
    double_backward_options: Any = None,
) -> _marks.Decorator:
    """Gives a class the tests of an elementwise function, for each float dtype."""

    class Unary(FunctionTestCase):
        shape: Any
        dtype: Any

        def before_test(self, test_name: str) -> None:
            is_half = self.dtype is np.float16
            values = dict.fromkeys(["atol", "rtol"], 1e-3 if is_half else 1e-4)
            slopes = dict.fromkeys(["atol", "rtol"], 2**-4 if is_half else 1e-4)
            self.check_forward_options = values | (forward_options or {})
            self.check_backward_options = slopes | (backward_options or {})
            self.check_double_backward_options = slopes | (double_backward_options or {})

        def generate_inputs(self) -> Any:
            if make_data:
                return make_data(self.shape, self.dtype)[:1]
            return _noise_like([np.empty(self.shape, self.dtype)])

        def forward(self, inputs: Any, device: Any) -> Any:
            return (func(*inputs),)

        def forward_expected(self, inputs: Any) -> Any:
            expected = func_expected or getattr(np, func.__name__)
            return (np.asarray(expected(*inputs, dtype=self.dtype), self.dtype),)

    def decorate(given: type) -> Any:
        kind = type(given.__name__, (Unary, given), {"__module__": given.__module__})
        cases = _marks.product({"shape": [(3, 2), ()], "dtype": [np.half, np.single, np.double]})
        return _marks.parameterize(*cases)(
            inject_backend_tests(None, [{}, {"use_cuda": True}])(kind)
        )

    return decorate
