"""`fs.elementwise`: a kernel in C that runs once for each element."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fusile._base.dtypes import int64
from fusile._base.errors import error
from fusile._base.pickling import Rebuilt
from fusile._graph.elementwise import broadcast_shapes
from fusile._graph.movement import full
from fusile._graph.node import Node, Shape
from fusile._graph.routine import INDEX, Routine
from fusile._kernels import running, signature
from fusile._kernels.c.meanings import Indexer
from fusile._kernels.c.source import Source
from fusile._kernels.signature import Binding, Parameter, Types
from fusile._tensor.operands import as_shape
from fusile._tensor.storage import wrap, write
from fusile._tensor.tensor import Tensor

REMEMBERED = 4096  # kernels


def elementwise(
    ins: str,
    outs: str,
    body: str,
    name: str = "kernel",
    *,
    preamble: str = "",
    loop_prep: str = "",
    reduce_dims: bool = True,
) -> "Elementwise":
    """A kernel in CuPy's language. Call it with the inputs, and with all the outputs or none.

    `elementwise(parameters, body, name)` is the older form, with a C parameter list of pointers.
    `reduce_dims` changes nothing: coordinates always have the axes of the arguments.
    """
    try:
        return _built(ins, outs, body, name, preamble, loop_prep)
    except TypeError:  # perhaps something with no hash, which deserves a better message
        return _built.__wrapped__(ins, outs, body, name, preamble, loop_prep)


@functools.lru_cache(REMEMBERED)
def _built(ins: str, outs: str, body: str, name: str, preamble: str, before: str) -> "Elementwise":
    if signature.has_pointers(ins):
        made = Elementwise(body, signature.parse(body, ins), outs, preamble, before)
    else:
        made = Elementwise(name, signature.parse(name, ins, outs), body, preamble, before)
    return made._made_by(elementwise, ins, outs, body, name, preamble=preamble, loop_prep=before)


class Elementwise(Rebuilt):
    def __init__(
        self, name: str, parameters: list[Parameter], body: str, preamble: str, before: str
    ) -> None:
        self.name, self._parameters = name, parameters
        self._source = source = Source(name, signature.letters_of(parameters), preamble)
        self._body = source.statements("loop_prep", before) + source.statements("body", body)
        self._routines: dict[Hashable, Routine] = {}
        self._is_older_form = any(x.is_pointer for x in parameters)

    def __repr__(self) -> str:
        return f"<elementwise kernel {self.name!r}>"

    def __call__(self, *args: Any, size: int | None = None) -> Any:
        binding = Binding(self.name, self._parameters, args)
        shape, nodes = self._shape(binding, size), binding.nodes
        outputs = [x for x in self._parameters if x.is_output]
        for x in outputs:
            if x.name not in nodes:
                if x.is_raw and size is None:
                    raise error(ValueError, self.name, f"pass the raw output {x.name!r}, or size=")
                nodes[x.name] = full(shape, 0, binding.types.of(x))
            elif not x.is_raw and nodes[x.name].shape != shape:
                message = f"the output {x.name!r} has shape {nodes[x.name].shape}, not {shape}"
                raise error(ValueError, self.name, message)
        key = (binding.types, len(shape))
        if key not in self._routines:
            self._routines[key] = self._translated(*key)
        values, changed = running.run(self._routines[key], shape, nodes)
        changed |= zip([x.name for x in outputs if not x.is_raw], values)
        results = delivered(self.name, outputs, binding, changed)
        return None if self._is_older_form else results

    def _shape(self, binding: Binding, size: int | None) -> Shape:
        shapes = [binding.nodes[x.name].shape for x in binding.arrays if not x.is_raw]
        if size is not None:
            if any(shapes):
                raise error(
                    ValueError, self.name, "size= is only for kernels whose arrays are all raw"
                )
            return as_shape(self.name, (size,))
        if self._is_older_form:
            return (next(binding.nodes[x.name].size for x in self._parameters if x.is_pointer),)
        if binding.arrays and not shapes:
            raise error(ValueError, self.name, "all the arrays are raw, so size= is needed")
        return broadcast_shapes(self.name, (), *shapes)

    def _translated(self, types: Types, rank: int) -> Routine:
        translator = self._source.translator(dict(types.letters))
        results = signature.declare(translator, self._parameters, types, self._parameters)
        translator.names["i"] = translator.code.given(INDEX, int64)
        translator.names["_ind"] = Indexer(running.SIZE, rank)
        translator.body(self._body)
        return translator.code.finish(self.name, results)


def delivered(
    kernel: str, outputs: Sequence[Parameter], binding: Binding, changed: Mapping[Hashable, Node]
) -> Any:
    """Write into the outputs that were passed, and make the others."""
    for name, target in binding.outputs.items():
        if name in changed and not isinstance(target, Tensor):
            message = f"the kernel writes to {name!r}, which must then be a tensor"
            raise error(TypeError, kernel, message)
    found = []
    for x in outputs:
        target = binding.outputs.get(x.name)
        if target is None:
            target = wrap(changed.get(x.name) or binding.nodes[x.name])
        elif x.name in changed:
            write(target, changed[x.name])
        found.append(target)
    return found[0] if len(found) == 1 else tuple(found) or None
