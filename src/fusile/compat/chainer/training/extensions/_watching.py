"""Small extensions that observe, check or draw the model."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat import cupy
from fusile.compat._common import files
from fusile.compat._common.arguments import listed
from fusile.compat.chainer import computational_graph, reporter
from fusile.compat.chainer.configuration import config
from fusile.compat.chainer.training import extension
from fusile.compat.chainer.training.extension import Extension
from fusile.compat.chainer.training.triggers import get_trigger, serialize_attributes
from fusile.compat.chainer.variable import Variable


def observe_value(observation_key: str, target_func: Callable[[Any], Any]) -> Any:
    @extension.make_extension((1, "epoch"), priority=extension.PRIORITY_WRITER)
    def _observe_value(trainer: Any) -> None:
        trainer.observation[observation_key] = target_func(trainer)

    return _observe_value


def observe_lr(optimizer_name: str = "main", observation_key: str = "lr") -> Any:
    return observe_value(observation_key, lambda x: x.updater.get_optimizer(optimizer_name).lr)


class MicroAverage(Extension):
    priority = extension.PRIORITY_EDITOR

    def __init__(
        self, numerator_key: str, denominator_key: str, result_key: str, trigger: Any = (1, "epoch")
    ) -> None:
        self._keys, self._result_key = (numerator_key, denominator_key), result_key
        self._trigger = get_trigger(trigger)
        self._numerator = self._denominator = 0.0

    def __call__(self, trainer: Any) -> None:
        if not all(key in trainer.observation for key in self._keys):
            return
        part, whole = (trainer.observation[key] for key in self._keys)
        self._numerator += float(getattr(part, "array", part))
        self._denominator += float(getattr(whole, "array", whole))
        if self._trigger(trainer):
            reporter.report({self._result_key: self._numerator / self._denominator})
            self._numerator = self._denominator = 0.0

    def serialize(self, serializer: Any) -> None:
        serialize_attributes(self, serializer, "_numerator", "_denominator")


class FailOnNonNumber(Extension):
    def __call__(self, trainer: Any) -> None:
        for name, optimizer in trainer.updater.get_all_optimizers().items():
            params = optimizer.target.namedparams(False)
            are_finite = {path: fs.all(fs.isfinite(param._values())) for path, param in params}
            fs.eval(are_finite)
            for path, is_finite in are_finite.items():
                if not is_finite:
                    raise RuntimeError(f"{path} of the optimizer {name!r} has diverged")


_PERCENTILES = 0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87  # of a normal's mean ± 0 to 3 sigma


class ParameterStatistics(Extension):
    default_name, priority = "parameter_statistics", extension.PRIORITY_WRITER
    report_key_template = "{prefix}{link_name}{param_name}/{attr_name}/{function_name}"
    default_statistics: Any = {
        name: getattr(np, name) for name in ("mean", "std", "min", "max")
    } | {
        "zeros": lambda x: (x == 0).sum(),
        "percentile": lambda x: np.percentile(x, _PERCENTILES),
    }

    def __init__(
        self,
        links: Any,
        statistics: Any = "default",
        report_params: bool = True,
        report_grads: bool = True,
        prefix: str | None = None,
        trigger: Any = (1, "epoch"),
        skip_nan_params: bool = False,
    ) -> None:
        self._links = listed(links)
        self._statistics = dict(
            self.default_statistics if statistics == "default" else statistics or {}
        )
        self._attrs = ["data"] * report_params + ["grad"] * report_grads
        self._prefix, self._skips_nan = f"{prefix}/" if prefix else "", skip_nan_params
        self._trigger, self._summary = get_trigger(trigger), reporter.DictSummary()

    def register_statistics(self, name: str, function: Callable[[Any], Any]) -> None:
        self._statistics[name] = function

    def __call__(self, trainer: Any) -> None:
        for link in self._links:
            for path, param in link.namedparams():
                for attr in self._attrs:
                    names = {"link_name": link.name, "param_name": path, "attr_name": attr}
                    self._measure(getattr(param, attr).ravel(), names)
        if self._trigger(trainer):
            reporter.report(self._summary.compute_mean())
            self._summary = reporter.DictSummary()

    def _measure(self, array: Any, names: dict[str, str]) -> None:
        is_skipped = self._skips_nan and np.isnan(array).any()
        for name, function in self._statistics.items():
            key = self.report_key_template.format(prefix=self._prefix, function_name=name, **names)
            values = cupy.asnumpy(np.nan if is_skipped else function(array)).ravel()
            keys = [f"{key}/{k}" for k in range(len(values))] if len(values) > 1 else [key]
            self._summary.add(dict(zip(keys, values)))


class unchain_variables(Extension):
    priority = 0

    def __call__(self, trainer: Any) -> None:
        for value in trainer.observation.values():
            if isinstance(value, Variable):
                value.unchain_backward()


class DumpGraph(Extension):
    """Writes the graph of the first iteration, in Graphviz's language."""

    default_name = "dump_graph"

    def __init__(
        self,
        root_name: str,
        filename: str | None = None,
        variable_style: Any = None,
        function_style: Any = None,
        *,
        out_name: str = "cg.dot",
    ) -> None:
        self._root_name, self._filename = root_name, filename or out_name
        styles = {"variable_style": variable_style, "function_style": function_style}
        self._styles = {name: style for name, style in styles.items() if style is not None}
        self._original_flag, self._flag_called = None, False

    def initialize(self, trainer: Any) -> None:
        if not self._flag_called:
            self._original_flag, config.keep_graph_on_report = config.keep_graph_on_report, True

    def trigger(self, trainer: Any) -> bool:
        return not self._flag_called

    def __call__(self, trainer: Any) -> None:
        self.finalize()
        self._flag_called = True
        if not isinstance(root := trainer.observation[self._root_name], Variable):
            raise TypeError(f"{self._root_name} is not a Variable, so it has no graph")
        graph = computational_graph.build_computational_graph([root], **self._styles)
        files.write(os.path.join(trainer.out, self._filename), [graph.dump().encode()])

    def finalize(self) -> None:
        if self._original_flag is not None:
            config.keep_graph_on_report = self._original_flag

    def serialize(self, serializer: Any) -> None:
        serialize_attributes(self, serializer, "_original_flag", "_flag_called")
