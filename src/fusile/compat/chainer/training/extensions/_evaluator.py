"""Runs a model on held-out data, and reports the means of what it reports."""

import copy
import sys
import warnings
from typing import Any

from fusile.compat.chainer import reporter
from fusile.compat.chainer.configuration import using_config
from fusile.compat.chainer.dataset import convert
from fusile.compat.chainer.training.extension import PRIORITY_WRITER, Extension
from fusile.compat.chainer.training.extensions._progress import bar, show
from fusile.compat.chainer.training.updaters import by_name


class Evaluator(Extension):
    trigger, priority, default_name = (1, "epoch"), PRIORITY_WRITER, "validation"
    _progress_bar = False

    def __init__(
        self,
        iterator: Any,
        target: Any,
        converter: Any = convert.concat_examples,
        device: Any = None,
        eval_hook: Any = None,
        eval_func: Any = None,
        *,
        progress_bar: bool = False,
    ) -> None:
        self._iterators, self._targets = by_name(iterator), by_name(target)
        self.converter, self.device = converter, convert.device_or_none(device)
        self.eval_hook, self.eval_func, self._progress_bar = eval_hook, eval_func, progress_bar
        for name, each in self._iterators.items():
            if getattr(each, "_repeat", False):
                warnings.warn(f"the iterator {name!r} repeats, so it may never end", stacklevel=2)

    def get_iterator(self, name: str) -> Any:
        return self._iterators[name]

    def get_all_iterators(self) -> dict[str, Any]:
        return dict(self._iterators)

    def get_target(self, name: str) -> Any:
        return self._targets[name]

    def get_all_targets(self) -> dict[str, Any]:
        return dict(self._targets)

    def __call__(self, trainer: Any = None) -> Any:
        own = reporter.Reporter()
        for name, target in self._targets.items():
            own.add_links(name if self.name is None else f"{self.name}/{name}", target)
        with own, using_config("train", False):
            result = self.evaluate()
        reporter.report(result)
        return result

    def evaluate(self) -> Any:
        if self.eval_hook:
            self.eval_hook(self)
        batches, summary = self._iterators["main"], reporter.DictSummary()
        if hasattr(batches, "reset"):
            batches.reset()
        else:
            batches = copy.copy(batches)
        for batch in batches:
            summary.add(self._observed(batch))
            if self._progress_bar:
                show(sys.stdout, [bar("validation", batches.epoch_detail, 50)])
        if self._progress_bar:
            show(sys.stdout, [])
        return summary.compute_mean()

    def _observed(self, batch: Any) -> dict[str, Any]:
        observation: dict[str, Any] = {}
        with reporter.report_scope(observation):
            arrays = convert._call_converter(self.converter, batch, self.device)
            with using_config("enable_backprop", False):
                convert.called_with(self.eval_func or self._targets["main"], arrays)
        return observation

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            iterator.finalize()
