"""The base class, and the metrics that are made of other metrics or of a function."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet._registry import Registry
from fusile.compat.mxnet.ndarray import NDArray


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> Any:
    sizes = [x.shape if shape else len(x) for x in (labels, preds)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"the labels and the predictions differ in size: {sizes[0]}, {sizes[1]}")
    return tuple([x] if wrap and isinstance(x, NDArray) else x for x in (labels, preds))


def pairs(labels: Any, preds: Any) -> Iterator[tuple[Any, Any]]:
    """Each output's labels and predictions, as NumPy arrays."""
    labels, preds = check_label_shapes(listed(labels), listed(preds))
    return zip(map(numpy.asarray, labels), map(numpy.asarray, preds))


class EvalMetric:
    """A subclass's `update` adds to `sum_metric` and `num_inst`.

    The `global_` pair is the same but for `reset_local`, so it covers a whole epoch.
    """

    sum_metric: Any
    num_inst: Any

    def __init__(
        self, name: Any, output_names: Any = None, label_names: Any = None, **kwargs: Any
    ) -> None:
        self.name: Any = str(name)
        self.output_names, self.label_names = output_names, label_names
        self._has_global_stats = kwargs.pop("has_global_stats", False)
        self._kwargs = kwargs
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        names = {key: getattr(self, key) for key in ("name", "output_names", "label_names")}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def update(self, labels: Any, preds: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def update_dict(self, label: dict[str, Any], pred: dict[str, Any]) -> None:
        label, pred = self._chosen(label, pred)
        self.update(list(label.values()), list(pred.values()))

    def _chosen(self, *tables: dict[str, Any]) -> list[dict[str, Any]]:
        wanted = zip(tables, (self.label_names, self.output_names))
        return [x if names is None else {name: x[name] for name in names} for x, names in wanted]

    def _add(self, total: Any, count: int) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0
        self.global_sum_metric, self.global_num_inst = 0.0, 0

    def reset_local(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0

    def _score(self, total: Any, count: int) -> Any:
        return total / count if count else math.nan

    def get(self) -> tuple[Any, Any]:
        return self.name, self._score(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        if not self._has_global_stats:
            return self.get()
        return self.name, self._score(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[Any, Any]]:
        return list(zip(*map(listed, self.get())))

    def get_global_name_value(self) -> list[tuple[Any, Any]]:
        if not self._has_global_stats:
            return self.get_name_value()
        return list(zip(*map(listed, self.get_global())))


_registry = Registry(EvalMetric, "metric")
register, alias = _registry.register, _registry.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    """From a name, a function of labels and predictions, or a list of such."""
    if isinstance(metric, list):
        return CompositeEvalMetric([create(x, *args, **kwargs) for x in metric])
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    return _registry.create(metric, *args, **kwargs)


@alias("composite")
class CompositeEvalMetric(EvalMetric):
    def __init__(self, metrics: Any = None, name: str = "composite", *args: Any, **kw: Any) -> None:
        self.metrics = [create(x) for x in metrics or ()]
        super().__init__(name, *args, has_global_stats=True, **kw)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [x.get_config() for x in self.metrics]}

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, labels: dict[str, Any], preds: dict[str, Any]) -> None:
        for metric in self.metrics:
            metric.update_dict(*self._chosen(labels, preds))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        return _joined([x.get() for x in self.metrics])

    def get_global(self) -> tuple[Any, Any]:
        return _joined([x.get_global() for x in self.metrics])


def _joined(results: list[tuple[Any, Any]]) -> Any:
    return tuple([x for result in results for x in listed(result[side])] for side in (0, 1))


@register
class CustomMetric(EvalMetric):
    """`feval(label, pred)` gets NumPy arrays, and gives a score or a total with its count."""

    def __init__(
        self,
        feval: Callable[..., Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if name is None:
            name = feval.__name__ if feval.__name__.isidentifier() else f"custom({feval.__name__})"
        kwargs.update(feval=feval, allow_extra_outputs=allow_extra_outputs)
        super().__init__(name, *args, has_global_stats=True, **kwargs)

    def update(self, labels: Any, preds: Any) -> None:
        if self._kwargs["allow_extra_outputs"]:
            count = min(len(listed(labels)), len(listed(preds)))
            labels, preds = listed(labels)[:count], listed(preds)[:count]
        for pair in pairs(labels, preds):
            score = self._kwargs["feval"](*pair)
            self._add(*(score if isinstance(score, tuple) else (score, 1)))


def np(numpy_feval: Any, name: str | None = None, allow_extra_outputs: bool = False) -> EvalMetric:
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
