"""Instructions that numba has no function for. LLVM supplies them on every processor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bisulfy.core.jit import step, trailing_zeros

WORD_BITS = 64
_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(WORD_BITS)


def _count_ones(typing_context: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.uint64), generate


def _equal_bytes(typing_context: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_BYTE, WORD_BITS)
        pointer = builder.inttoptr(arguments[0], vector.as_pointer())
        loaded = builder.load(pointer, typ=vector, align=1)
        first = builder.insert_element(vector(None), arguments[1], _INT(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(_INT, WORD_BITS)(None))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, repeated), _WORD)

    return types.uint64(types.intp, types.uint8), generate


def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], _BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        for_reading, into_every_cache, as_data = _INT(0), _INT(3), _INT(1)
        builder.call(function, [pointer, for_reading, into_every_cache, as_data])
        return context.get_dummy_value()

    return types.void(types.intp), generate


count_ones: Callable[[np.uint64], int] = intrinsic(_count_ones)
_equal_bytes_at, _prefetch_at = intrinsic(_equal_bytes), intrinsic(_prefetch)


@step
def equal_bytes(array: Any, start: int, value: int) -> np.uint64:
    """Give a bit for each of the 64 bytes from `start` that has this value. All must exist."""
    return np.uint64(_equal_bytes_at(np.intp(array.ctypes.data) + start, np.uint8(value)))


@step
def prefetch(array: Any, index: int) -> None:
    """Start to fetch an item from memory, without waiting for it. Any index is safe."""
    _prefetch_at(np.intp(array.ctypes.data) + index * array.itemsize)


@step
def low_bits(count: int) -> np.uint64:
    """Give a word with its lowest bits set. `count` is at least 1, and may be over 64."""
    return ~np.uint64(0) >> np.uint64(max(WORD_BITS - count, 0))


@step
def take_lowest(word: np.uint64) -> tuple[int, np.uint64]:
    """Give the number of a word's lowest set bit, and the word without it."""
    return int(trailing_zeros(np.int64(word))), word & (word - np.uint64(1))
