"""Scalar functions that vectorise inside kernels, where Numba's own do not.

Each keeps the precision of its argument, float32 or float64. Call them from kernels only. The
``emit`` functions write their instructions, for one value or for a vector of them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import extending, types

# Untyped, because callers do not pass the typing context that an intrinsic receives.
intrinsic: Any = extending.intrinsic


def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    """Promising that there is no NaN lets a running maximum vectorise."""
    flags = ("nnan", "nsz")
    above = builder.fcmp_ordered(">", left, right, flags=flags)
    return builder.select(above, left, right, flags=flags)


def emit_exp(builder: Any, x: Any) -> Any:
    """Split x into n ln 2 + r; then eˣ is a short series in r times 2ⁿ, built from its bits."""
    count = getattr(x.type, "count", None)
    single = getattr(x.type, "element", x.type) == ir.FloatType()
    width, mantissa, limit, degree = (32, 23, 87.0, 6) if single else (64, 52, 708.0, 12)
    bits = ir.VectorType(ir.IntType(width), count) if count else ir.IntType(width)

    def constant(value: float, kind: Any = x.type) -> Any:
        return kind([value] * count if count else value)

    def times_plus(left: Any, right: Any, addend: Any) -> Any:
        return builder.fadd(
            builder.fmul(left, right, flags=["contract"]), addend, flags=["contract"]
        )

    top = constant(limit)
    clipped = builder.select(builder.fcmp_ordered("<", x, top), x, top)
    # Adding this rounds to a whole number, and leaves the biased exponent in the lowest bits.
    shifter = 1.5 * 2**mantissa + (127 if single else 1023)
    shifted = builder.bitcast(
        times_plus(clipped, constant(1 / math.log(2)), constant(shifter)), bits
    )
    whole = builder.sub(shifted, builder.bitcast(constant(shifter), bits))
    if not single:
        # Few processors convert 64-bit vectors.
        whole = builder.trunc(
            whole, ir.VectorType(ir.IntType(32), count) if count else ir.IntType(32)
        )
    exponent = builder.sitofp(whole, x.type)
    # ln 2 in two pieces, the first so short that its product with the exponent is exact.
    rest = times_plus(exponent, constant(-0.693359375), clipped)
    rest = times_plus(exponent, constant(2.1219444005469058e-4), rest)
    series = constant(1 / math.factorial(degree))
    for power in reversed(range(degree)):
        series = times_plus(series, rest, constant(1 / math.factorial(power)))
    scale = builder.bitcast(builder.shl(shifted, constant(mantissa, bits)), x.type)
    in_range = builder.fcmp_ordered(">", x, constant(-limit))
    return builder.select(in_range, builder.fmul(series, scale), constant(0.0))


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger of two floats of one type, neither of them NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_maximum(builder, *values)

    return (left(left, right), generate) if left == right else None


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """eˣ to a few units in the last place. Too small a result is zero, never a denormal."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_exp(builder, values[0])

    real = x if x == types.float32 else types.float64
    return real(real), generate
