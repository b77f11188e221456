"""Tests whether two alleles differ, with the molecule as the unit."""

import numpy as np

from bisulfy.core.arrays import Floats, Ints
from bisulfy.core.jit import kernel, step

LEAST_P = 1e-300
# Tables whose chances differ by less than this part are equally likely.
_TIE = 1e-7


def fisher_exact(tables: Ints) -> Floats:
    """Give the two-sided p-value of each 2 by 2 table, or NaN where a row is empty."""
    p = np.empty(len(tables))
    _fisher_exact(np.ascontiguousarray(tables, np.int64), p)
    return p


def compare_scores(moments: Ints) -> Floats:
    """Test whether the molecules of two alleles have the same scores, as if by permuting them.

    `moments[test, allele]` has the number of molecules, and the sums of their scores, of the
    squares and of the cubes. The scores are replaced by two values that have the same mean,
    variance and skewness, and Fisher's test compares how often each allele has the higher:

        scores       0 0 1 2 2 | 7 8 9 9 9              low  high
        two values   L L L L L | H H H H H      first    5    0
                                                second   0    5

    That is exact where each molecule is wholly methylated or not at all, and it stays sound where
    a normal approximation fails: with few molecules, or few methylated ones.
    """
    sizes, tables = moments[:, :, 0], np.zeros((len(moments), 2, 2), np.int64)
    tested = np.flatnonzero(sizes.all(axis=1))
    own, (first, second) = moments[tested], sizes[tested].T
    total = first + second
    mean, squares, cubes = own.sum(axis=1)[:, 1:].T / total
    variance = np.maximum(squares - mean**2, 1e-6)
    skewness = (cubes - 3 * mean * variance - mean**3) / variance**1.5
    high = np.rint(total * (1 - skewness / np.sqrt(skewness**2 + 4)) / 2).clip(1, total - 1)
    spacing = total * np.sqrt(variance / (high * (total - high)))
    own_high = np.rint(first * high / total + (own[:, 0, 1] - first * mean) / spacing)
    own_high = own_high.clip(np.maximum(high - second, 0), np.minimum(high, first))
    tables[tested, :, 0] = np.column_stack([own_high, high - own_high])
    tables[tested, :, 1] = sizes[tested] - tables[tested, :, 0]
    return fisher_exact(tables)


@kernel
def _fisher_exact(tables: Ints, p: Floats) -> None:
    """Walk outward from the likeliest table, whose chance is taken as 1, to either side."""
    for i, table in enumerate(tables):
        first, second, left = (
            table[0, 0] + table[0, 1],
            table[1, 0] + table[1, 1],
            table[0, 0] + table[1, 0],
        )
        if not first or not second:
            p[i] = np.nan
            continue
        mode = (first + 1) * (left + 1) // (first + second + 2)
        observed, corner, onward = 1.0, mode, 1 if table[0, 0] > mode else -1
        while corner != table[0, 0] and observed > LEAST_P:
            observed, corner = (
                observed * _next_chance(corner, onward, first, second, left),
                corner + onward,
            )
        total, tails = 1.0, 1.0 * (observed * (1 + _TIE) >= 1)
        for onward in (-1, 1):
            chance, corner = 1.0, mode
            while chance > observed * _TIE**2:
                chance, corner = (
                    chance * _next_chance(corner, onward, first, second, left),
                    corner + onward,
                )
                total, tails = total + chance, tails + chance * (chance <= observed * (1 + _TIE))
        p[i] = max(tails / total, LEAST_P) if observed > LEAST_P else LEAST_P


@step
def _next_chance(corner: int, onward: int, first: int, second: int, left: int) -> float:
    """Give how much likelier a table gets as its first cell moves on by one, within its margins."""
    a, b, c, d = corner, first - corner, left - corner, second - left + corner
    return b * c / ((a + 1) * (d + 1)) if onward > 0 else a * d / ((b + 1) * (c + 1))
