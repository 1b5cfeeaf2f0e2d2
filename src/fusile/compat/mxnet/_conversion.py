"""For `fusile convert`: .params as arrays by name, and a symbol with its parameters as ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat._common import files
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet._operators.options import is_known
from fusile.compat.mxnet.ndarray._files import MAGIC, read_arrays, unmarked


def _is_symbol(path: Path) -> bool:
    text = files.start(path).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return text.startswith(b"{") and any(x in text for x in (b'"nodes"', b'"arg_nodes"'))


def recognises(path: Path) -> bool:
    return files.start(path).startswith(MAGIC) or _is_symbol(path)


def read(path: Path) -> dict[str, Tensor]:
    """The marks `arg:` and `aux:` are dropped. Arrays without names are numbered."""
    if _is_symbol(path):
        raise ValueError(f"{str(path)!r} is a symbol file, which holds no arrays")
    found = read_arrays(path)
    arrays = found if isinstance(found, dict) else {str(k): x for k, x in enumerate(found)}
    plain = list(map(unmarked, arrays))
    names = plain if len(set(plain)) == len(plain) else arrays
    return {name: fs.asarray(x) for name, x in zip(names, arrays.values())}


def export(paths: Sequence[Path], target: Path, shapes: dict[str, Any]) -> None:
    """The variables without values become inputs, apart from the labels of output operators."""
    graphs = list(filter(_is_symbol, paths))
    if len(graphs) != 1:
        raise ValueError(f"ONNX needs one symbol file with its parameters, got {len(graphs)}")
    symbol = sym.load(graphs[0])
    values = {k: x for path in paths if path not in graphs for k, x in read(path).items()}
    program = symbol._compiled()
    if not program.is_traceable:
        raise ValueError(
            "the symbol has an operator that runs in Python, such as Custom or box_nms"
        )
    free = [name for name in dict.fromkeys(symbol.list_inputs()) if name not in values]
    inputs = list(filter(_needed(symbol).__contains__, free))
    if "" in shapes and inputs:
        shapes = {name or inputs[0]: shape for name, shape in shapes.items()}
    if strays := shapes.keys() - set(free):
        raise ValueError(f"the symbol's inputs are {inputs}, and not {sorted(strays)}")
    examples = _examples(symbol, {k: x.shape for k, x in values.items()} | shapes)
    if unknown := [name for name in inputs if name not in shapes]:
        names = ", ".join(unknown[:10])
        raise ValueError(f"give --shape NAME=1,3,224,224, or a file of values, for each of {names}")

    def predict(*given: Tensor) -> list[Tensor]:
        known = examples | values | dict(zip(inputs, given))
        return program.run([known[name] for name in symbol.list_inputs()], training=False)

    tensors = [examples[name] for name in inputs]
    fs.export_onnx(predict, tensors, target, input_names=inputs, output_names=symbol.list_outputs())


def _needed(symbol: sym.Symbol) -> set[str]:
    """The variables that a prediction depends on."""
    used = {node.name for node, _ in symbol._heads}
    for node in symbol._nodes():
        is_loss = node.operator and node.operator.name.endswith("Output")
        used.update(x.name for x, _ in node.inputs[: 1 if is_loss else None])
    return used


def _examples(symbol: sym.Symbol, shapes: dict[str, Any]) -> dict[str, Tensor]:
    """Zeros for each argument whose shape follows from these."""
    found = zip(
        symbol.list_arguments(),
        symbol.infer_shape_partial(**shapes)[0],
        symbol.infer_type_partial()[0],
    )
    return {name: fs.zeros(shape, dtype=dtype) for name, shape, dtype in found if is_known(shape)}
