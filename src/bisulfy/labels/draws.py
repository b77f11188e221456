"""Kim's repeated draws of a site's reads, made from its two counts.

The methylated reads in a draw without replacement are hypergeometric. Each draw inverts that
distribution at a uniform number hashed from the seed and the counts, so a site's draws do not
depend on the other sites, and all sites are drawn together.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Floats, Ints

# Beyond this many deviations from the mean, plus as many reads, lies a chance under 1e-10.
_REACH = 7
_WIDTH_STEP = 8
_BLOCK_CELLS = 1 << 16


def draw_sizes(depth: Ints, fraction: float) -> Ints:
    """Give the reads in one draw: the nearest whole number, and at least one."""
    return np.maximum(1, np.floor(depth * fraction + 0.5)).astype(np.int64)


def draw_methylated(
    methylated: Ints, unmethylated: Ints, sizes: Ints, repeats: int, seed: int
) -> Iterator[tuple[Ints, Ints]]:
    """Give blocks of sites: their indices, and the methylated reads in each of their draws."""
    depth = methylated + unmethylated
    level = methylated / depth
    mean = sizes * level
    deviation = np.sqrt(mean * (1 - level) * (depth - sizes) / np.maximum(depth - 1, 1))
    reach = _REACH * (deviation + 1)
    least = np.maximum(sizes - unmethylated, mean - reach).clip(0).astype(np.int64)
    most = np.minimum(np.minimum(sizes, methylated), mean + reach).astype(np.int64)
    widths = ((most - least) // _WIDTH_STEP + 1) * _WIDTH_STEP

    for width in np.unique(widths):
        alike = np.flatnonzero(widths == width)
        block_size = max(1, _BLOCK_CELLS // max(width, repeats))
        for sites in np.split(alike, range(block_size, len(alike), block_size)):
            counts = methylated[sites, None], unmethylated[sites, None]
            outcomes = least[sites, None] + np.arange(width, dtype=np.float64)
            cumulative = _cumulative_chances(outcomes, *counts, sizes[sites, None])
            steps = _invert(cumulative, _uniforms(*counts, repeats, seed))
            yield sites, least[sites, None] + steps


def _cumulative_chances(drawn: Floats, methylated: Ints, unmethylated: Ints, size: Ints) -> Floats:
    """Give each row's distribution function, from the ratio of each chance to the last."""
    ratios = np.ones_like(drawn)
    k = drawn[:, :-1]
    ratios[:, 1:] = (methylated - k) * (size - k) / ((k + 1) * (unmethylated - size + 1 + k))
    cumulative: Floats = ratios.cumprod(axis=1).cumsum(axis=1)
    cumulative /= cumulative[:, -1:].copy()
    return cumulative


def _invert(cumulative: Floats, uniforms: Floats) -> Ints:
    """Count the entries of each row that are at most each of its uniforms, by bisection."""
    rows, width = cumulative.shape
    starts = np.arange(rows)[:, None] * width
    found: Ints = np.broadcast_to(starts, uniforms.shape).copy()
    while width > 1:
        half = width // 2
        found += half * (cumulative.take(found + (half - 1)) <= uniforms)
        width -= half
    found -= starts
    return found


def _uniforms(methylated: Ints, unmethylated: Ints, repeats: int, seed: int) -> Floats:
    state = np.full(methylated.shape, seed, np.uint64)
    for part in (methylated, unmethylated, np.arange(repeats)):
        state = _mix(state) + part.astype(np.uint64)
    return (_mix(state) >> 11) * 2.0**-53


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64 (Steele, Lea and Flood, 2014), taking the state as a position in its stream."""
    state = (state + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
