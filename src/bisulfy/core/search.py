"""Binary search and hashing, in a form that kernels can call and that compiles quickly."""

from typing import Any

import numpy as np

from bisulfy.core.arrays import Ints
from bisulfy.core.jit import step


@step
def count_up_to(ordered: Ints, value: int) -> int:
    """Count the items that are at most `value`."""
    first, size = 0, len(ordered)
    while size > 1:
        half = size >> 1
        first += half * (ordered[first + half - 1] <= value)
        size -= half
    return first + int(size == 1 and ordered[first] <= value)


@step
def mix(hashed: Any, word: Any) -> Any:
    """Add a word to a hash: both are uint64, or arrays of it."""
    product = (hashed ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(29))


@step
def scale_hash(hashed: np.uint64, size: int) -> int:
    """Turn a hash into an index under `size`, without dividing."""
    return int(np.int64(((hashed >> np.uint64(32)) * np.uint64(size)) >> np.uint64(32)))
