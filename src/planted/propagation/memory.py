"""Ask for memory before it is needed.

On a random graph every neighbour lies in a far part of memory, and a loop over edges spends most
of its time waiting. The addresses are known well ahead, so the waits can overlap.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types

from planted.core.vector import intrinsic

AHEAD = 32
"""How many steps of a loop it takes for the memory to arrive."""

inlined = extending.register_jitable(
    _nrt=False, forceinline=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"}
)
"""For a kernel's helpers, where counting references to arrays would outweigh the arithmetic."""


@intrinsic
def prefetch(_: Any, array: Any, row: Any) -> Any:
    """Start loading the beginning of ``array[row]``. Only a hint: any row is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        index = context.cast(builder, values[1], row, types.intp)
        offset = builder.mul(index, builder.extract_value(view.strides, 0))
        pointer, whole = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.gep(builder.bitcast(view.data, pointer), [offset])
        kind = ir.FunctionType(ir.VoidType(), [pointer, whole, whole, whole])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [address, whole(0), whole(3), whole(1)])
        return context.get_dummy_value()

    return types.void(array, row), generate
