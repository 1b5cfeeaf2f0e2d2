"""The AVX-512 instructions that take floats apart and put them together, at any vector width."""

from fusile._backends.cpu.assembler import Value
from fusile._base.dtypes import float32, int8, int16, int32

_CURRENT_ROUNDING = 4


def available(x: Value) -> bool:
    return x.code.target.has("avx512vl") and x.code.target.has("avx512dq")


def scale(x: Value, power: Value) -> Value:
    """x·2^power, rounded once."""
    return _instruction("scalef", x.code.align(x, power))


def exponent(x: Value) -> Value:
    """floor(log2|x|), also for subnormals, zero and infinity."""
    return _instruction("getexp", [x])


def significand(x: Value) -> Value:
    """x / 2^exponent(x), and ±1 for zero and infinity."""
    return _instruction("getmant", [x], 0b0000)


def significand_near_one(x: Value) -> Value:
    """x scaled into [0.75, 1.5). It is 1 for zero and infinity, and NaN for a negative x."""
    return _instruction("getmant", [x], 0b1111)


def limit_magnitude(x: Value, limit: float) -> Value:
    """x clamped to ±limit. A quiet NaN becomes one of the two."""
    return _instruction("range", [x, x.like(limit)], 0b0010)


def _instruction(name: str, operands: list[Value], *immediates: int) -> Value:
    first = operands[0]
    code, dtype, lanes = first.code, first.dtype, first.lanes
    bits = 8 * dtype.itemsize * lanes
    if bits < 128:
        wide = 16 // dtype.itemsize
        picks = [lane % lanes for lane in range(wide)]
        padded = [
            code.splat(x, wide) if lanes == 1 else code.shuffle(x, x, picks) for x in operands
        ]
        result = _instruction(name, padded, *immediates)
        return code.shuffle(result, result, range(lanes))
    if bits > 512:
        low, high = (
            _instruction(name, [code.shuffle(x, x, half) for x in operands], *immediates)
            for half in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return code.shuffle(low, high, range(lanes))
    every_lane = code.constant(-1, int16 if lanes == 16 else int8)
    arguments = [*operands, *(code.constant(n, int32) for n in immediates), first, every_lane]
    if bits == 512:
        arguments.append(code.constant(_CURRENT_ROUNDING, int32))
    kind = "ps" if dtype is float32 else "pd"
    return code.call(f"llvm.x86.avx512.mask.{name}.{kind}.{bits}", dtype, lanes, *arguments)
