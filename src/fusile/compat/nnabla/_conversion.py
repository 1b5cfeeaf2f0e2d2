"""What `fusile convert` needs: parameters from any of nnabla's files, and ONNX from an nnp."""

from pathlib import Path
from typing import Any

import fusile as fs
from fusile.compat._common import files, hdf5
from fusile.compat.nnabla import _formats, parameter
from fusile.compat.nnabla._graph.variable import Variable
from fusile.compat.nnabla.utils.nnp_graph import NnpLoader


def recognises(path: Path) -> bool:
    start = files.start(path)
    if start.startswith(hdf5.SIGNATURE):
        return b"need_grad" in path.read_bytes()
    if start.startswith(_formats.nnp.SIGNATURE) and b"data.pkl" not in start:  # or it is PyTorch's
        contents = path.read_bytes()
        return b"nnp_version.txt" in contents or b".nntxt" in contents
    return start.startswith(b"\xc2\x0c")  # the tag of a parameter


def read(path: Path) -> dict[str, Any]:
    return {name: array for name, (array, _) in _formats.read_parameters(path).items()}


def export(paths: list[Path], target: Path, shapes: dict[str, tuple[int, ...]]) -> None:
    """The network of the first executor, or else the first one."""
    if len(paths) != 1 or not paths[0].read_bytes().startswith(_formats.nnp.SIGNATURE):
        raise ValueError("an nnabla model is one .nnp file; parameters alone hold no model")
    loader = NnpLoader(paths[0])
    batch = next((shape[0] for shape in shapes.values() if shape), None)
    with parameter.parameter_scope("", {}):
        name = loader.runtime_network_name()
        example = loader.get_network(name, batch)
        if unknown := shapes.keys() - {"", *example.inputs}:
            raise ValueError(f"the inputs are {list(example.inputs)}, got {min(unknown)!r}")
        names = list(example.inputs)
        shapes = {key or names[0]: x for key, x in shapes.items() if names}
        inputs = [Variable(shapes.get(key, x.shape)) for key, x in example.inputs.items()]

        def model(*given: Variable) -> list[Variable]:
            return list(loader.build(name, batch, dict(zip(names, given))).outputs.values())

        fs.export_onnx(model, inputs, target, input_names=names, output_names=[*example.outputs])
