"""The metrics of a confusion table or of correlation."""

import math
from typing import Any

import numpy as np

from fusile.compat.mxnet.metric._base import EvalMetric, alias, check_label_shapes, pairs, register


class _Pooled(EvalMetric):
    """A score of a square table that adds up over batches.

    "micro" scores the sum of the tables, and "macro" averages the scores of the batches.
    """

    _name: str

    def __init__(
        self,
        name: str | None = None,
        output_names: Any = None,
        label_names: Any = None,
        average: str = "macro",
    ) -> None:
        self.average = average
        super().__init__(name or self._name, output_names, label_names, has_global_stats=True)

    def _table(self, label: Any, pred: Any) -> Any:
        """How often each class, by row, was taken for each class, by column."""
        label = label.astype(np.int64).ravel()
        guess = pred.argmax(1) if pred.ndim > 1 else pred.astype(np.int64)
        check_label_shapes(label, guess)
        size = max(label.max(), guess.max(), 1) + 1
        return np.bincount(label * size + guess, minlength=size**2).reshape(size, size)

    def _of_table(self, table: Any) -> float:
        raise NotImplementedError

    def reset(self) -> None:
        super().reset()
        self._recent = self._all = np.zeros((0, 0))

    def reset_local(self) -> None:
        super().reset_local()
        self._recent = np.zeros((0, 0))

    def update(self, labels: Any, preds: Any) -> None:
        table = _sum(*(self._table(*pair) for pair in pairs(labels, preds)))
        if self.average == "macro":
            return self._add(self._of_table(table), 1)
        self._recent, self._all = _sum(self._recent, table), _sum(self._all, table)
        self.sum_metric, self.global_sum_metric = map(self._of_table, (self._recent, self._all))
        self.num_inst = self.global_num_inst = 1


def _sum(*tables: Any) -> Any:
    size = max(map(len, tables))
    return sum(np.pad(x.astype(float), (0, size - len(x))) for x in tables)


@register
class F1(_Pooled):
    _name = "f1"

    def _of_table(self, table: Any) -> float:
        if table[2:].any():
            raise ValueError("F1 is for two classes, and the labels have more")
        return float(2 * table[1, 1] / max(table[1].sum() + table[:, 1].sum(), 1))


@register
class MCC(_Pooled):
    """Matthews' correlation coefficient."""

    _name = "mcc"

    def _of_table(self, table: Any) -> float:
        count, truths, guesses = table.sum(), table.sum(1), table.sum(0)
        spread = (count**2 - truths @ truths) * (count**2 - guesses @ guesses)
        return float(count * np.trace(table) - truths @ guesses) / math.sqrt(spread or 1)


@register
class PCC(MCC):
    _name = "pcc"

    def __init__(
        self,
        name: str | None = None,
        output_names: Any = None,
        label_names: Any = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._has_global_stats = has_global_stats


@alias("pearsonr")
class PearsonCorrelation(_Pooled):
    _name = "pearsonr"

    def _table(self, label: Any, pred: Any) -> Any:
        """The sums of products among 1, the label and the prediction."""
        check_label_shapes(label, pred, shape=True)
        rows = np.stack([np.ones(label.size), label.ravel(), pred.ravel()])
        return rows @ rows.T

    def _of_table(self, table: Any) -> float:
        scatter = table[1:, 1:] - np.outer(table[0, 1:], table[0, 1:]) / table[0, 0]
        return float(scatter[0, 1] / np.sqrt(scatter[0, 0] * scatter[1, 1]))
