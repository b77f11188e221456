"""Puts two groups on the same CpGs, so that what was read cannot pass for a difference.

Reads of 75 bases may miss the middle of an amplicon that reads of 150 cover:

    level at each CpG    0.1  0.1  0.8  0.8  0.1     all calls pooled
    depth in one group   600  600  600  600  600     0.38
    depth in the other   600  600    2    0  600     0.10
    weight in both       600  600    0    0  600

Matrices have a row for each CpG of each amplicon, and a column for each sample.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.comparison.replicates import sample_weights
from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.qc.evidence import USEFUL_DEPTH

# A few reads are strays under this share of their group's depth at the amplicon's deep CpGs,
# if the other group has so many times more.
_STRAY_SHARE, _DEEP_QUANTILE, _STRAY_FACTOR = 0.05, 0.95, 5


class GroupCalls(NamedTuple):
    """One group's unflagged calls. `amplicons` numbers each row's amplicon, in order.

    A row is `sparse` if it has only a few reads where others of its amplicon have many.
    """

    amplicons: Ints
    levels: Floats
    depths: Floats
    sparse: Bools


def count_depths(amplicons: Ints, depths: Floats) -> pl.DataFrame:
    """Count the rows of each amplicon that have each mean depth."""
    rows = pl.DataFrame({"amplicon": amplicons, "depth": depths.mean(axis=1)})
    return rows.group_by("amplicon", "depth").len()


def sparse_depths(counted: pl.DataFrame, amplicons: int) -> Floats:
    """Give each amplicon the mean depth under which a row is sparse, from all `count_depths`."""
    rank = ((pl.sum("len") - 1) * _DEEP_QUANTILE + 0.5).floor()
    deep = pl.col("depth").filter(pl.col("len").cum_sum() > rank).first()
    found = counted.sort("depth").group_by("amplicon").agg(deep)
    limits = np.zeros(amplicons)
    limits[found["amplicon"].to_numpy()] = _STRAY_SHARE * found["depth"].to_numpy()
    return limits.clip(max=USEFUL_DEPTH)


def covered_by_both(group: GroupCalls, baseline: GroupCalls) -> Bools:
    """Tell at which rows each group has calls, and more than strays."""
    own, others = group.depths.mean(axis=1), baseline.depths.mean(axis=1)
    strays = group.sparse & (_STRAY_FACTOR * own < others)
    strays |= baseline.sparse & (_STRAY_FACTOR * others < own)
    return np.asarray((own > 0) & (others > 0) & ~strays)


class AmpliconLevels:
    """Adds up two groups' levels and depths, by amplicon and sample, a stretch of rows at a time.

    A CpG weighs the same in both groups: as much as it has calls in the shallower. Samples of one
    group may differ in what they cover too, so a sample's level is the amplicon's usual level, plus
    how far the sample lies from what is usual at the CpGs that it does cover. Where all samples
    cover the CpGs in the same proportions, that is just the methylated share of its calls.
    """

    def __init__(self, amplicons: int, sizes: tuple[int, int]) -> None:
        self._sums = [np.zeros((4, amplicons, size)) for size in sizes]
        self._maxima = [np.zeros((2, amplicons, size)) for size in sizes]

    @np.errstate(divide="ignore", invalid="ignore")
    def add(self, pair: tuple[GroupCalls, GroupCalls], shared: Bools) -> None:
        """Count the `shared` rows."""
        totals = [calls.depths.sum(axis=1, keepdims=True) for calls in pair]
        weight = np.minimum(*totals) * shared[:, None]
        usual = np.nan_to_num(sum(map(_mean_level, pair)) / 2)
        starts = np.flatnonzero(np.diff(pair[0].amplicons, prepend=-1))
        here = pair[0].amplicons[starts]
        for calls, total, sums, maxima in zip(pair, totals, self._sums, self._maxima, strict=True):
            weights = np.nan_to_num(calls.depths * weight / total)
            terms = usual * weight, weight, (calls.levels - usual) * weights, weights
            for sum_, term in zip(sums, terms, strict=True):
                sum_[here] += np.add.reduceat(term, starts)
            # The CpGs of one molecule go together, so an amplicon is only as deep as its deepest
            # CpG, and a CpG that weighs little lends it little depth.
            for most, term in zip(maxima, (calls.depths * weights, weights), strict=True):
                most[here] = np.maximum(most[here], np.maximum.reduceat(term, starts))

    @np.errstate(divide="ignore", invalid="ignore")
    def of(self, amplicons: Ints) -> list[tuple[Floats, Floats]]:
        """Give each group's levels and depths."""
        results = []
        for sums, maxima in zip(self._sums, self._maxima, strict=True):
            usual, weight, deviation, weights = sums[:, amplicons]
            level = usual / weight + deviation / weights
            depth = maxima[0, amplicons] / maxima[1, amplicons]
            # Rounding keeps equal levels equal, and a level of 0 from becoming 1e-17.
            results.append((level.clip(0, 1).round(12), np.nan_to_num(depth)))
        return results


def _mean_level(calls: GroupCalls) -> Floats:
    weights = sample_weights(calls.depths)
    return np.asarray((weights * calls.levels).sum(axis=1) / weights.sum(axis=1))[:, None]
