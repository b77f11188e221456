"""Puts two groups on the same CpGs, so that what was read cannot pass for a difference.

Reads of 75 bases may miss the middle of an amplicon that reads of 150 cover:

    level at each CpG    0.1  0.1  0.8  0.8  0.1     all calls pooled
    depth in one group   600  600  600  600  600     0.38
    depth in the other   600  600    2    0  600     0.10
    weight in both       600  600    0    0  600

Matrices have a row for each CpG of each amplicon, and a column for each sample.
"""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from bisulfy.comparison.replicates import sample_weights
from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.qc.evidence import USEFUL_DEPTH

# A few reads are strays under this share of their group's depth at the amplicon's deep CpGs,
# if the other group has so many times more.
_STRAY_SHARE, _DEEP_QUANTILE, _STRAY_FACTOR = 0.05, 0.95, 5


class GroupCalls(NamedTuple):
    """One group's unflagged calls. `amplicons` numbers each row's amplicon, from 0 and in order.

    A row is `sparse` if it has only a few reads where others of its amplicon have many.
    """

    amplicons: Ints
    levels: Floats
    depths: Floats
    sparse: Bools

    @classmethod
    def of(cls, amplicons: Ints, levels: Floats, depths: Floats) -> Self:
        levels, depths = np.nan_to_num(levels), np.nan_to_num(depths)
        depth = pl.col("depth")
        few = (_STRAY_SHARE * depth.quantile(_DEEP_QUANTILE)).clip(upper_bound=USEFUL_DEPTH)
        rows = pl.DataFrame({"amplicon": amplicons, "depth": depths.mean(axis=1)})
        sparse = rows.select(depth < few.over("amplicon")).to_series().to_numpy()
        return cls(amplicons, levels, depths, sparse)

    def by_amplicon(self, reduce: np.ufunc, values: Floats) -> Floats:
        return reduce.reduceat(values, np.flatnonzero(np.diff(self.amplicons, prepend=-1)))


def covered_by_both(group: GroupCalls, baseline: GroupCalls) -> Bools:
    """Tell at which rows each group has calls, and more than strays."""
    own, others = group.depths.mean(axis=1), baseline.depths.mean(axis=1)
    strays = group.sparse & (_STRAY_FACTOR * own < others)
    strays |= baseline.sparse & (_STRAY_FACTOR * others < own)
    return np.asarray((own > 0) & (others > 0) & ~strays)


@np.errstate(divide="ignore", invalid="ignore")
def amplicon_levels(
    pair: tuple[GroupCalls, GroupCalls], shared: Bools
) -> list[tuple[Floats, Floats]]:
    """Give each group's levels and depths, by amplicon and sample, over the `shared` rows.

    A CpG weighs the same in both groups: as much as it has calls in the shallower. Samples of one
    group may differ in what they cover too, so a sample's level is the amplicon's usual level, plus
    how far the sample lies from what is usual at the CpGs that it does cover. Where all samples
    cover the CpGs in the same proportions, that is just the methylated share of its calls.
    """
    totals = [calls.depths.sum(axis=1, keepdims=True) for calls in pair]
    weight = np.minimum(*totals) * shared[:, None]
    usual = np.nan_to_num(sum(map(_mean_level, pair)) / 2)
    results = []
    for calls, total in zip(pair, totals, strict=True):
        weights = np.nan_to_num(calls.depths * weight / total)
        level = _weighted_mean(calls, usual, weight)
        level = level + _weighted_mean(calls, calls.levels - usual, weights)
        # The CpGs of one molecule go together, so an amplicon is only as deep as its deepest
        # CpG, and a CpG that weighs little lends it little depth.
        depth = calls.by_amplicon(np.maximum, calls.depths * weights)
        depth /= calls.by_amplicon(np.maximum, weights)
        # Rounding keeps equal levels equal, and a level of 0 from becoming 1e-17.
        results.append((level.clip(0, 1).round(12), np.nan_to_num(depth)))
    return results


def _mean_level(calls: GroupCalls) -> Floats:
    weights = sample_weights(calls.depths)
    return np.asarray((weights * calls.levels).sum(axis=1) / weights.sum(axis=1))[:, None]


def _weighted_mean(calls: GroupCalls, values: Floats, weights: Floats) -> Floats:
    return calls.by_amplicon(np.add, values * weights) / calls.by_amplicon(np.add, weights)
