"""Checkpoints during training."""

import os
import re
from typing import Any

from fusile.compat._common import files
from fusile.compat.chainer.serializers import npz
from fusile.compat.chainer.training.extension import Extension


class SimpleWriter:
    """It stands for the other writers too, so every snapshot is whole before training goes on."""

    def __init__(self, savefun: Any = npz.save_npz, **kwds: Any) -> None:
        self._savefun, self._options = savefun, kwds

    def __call__(self, filename: str, outdir: Any, target: Any) -> None:
        path = os.path.join(outdir, filename)
        files.write_by(path, lambda scratch: self._savefun(scratch, target, **self._options))


ThreadWriter = ProcessWriter = ThreadQueueWriter = ProcessQueueWriter = SimpleWriter


class _Snapshot(Extension):
    trigger, priority = (1, "epoch"), -100

    def __init__(
        self,
        savefun: Any = None,
        filename: Any = "snapshot_iter_{.updater.iteration}",
        *,
        target: Any = None,
        condition: Any = None,
        writer: Any = None,
        snapshot_on_error: bool = False,
        n_retains: int = -1,
        num_retain: int | None = None,
        autoload: bool = False,
    ) -> None:
        if savefun is not None and writer is not None:
            raise TypeError("give either savefun or a writer, not both")
        self.filename, self.condition, self.autoload = filename, condition, autoload
        self.writer = writer or SimpleWriter(savefun or npz.save_npz)
        self.n_retains = num_retain or n_retains
        self._target, self._snapshot_on_error = target, snapshot_on_error

    def _saved(self, trainer: Any) -> Any:
        return trainer if self._target is None else self._target

    def _written(self, out: Any) -> list[str]:
        """The files whose names have a number for each field of `filename`, oldest first."""
        if callable(self.filename):
            return []
        folder, template = os.path.split(os.path.join(out, self.filename))
        pattern = r"[\d.]+".join(map(re.escape, re.split(r"\{.*?\}", template)))
        found = [os.path.join(folder, x) for x in os.listdir(folder) if re.fullmatch(pattern, x)]
        return sorted(found, key=lambda path: (os.path.getmtime(path), len(path), path))

    def initialize(self, trainer: Any) -> None:
        for path in self._written(trainer.out)[-1:] if self.autoload else ():
            npz.load_npz(path, self._saved(trainer))

    def __call__(self, trainer: Any) -> None:
        if self.condition is None or self.condition():
            self._make_snapshot(trainer)

    def on_error(self, trainer: Any, exc: Exception, tb: Any) -> None:
        if self._snapshot_on_error:
            self._make_snapshot(trainer)

    def _make_snapshot(self, trainer: Any) -> None:
        name = self.filename(trainer) if callable(self.filename) else self.filename.format(trainer)
        self.writer(name, trainer.out, npz.serialize(self._saved(trainer)))
        for path in self._written(trainer.out)[: -self.n_retains] if self.n_retains > 0 else ():
            os.remove(path)

    def finalize(self) -> None:
        if hasattr(self.writer, "finalize"):
            self.writer.finalize()


snapshot = _Snapshot


def snapshot_object(target: Any, filename: Any, savefun: Any = None, **options: Any) -> _Snapshot:
    return _Snapshot(savefun, filename, target=target, **options)
