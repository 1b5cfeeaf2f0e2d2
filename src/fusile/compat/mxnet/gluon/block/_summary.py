"""A table of a network's layers."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from fusile.compat.mxnet.gluon.block._graph import flattened


def summarise(root: Any, inputs: Sequence[Any]) -> str:
    """Runs the network once, and has a row for each call of a block."""
    blocks = list(dict.fromkeys(root._blocks()))
    if any(getattr(block, "_active", False) for block in blocks):
        raise AssertionError("summary needs to see each layer run; call it before hybridize()")
    rows = [("Layer (type)", "Output Shape", "Param #"), ("Input", _shapes(inputs), "0")]

    def note(block: Any, _: Any, outputs: Any) -> None:
        name = f"{type(block).__name__}-{len(rows) - 1}"
        rows.append((name, _shapes(outputs), str(_size(block.params.values()))))

    with contextlib.ExitStack() as hooks:
        for block in blocks:
            if not hasattr(block, "add"):  # a sequence would repeat its last layer's row
                hooks.enter_context(block.register_forward_hook(note))
        root(*inputs)
    heading, *lines = (f"{name:>24}{shapes:>40}{count:>16}" for name, shapes, count in rows)
    params = root.collect_params().values()
    total, fixed = _size(params), _size(x for x in params if x.grad_req == "null")
    counts = {"Total": total, "Trainable": total - fixed, "Non-trainable": fixed}
    totals = [f"{kind} params: {count}" for kind, count in counts.items()]
    return "\n".join([heading, "=" * 80, *lines, "=" * 80, *totals])


def _shapes(nest: Any) -> str:
    return ", ".join(str(x.shape) for x in flattened(nest)[0])


def _size(params: Any) -> int:
    return sum(math.prod(param.shape or (0,)) for param in params)
