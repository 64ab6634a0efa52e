"""Vectors of 64 single-precision numbers, for use inside numba functions.

LLVM splits each vector over whatever registers the processor has. With 64 lanes a comparison gives
exactly one word of a bit mask, and a sum over filter taps has enough independent registers to hide
the latency of multiply-add. Arrays must be C-contiguous float32; positions count from the array's
first element whatever its shape, and are not checked.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64

# Kernels release the GIL, so that the tiler's threads run them side by side.
kernel: Callable[[Callable[..., Any]], Any] = numba.njit(
    cache=True, nogil=True, error_model="numpy"
)

_INT, _WORD = ir.IntType(32), ir.IntType(LANES)
_FLOATS, _FLAGS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(1), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="float32x64")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_vector = _Vector()
_array = object()  # stands for the type of the array that is passed


def _operation(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into a function that numba code can call."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(*given: Any) -> Any:
            if parameters[0] is _array and (given[0].dtype, given[0].layout) != (
                types.float32,
                "C",
            ):
                return None
            wanted = [g if p is _array else p for g, p in zip(given, parameters, strict=True)]

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                if parameters[0] is _array:
                    data = context.make_array(given[0])(context, builder, values[0]).data
                    values = [builder.gep(data, [values[1]]), *values[2:]]
                return emit(builder, *values)

            return result(*wanted), generate

        # numba reads the number of arguments from the function that it is given.
        by_count: list[Any] = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
        ]
        return intrinsic(by_count[len(parameters) - 1])

    return define


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@_operation(_vector, _array, types.intp)
def load(builder: Any, address: Any) -> Any:
    """``load(array, position)``: the 64 values from that position on."""
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@_operation(types.void, _array, types.intp, _vector)
def store(builder: Any, address: Any, vector: Any) -> None:
    """``store(array, position, vector)``."""
    builder.store(vector, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@_operation(_vector, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """The same value in every lane."""
    first = builder.insert_element(_FLOATS(ir.Undefined), value, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, LANES)(None))


@_operation(_vector, _vector, _vector, _vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""
    return _call(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, a, b, c)


@_operation(_vector, _vector)
def magnitude(builder: Any, vector: Any) -> Any:
    """Absolute values."""
    return _call(builder, f"llvm.fabs.v{LANES}f32", _FLOATS, vector)


@_operation(types.int64, _vector, _vector)
def at_least(builder: Any, a: Any, b: Any) -> Any:
    """A word whose bit i says ``a[i] >= b[i]``; NaN gives 0."""
    return builder.bitcast(builder.fcmp_ordered(">=", a, b), _WORD)


@_operation(_vector, types.int64, _vector, _vector)
def choose(builder: Any, word: Any, a: Any, b: Any) -> Any:
    """``a`` where the word has a bit set, else ``b``."""
    return builder.select(builder.bitcast(word, _FLAGS), a, b)


@_operation(types.int64, types.int64)
def count_bits(builder: Any, word: Any) -> Any:
    """The number of set bits."""
    return builder.ctpop(word)


@_operation(types.int64, types.int64)
def lowest_bit(builder: Any, word: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return builder.cttz(word, ir.IntType(1)(0))


@_operation(types.int64, types.int64)
def first_bits(builder: Any, count: Any) -> Any:
    """A word with its lowest ``count`` bits set: all of them for 64 or more."""
    some = builder.not_(builder.shl(_WORD(-1), count))
    return builder.select(builder.icmp_signed("<", count, _WORD(LANES)), some, _WORD(-1))


@_operation(_vector, _array, types.intp, types.intp)
def load_some(builder: Any, address: Any, count: Any) -> Any:
    """``load_some(array, position, count)``: as `load`, with NaN in place of values past count."""
    buffer = cgutils.alloca_once(builder, _FLOATS)
    source = cgutils.alloca_once_value(builder, builder.bitcast(address, buffer.type))
    with builder.if_then(builder.icmp_signed("<", count, _WORD(LANES)), likely=False):
        builder.store(_FLOATS([float("nan")] * LANES), buffer)
        cgutils.raw_memcpy(builder, buffer, address, count, 4)
        builder.store(buffer, source)
    return builder.load(builder.load(source), align=4)


def words_for(length: int) -> int:
    """Return the number of vectors, or mask words, that cover a row."""
    return -(-length // LANES)


def aligned(*shape: int) -> np.ndarray:
    """Return float32 zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)
