"""Which axes of the inputs are free, and the sizes that they are traced at."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from fusile._base.errors import error
from fusile._graph.node import Shape
from fusile._tensor.operands import as_axis

OP = "export_onnx"
BATCH = "batch"  # the name of the axis that `dynamic_batch` frees

Layout: TypeAlias = tuple[int | str, ...]  # a shape, with its name in place of each free length

_UNUSUAL = 11, 13, 17, 19, 23, 29, 31, 37


def batch_layouts(shapes: list[Shape], wanted: Any) -> list[list[Layout]]:
    """The inputs' layouts for `dynamic_batch`, and those to try if the function needs more.

    It may need further axes to be as long as the batch, such as the second of a square mask.
    """
    if is_automatic := wanted is True:
        batch = next((shape[0] for shape in shapes if shape), None)
        wanted = [0 if shape[:1] == (batch,) else None for shape in shapes]
    if not isinstance(wanted, list | tuple) or len(wanted) != len(shapes):
        message = (
            f"dynamic_batch must be a bool, or an axis or None for each of {len(shapes)} inputs"
        )
        raise error(ValueError, OP, f"{message}, got {wanted!r}")
    axes = [None if a is None else as_axis(OP, a, len(shape)) for a, shape in zip(wanted, shapes)]
    if len(lengths := {shape[a] for a, shape in zip(axes, shapes) if a is not None}) != 1:
        message = f"the axes {axes} of inputs with the shapes {shapes} do not give one batch size"
        raise error(ValueError, OP, message)

    def layouts(widened: list[int]) -> tuple[Layout, ...]:
        return tuple(
            tuple(
                BATCH if a == axis or (k in widened and n in lengths and n > 1) else n
                for a, n in enumerate(shape)
            )
            for k, (shape, axis) in enumerate(zip(shapes, axes))
        )

    inputs = [k for k, axis in enumerate(axes) if is_automatic or axis is not None]
    return list(map(list, dict.fromkeys(map(layouts, ([], inputs[1:], inputs)))))


def named_layouts(shapes: Sequence[Any], names: list[str], wanted: Any) -> list[Layout]:
    """The layouts for `dynamic_axes`, of the inputs or the outputs that have these names."""
    layouts = []
    for shape, name in zip(shapes, names):
        axes, layout = wanted.get(name, {}), list[Any](shape)
        if isinstance(axes, Sequence):
            axes = {axis: f"{name}_axis_{axis}" for axis in axes}
        if not isinstance(axes, Mapping) or not all(x and type(x) is str for x in axes.values()):
            message = f"dynamic_axes[{name!r}] must be axes, or a name for each axis, got {axes!r}"
            raise error(ValueError, OP, message)
        for axis, label in axes.items():
            layout[as_axis(OP, axis, len(shape))] = label
        layouts.append(tuple(layout))
    return layouts


def example_lengths(layouts: list[Layout], shapes: list[Shape]) -> dict[str, int]:
    """The length of each free axis in the example."""
    lengths: dict[str, int] = {}
    for layout, shape in zip(layouts, shapes):
        for name, n in zip(layout, shape):
            if isinstance(name, str) and lengths.setdefault(name, n) != n:
                message = f"the axes that are named {name!r} have lengths {lengths[name]} and {n}"
                raise error(ValueError, OP, message)
    return lengths


def trial_lengths(example: dict[str, int]) -> Iterator[dict[str, int]]:
    """Lengths to trace at, in turn.

    A trace serves other sizes only if it takes no short cut, as it does for a length that is 1, or
    that happens to equal another. The function may need lengths that are small, large or round.
    """
    lengths = list(example.values())
    places = range(len(lengths))
    options = [
        lengths,
        [_UNUSUAL[k % len(_UNUSUAL)] for k in places],
        [max(n, 1) * (3 + 2 * k) for k, n in enumerate(lengths)],
        [(128 << k) - 1 for k in places],  # odd however often it is halved
        [max(n, 1) * 7 for n in lengths],
        [n + 1 for n in lengths],
        [n - 1 for n in lengths],
    ]
    for option in dict.fromkeys(map(tuple, options)):
        if all(n > 1 for n in option):
            yield dict(zip(example, option))
    yield {name: max(n, 1) for name, n in example.items()}
