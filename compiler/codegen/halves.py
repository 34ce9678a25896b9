"""float16 and bfloat16, which are stored as their bits.

Where a processor has no instruction to convert them, LLVM would call a support library. Integer
arithmetic then gives the same bits, but for a NaN's payload.
"""

from tunewell.compiler.codegen.builder import Builder, Value, literal
from tunewell.compiler.target.target import Target

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def widen(b: Builder, half: Value, target: Target) -> Value:
    """To float32, exactly."""
    if half.dtype == "float16" and target.converts_float16:
        return _fenced(b, b.convert("fpext", b.convert("bitcast", half, "half"), "float32"))
    bits = b.convert("zext", half, "uint32")
    if half.dtype == "bfloat16":
        return b.convert("bitcast", _with(b, "shl", bits, 16), "float32")
    size = _with(b, "and", bits, 0x7FFF)
    normal = _with(b, "add", _with(b, "shl", size, 13), _REBIAS)
    tiny = b.binary("fmul", b.convert("sitofp", size, "float32"), literal(2**-24, "float32"))
    result = b.select(
        _with(b, "icmp ult", size, 0x400), b.convert("bitcast", tiny, "uint32"), normal
    )
    result = b.select(_with(b, "icmp uge", size, 0x7C00), _with(b, "or", normal, _INFINITY), result)
    sign = _with(b, "shl", _with(b, "and", bits, 0x8000), 16)
    return b.convert("bitcast", b.binary("or", result, sign), "float32")


def narrow(b: Builder, value: Value, dtype: str, target: Target) -> Value:
    """From float32, to the nearest, with halves to even."""
    if dtype == "float16" and target.converts_float16:
        return b.convert("bitcast", b.convert("fptrunc", _fenced(b, value), "half"), dtype)
    bits = b.convert("bitcast", value, "uint32")
    is_nan = b.binary("fcmp uno", value, value)
    if dtype == "bfloat16":
        return b.convert(
            "trunc", b.select(is_nan, literal(0x7FC0, "uint32"), _shifted(b, bits, 16)), dtype
        )
    size = _with(b, "and", bits, 0x7FFFFFFF)
    normal = _shifted(b, _with(b, "sub", size, _REBIAS), 13)
    # Beside 0.5, a float32's last place is a subnormal float16's.
    aligned = b.binary("fadd", b.convert("bitcast", size, "float32"), literal(0.5, "float32"))
    tiny = _with(b, "sub", b.convert("bitcast", aligned, "uint32"), 0x3F000000)
    result = b.select(_with(b, "icmp ult", size, 0x38800000), tiny, normal)
    result = b.select(_with(b, "icmp uge", size, 0x47800000), literal(0x7C00, "uint32"), result)
    result = b.select(is_nan, literal(0x7E00, "uint32"), result)
    sign = _with(b, "and", _with(b, "lshr", bits, 16), 0x8000)
    return b.convert("trunc", b.binary("or", result, sign), dtype)


def _fenced(b: Builder, value: Value) -> Value:
    """The same float32. LLVM would otherwise move arithmetic into float16, lane by lane."""
    name = f"llvm.arithmetic.fence.{f'v{value.lanes}' * (value.lanes > 1)}f32"
    return b.pure(b.callee(name, value.type, [value]), value.dtype, value.lanes, value)


def _shifted(b: Builder, bits: Value, places: int) -> Value:
    odd = _with(b, "and", _with(b, "lshr", bits, places), 1)
    nudged = b.binary("add", _with(b, "add", bits, (1 << places - 1) - 1), odd)
    return _with(b, "lshr", nudged, places)


def _with(b: Builder, opcode: str, bits: Value, number: int) -> Value:
    return b.binary(opcode, bits, literal(number, "uint32"))
