"""Puts two groups on the same CpGs, so that what was read cannot pass for a difference.

Reads of 75 bases may miss the middle of an amplicon that reads of 150 cover:

    level at each CpG    0.1  0.1  0.8  0.8  0.1     all calls pooled
    depth in one group   600  600  600  600  600     0.38
    depth in the other   600  600    2    0  600     0.10
    weight in both       600  600    0    0  600

Matrices have a row for each sample, and a column for each CpG or span of CpGs.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.comparison.counts import CountMatrices, Counts
from bisulfy.comparison.design import Contrast
from bisulfy.comparison.regression import sample_weights
from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.qc.evidence import USEFUL_DEPTH

# A few reads are strays under this share of their group's depth at the amplicon's deep CpGs,
# if the other group has so many times more.
_STRAY_SHARE, _DEEP_QUANTILE, _STRAY_FACTOR = 0.05, 0.95, 5


class Coverage:
    """Tells at which CpGs both sides of a contrast have calls, and more than strays."""

    def __init__(self, matrices: CountMatrices, contrast: Contrast) -> None:
        self._sides = contrast.sides
        sides = [contrast.samples[side] for side in contrast.sides]
        counted = [
            [count_depths(counts.amplicons, counts.depths[side].T) for side in sides]
            for counts in matrices
        ]
        amplicons = len(matrices.amplicons.table)
        self._sparse = [
            sparse_depths(pl.concat(side), amplicons) for side in zip(*counted, strict=True)
        ]

    def __call__(self, counts: Counts) -> Bools:
        upper, lower = (counts.depths[side].mean(axis=0) for side in self._sides)
        covered = (upper > 0) & (lower > 0)
        for own, others, sparse in zip((upper, lower), (lower, upper), self._sparse, strict=True):
            covered &= (own >= sparse[counts.amplicons]) | (_STRAY_FACTOR * own >= others)
        return np.asarray(covered)


def count_depths(amplicons: Ints, depths: Floats) -> pl.DataFrame:
    """Count each amplicon's CpGs, the rows of `depths`, that have each mean depth."""
    rows = pl.DataFrame({"amplicon": amplicons, "depth": depths.mean(axis=1)})
    return rows.group_by("amplicon", "depth").len()


def sparse_depths(counted: pl.DataFrame, amplicons: int) -> Floats:
    """Give each amplicon the mean depth under which a CpG is sparse, from all `count_depths`."""
    rank = ((pl.sum("len") - 1) * _DEEP_QUANTILE + 0.5).floor()
    deep = pl.col("depth").filter(pl.col("len").cum_sum() > rank).first()
    found = counted.sort("depth").group_by("amplicon").agg(deep)
    limits = np.zeros(amplicons)
    limits[found["amplicon"].to_numpy()] = _STRAY_SHARE * found["depth"].to_numpy()
    return limits.clip(max=USEFUL_DEPTH)


class Pooled(NamedTuple):
    """What the levels of spans are made of. Each field is a sum or a maximum over their CpGs.

    A CpG weighs the same in both groups: as much as it has calls in the shallower. Samples of one
    group may differ in what they cover too, so a sample's level is the span's usual level, plus
    how far the sample lies from what is usual at the CpGs that it does cover. Where all samples
    cover the CpGs in the same proportions, that is just the methylated share of its calls.
    """

    cpgs: Floats
    weight: Floats
    usual: Floats
    weights: Floats
    deviations: Floats
    # The weights, each times the sample's own part in the CpG's usual level.
    own_parts: Floats
    # Either the sum of weight ** 2 / depth, or else the maxima of depth * weight and of weight.
    sampling: Floats

    @np.errstate(divide="ignore", invalid="ignore")
    def levels(self) -> Floats:
        """Give each sample's level, or 0 if it has no calls."""
        level = np.nan_to_num(self.usual / self.weight + self.deviations / self.weights)
        # Rounding keeps equal levels equal, and a level of 0 from becoming 1e-17.
        return np.asarray(level.clip(0, 1).round(12))

    @np.errstate(divide="ignore", invalid="ignore")
    def depths(self) -> Floats:
        """Give the number of reads that each sample's level is worth."""
        if len(self.sampling) == len(self.weights):
            return np.nan_to_num(self.weights**2 / self.sampling)
        return np.nan_to_num(np.divide(*np.split(self.sampling, 2)))

    @np.errstate(divide="ignore", invalid="ignore")
    def shrinkage(self) -> Floats:
        """Give the share of their true spread that the samples' levels still show.

        A sample is judged by usual levels that it helps to set. That draws samples together as
        far as they cover different CpGs: not at all if they cover the same, and by half if none.
        """
        parts = np.nan_to_num(self.own_parts / self.weights)
        others = np.maximum(np.count_nonzero(parts, axis=0) - 2, 1)
        return np.asarray(1 - ((parts.sum(axis=0) - 1) / others).clip(0, 0.5))


class Pooling:
    """Pools the CpGs of a stretch, all of which both sides must cover, into any spans of them."""

    def __init__(self, contrast: Contrast, levels: Floats, depths: Floats) -> None:
        upper, lower = contrast.sides
        sides = np.where(upper, 0, np.where(lower, 1, 2))
        totals = np.array([depths[sides == side].sum(axis=0) for side in range(3)])
        weight = totals[:2].min(axis=0)
        parts = sample_weights(depths) * (upper | lower)[:, None]
        for side in contrast.sides:
            parts[side] /= 2 * parts[side].sum(axis=0)
        usual = (parts * levels).sum(axis=0)
        self._depths, self._scales = depths, (weight / np.maximum(totals, 1))[sides]
        weights = depths * self._scales
        self._weights = weights
        self._terms = [
            weight[None],
            (usual * weight)[None],
            weights,
            (levels - usual) * weights,
            parts * weights,
        ]

    def amplicons(self, first: Ints, end: Ints) -> Pooled:
        """Pool spans whose CpGs are all on each molecule.

        Such a span is only as deep as its deepest CpG, and one that weighs little lends it little.
        """
        weights = self._weights
        maxima = over_ranges(np.maximum, np.vstack([self._depths * weights, weights]), first, end)
        return self._pooled(first, end, maxima)

    def regions(self, first: Ints, end: Ints) -> Pooled:
        """Pool spans whose calls may all be of different molecules."""
        sampling = over_ranges(np.add, self._weights * self._scales, first, end)
        return self._pooled(first, end, sampling)

    def _pooled(self, first: Ints, end: Ints, sampling: Floats) -> Pooled:
        sums = [over_ranges(np.add, term, first, end) for term in self._terms]
        return Pooled._make([(end - first)[None] * 1.0, *sums, sampling])


class SpanTotals:
    """Adds up `Pooled` spans that may reach over several stretches."""

    def __init__(self, spans: int, samples: int, *, amplicons: bool) -> None:
        self._amplicons = amplicons
        heights = 1, 1, 1, samples, samples, samples, samples * (1 + amplicons)
        # Laid out so, a span without CpGs takes no memory.
        self._totals = [np.zeros((spans, height)) for height in heights]

    def add(self, pooling: Pooling, spans: Ints, first: Ints, end: Ints) -> None:
        """Take in the CpGs `first:end` of each of `spans`."""
        pooled = (pooling.amplicons if self._amplicons else pooling.regions)(first, end)
        for name, totals, part in zip(Pooled._fields, self._totals, pooled, strict=True):
            combine = np.maximum if self._amplicons and name == "sampling" else np.add
            totals[spans] = combine(totals[spans], part.T)

    def filled(self) -> Ints:
        """Give the spans that have CpGs."""
        return np.flatnonzero(self._totals[0])

    def of(self, spans: Ints) -> Pooled:
        return Pooled(*(np.ascontiguousarray(totals[spans].T) for totals in self._totals))


def over_ranges(operation: np.ufunc, values: Floats, first: Ints, end: Ints) -> Floats:
    """Reduce the ranges `first:end` of the last axis. They may overlap, but none may be empty."""
    # reduceat also reduces what lies between ranges, which is little once they are in order.
    order = np.argsort(first, kind="stable")
    edges = np.column_stack([first, end])[order].ravel()
    padded = np.concatenate([values, np.zeros((*values.shape[:-1], 1))], axis=-1)
    return np.asarray(operation.reduceat(padded, edges, axis=-1)[..., 2 * np.argsort(order)])
