"""Parameters in the binary form of protocol buffers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.compat._common import files

Parameters = dict[str, tuple[Any, bool]]  # each array, with its `need_grad`

_PARAMETER, _NAME, _SHAPE, _DIM, _DATA, _NEED_GRAD = 200, 1, 20, 1, 100, 101  # field numbers
_OTHER_SECTIONS = {1, 2, 10, 100, 300, 400, 500, 600}
_NUMBER, _SIZED, _FLOAT, _DOUBLE = 0, 2, 5, 1  # wire types


def _varint(number: int) -> bytes:
    digits = [number >> shift & 127 for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([digit | 128 for digit in digits[:-1]] + digits[-1:])


def _sized(field: int, *parts: bytes) -> bytes:
    return b"".join([_varint(field << 3 | _SIZED), _varint(sum(map(len, parts))), *parts])


def write_parameters(path: Any, parameters: Parameters) -> None:
    entries = (
        _sized(
            _PARAMETER,
            _sized(_NAME, name.encode()),
            _sized(_SHAPE, _sized(_DIM, *map(_varint, array.shape))),
            _sized(_DATA, array.astype("<f4").tobytes()),
            _varint(_NEED_GRAD << 3 | _NUMBER) + _varint(int(need_grad)),
        )
        for name, (array, need_grad) in parameters.items()
    )
    files.write(path, entries)


def _number(source: files.Reader) -> int:
    number = 0
    for shift in range(0, 70, 7):
        digit = source.take(1)[0]
        number |= (digit & 127) << shift
        if digit < 128:
            return number
    source.fail("it is not a protobuf file, or is damaged: a number has too many digits")


def _fields(source: files.Reader, length: int) -> Iterator[tuple[int, int, int]]:
    """Each one's number, wire type, and value or size. What the caller leaves is skipped."""
    end = source.position + length
    while source.position < end:
        field, wire = divmod(_number(source), 8)
        if wire not in (_NUMBER, _SIZED, _FLOAT, _DOUBLE):
            source.fail(f"it is not a protobuf file, or is damaged: {wire} is not a wire type")
        value = {_FLOAT: 4, _DOUBLE: 8}.get(wire) or _number(source)
        after = source.position + (0 if wire == _NUMBER else value)
        if after > end:
            source.fail(f"it is cut short or damaged: field {field} runs past the end")
        yield field, wire, value
        source.take(after - source.position)


def _shape(source: files.Reader, length: int) -> list[int]:
    sizes = []
    for field, wire, value in _fields(source, length):
        if (field, wire) == (_DIM, _NUMBER):
            sizes.append(value)
        elif (field, wire) == (_DIM, _SIZED):
            end = source.position + value
            while source.position < end:
                sizes.append(_number(source))
    return sizes


def _parameter(source: files.Reader, length: int) -> tuple[str, tuple[Any, bool]]:
    name, shape, parts, need_grad = b"", [], [], False
    for field, wire, value in _fields(source, length):
        if (field, wire) == (_NAME, _SIZED):
            name = bytes(source.take(value))
        elif (field, wire) == (_SHAPE, _SIZED):
            shape = _shape(source, value)
        elif field == _DATA and wire in (_SIZED, _FLOAT):
            parts.append(source.take(value))
        elif (field, wire) == (_NEED_GRAD, _NUMBER):
            need_grad = bool(value)
    text, data = name.decode(errors="replace"), b"".join(parts)
    is_possible = len(shape) <= 32 and not math.prod(n or 1 for n in shape) >> 56
    if not is_possible or 4 * math.prod(shape) != len(data) or text.encode() != name:
        source.fail(f"it is damaged: {text[:99]!r} has {len(data)} bytes for {tuple(shape[:32])}")
    return text, (np.frombuffer(data, "<f4").astype(np.float32).reshape(shape), need_grad)


def read_parameters(source: files.Reader) -> Parameters:
    found = []
    for field, wire, length in _fields(source, source.left):
        if wire != _SIZED or (field != _PARAMETER and field not in _OTHER_SECTIONS):
            source.fail("it is not a file of nnabla's parameters, or is damaged")
        if field == _PARAMETER:
            found.append(_parameter(source, length))
    return dict(found)
