"""Scalar functions that vectorise inside kernels, where Numba's own do not.

Each keeps the precision of its argument, float32 or float64. Call them from kernels only.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import extending, types

# Untyped, because callers do not pass the typing context that an intrinsic receives.
intrinsic: Any = extending.intrinsic


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """The larger of two floats of one type, neither of them NaN."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = ("nnan", "nsz")
        above = builder.fcmp_ordered(">", *values, flags=flags)
        return builder.select(above, *values, flags=flags)

    return (left(left, right), generate) if left == right else None


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    """2 to a whole-valued float, built from its bits."""
    mantissa, bias = (23, 127) if exponent == types.float32 else (52, 1023)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = builder.fptosi(values[0], context.get_value_type(types.int32))
        bits = context.get_value_type(types.Integer.from_bitwidth(exponent.bitwidth))
        biased = builder.add(builder.sext(whole, bits), bits(bias))
        return builder.bitcast(builder.shl(biased, bits(mantissa)), values[0].type)

    return exponent(exponent), generate


def exp(x: Any) -> Any:
    """eˣ to a few units in the last place. Too small a result is zero, never a denormal."""
    return np.exp(x)


@extending.overload(exp, jit_options={"fastmath": {"contract"}, "forceinline": True})
def _exp(x: Any) -> Callable[[Any], Any]:
    single = x == types.float32
    real: Any = np.float32 if single else np.float64
    limit = real(87 if single else 708)
    series = tuple(real(1 / math.factorial(n)) for n in range(6 if single else 12, -1, -1))
    # ln 2 in two pieces, the first so short that its product with the exponent is exact.
    ln2_head, ln2_tail = real(0.693359375), real(-2.1219444005469058e-4)
    log2e, zero = real(1 / math.log(2)), real(0)

    def evaluate(x: Any) -> Any:
        clipped = -maximum(-maximum(x, -limit), -limit)
        exponent = np.rint(clipped * log2e)
        rest = clipped - exponent * ln2_head - exponent * ln2_tail
        value = zero
        for coefficient in series:
            value = value * rest + coefficient
        value *= _power_of_two(exponent)
        return value if x > -limit else zero

    return evaluate
