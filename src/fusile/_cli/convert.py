"""`fusile convert`: another framework's checkpoint as safetensors, or its model as ONNX.

It reads what `fusile.load` does, and the dialects' files.
A dialect that has files has a module `_conversion`, with these functions:

recognises(path)                  whether the file is one of its framework's, by its contents
read(path)                        the file's arrays by name, or any nest that `fusile.save` takes
export(paths, target, shapes)     writes ONNX, if its files can hold a whole model
"""

from __future__ import annotations

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import numpy as np

import fusile as fs
from fusile._io import checkpoints
from fusile._io.atomic import writable_target
from fusile._io.paths import expanded
from fusile._io.refusals import Allowance, Unreadable

_DIALECTS = ["mxnet", "torch", "nnabla", "chainer"]


def add_to(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("convert", help="convert another framework's checkpoint or model")
    parser.add_argument(
        "sources",
        nargs="+",
        type=expanded,
        help="a checkpoint, an index of shards, or a symbol file and its parameters",
    )
    parser.add_argument("target", type=expanded, help="a .safetensors or .onnx file")
    parser.add_argument("--as", dest="dialect", choices=_DIALECTS, help="what wrote the source")
    parser.add_argument(
        "--shape",
        dest="shapes",
        action="append",
        default=[],
        type=_shape,
        metavar="[NAME=]1,3,224,224",
        help="of an input, for ONNX",
    )
    parser.set_defaults(run=convert)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    if not all(n.strip().isdecimal() and int(n) for n in sizes.split(",")):
        raise argparse.ArgumentTypeError(f"expected sizes such as data=1,3,224,224, got {text!r}")
    return name, tuple(map(int, sizes.split(",")))


def convert(options: argparse.Namespace) -> int:
    try:
        writable_target(options.target)  # as text, since Path drops a final slash
        sources = list(map(Path, options.sources))
        _convert(sources, Path(options.target), options.dialect, options.shapes)
    except (ValueError, TypeError, RuntimeError, ImportError) as failure:
        print(f"fusile: {failure}", file=sys.stderr)
        return 1
    print(f"Wrote {options.target}")
    return 0


def _convert(sources: list[Path], target: Path, dialect: str | None, shapes: Any) -> None:
    if target.suffix not in (".safetensors", ".onnx"):
        raise ValueError(f"the target must end in .safetensors or .onnx, got {str(target)!r}")
    if len(dict(shapes)) < len(shapes):
        raise ValueError("each --shape needs a name of its own, as in --shape data=1,3,224,224")
    for source in sources:
        source.stat()
        if target.exists() and target.samefile(source):
            raise ValueError(f"{str(target)!r} is both a source and the target")
    name, converter = _converter(sources[0], dialect)
    if target.suffix == ".onnx":
        if not hasattr(converter, "export"):
            raise ValueError(f"{name} holds no model; load it and use fs.export_onnx")
        converter.export(sources, target, dict(shapes))
    elif len(sources) > 1:
        raise ValueError(f"a safetensors file has one source, got {len(sources)}")
    else:
        state = converter.read(sources[0]) if converter else fs.load(sources[0])
        fs.save(_savable(state, sources[0]), target)


def _converter(source: Path, dialect: str | None) -> tuple[str, Any]:
    """What to call the file, and its dialect's `_conversion`, or None if it is for `fs.load`."""
    for name in [dialect] if dialect else [] if source.is_dir() else _DIALECTS:
        converter = importlib.import_module(f"fusile.compat.{name}._conversion")
        if dialect or converter.recognises(source):
            return f"a {name} checkpoint", converter
    if checkpoints.recognises(source):
        return "a checkpoint", None
    raise ValueError(f"{str(source)!r} is not a file of {', '.join(_DIALECTS)}, NumPy or fusile")


def _savable(state: Any, source: Path) -> Any:
    """`state`, with plain data for what a pickle can hold and `fs.save` does not take."""
    allowance, seen = Allowance(source.stat().st_size), set()

    def plain(x: Any) -> Any:
        if id(x) in seen:  # a pickle stores it once, and it will be written out each time
            allowance.spend(_cost(x), "its repeated parts")
        seen.add(id(x))
        match x:
            case argparse.Namespace():
                return plain(vars(x))
            case dict():
                return {key: plain(value) for key, value in x.items()}
            case list() | tuple():
                return (list if isinstance(x, list) else tuple)(map(plain, x))
            case set() | frozenset():
                return sorted(map(plain, x), key=repr)
            case np.ndarray() if x.dtype.kind in "SU":
                return x.tolist()
            case np.generic():
                return x.item()
            case np.dtype():
                return x.name
            case bytearray():
                return bytes(x)
        return x

    try:
        return plain(state)
    except RecursionError:
        raise ValueError(f"cannot read {str(source)!r}: its contents hold themselves") from None
    except Unreadable as trouble:
        raise ValueError(f"cannot read {str(source)!r}: {trouble}") from None


def _cost(x: Any) -> int:
    """In bytes. An item of a container counts for more, since it takes time."""
    if isinstance(x, dict | list | tuple | set | frozenset):
        return 4096 * len(x)
    if isinstance(x, str | bytes | bytearray):
        return len(x)
    return x.nbytes if isinstance(x, fs.Tensor | np.ndarray) else 0
