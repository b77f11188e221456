"""Binary search for kernels, which numba's own is slow to compile into."""

from bisulfy.arrays import Ints
from bisulfy.jit import step


@step
def count_up_to(ordered: Ints, value: int) -> int:
    """Count the items that are at most `value`."""
    first, size = 0, len(ordered)
    while size > 1:
        half = size >> 1
        first += half * (ordered[first + half - 1] <= value)
        size -= half
    return first + int(size == 1 and ordered[first] <= value)
