"""Draws the few molecules that stand for a sample's amplicon in a figure.

The commonest patterns would not do: where molecules vary, those are the shortest reads. So the
molecules that cover the amplicon are ranked by their level, and taken at even steps:

    all, by level    UUU UUU UUU UUU UUU UMU MUU MUM MMM MMM
    five drawn           ^       ^       ^       ^       ^

Only a priority sample of each group's patterns (Duffield, Lund and Thorup 2007) is held for that.
"""

import numpy as np
import polars as pl

from bisulfy.calling.patterns import Keys, lots_of
from bisulfy.core.arrays import Ints

DRAWN_MOLECULES = 20
_CANDIDATES = 100
# Molecules that call the first of these shares of the CpGs are drawn, unless they are too few.
_COVERAGES = (0.8, 0.7, 0.6, 0.5)
_LEAST_SHARE = 0.02
_WEIGHT = pl.col("weight")


def draw_evenly(patterns: pl.DataFrame, *by: str, most: int = DRAWN_MOLECULES) -> pl.DataFrame:
    """Draw from rows that have a `weight` in molecules, a `level`, and a `lot` to settle ties.

    Those that are drawn get their number of `copies`, and the weight that these stand for.
    """
    patterns = patterns.sort(*by, "level", "lot").with_columns(total=_WEIGHT.sum().over(by))
    step = pl.col("total") / pl.col("total").round().clip(1, most)
    after = (_WEIGHT.cum_sum().over(by) / step + 0.5).floor()
    before = pl.col("after").shift(fill_value=0).over(by)
    return (
        patterns.with_columns(after=after)
        .with_columns(copies=(pl.col("after") - before).cast(pl.Int64))
        .filter(pl.col("copies") > 0)
        .with_columns(weight=pl.col("copies") * step)
        .drop("after", "total")
    )


class Candidates:
    """The patterns from which each group's molecules are drawn. Pieces may come in any order."""

    def __init__(self, cpgs: Ints, key_words: int) -> None:
        self._cpgs = cpgs
        self._keys = [np.empty((0, key_words + 1), np.uint64)]
        self._ranks = [self._rank(self._keys[0], np.empty((0, 4), np.int64))]

    def add(self, rows: Keys, epialleles: Ints) -> None:
        """Take rows of a key and its count, and for each its group, calls and methylated calls."""
        self._keys.append(rows)
        self._ranks.append(self._rank(rows, epialleles))
        # Thinning only when the pieces have doubled keeps the work linear.
        if sum(map(len, self._keys)) > 2 * len(self._keys[0]):
            self._thin()

    def draw(self, molecules: Ints) -> tuple[Keys, pl.Series]:
        """Give the rows that are drawn, and how many of its group's `molecules` each stands for."""
        if len(self._keys) > 1:
            self._thin()
        # A candidate also stands for those of its tier that were not kept. The first of these,
        # which `_thin` leaves in place, tells how many they are.
        is_spare = pl.int_range(pl.len()).over("group") == _CANDIDATES
        threshold = (pl.col("priority") * pl.col("is_spare")).max().over("group", "tier")
        enough = pl.Series(np.maximum(_LEAST_SHARE * molecules, DRAWN_MOLECULES))
        too_few = _WEIGHT.cum_sum().over("group") < pl.lit(enough).gather(pl.col("group"))
        last_tier = pl.when(~too_few).then("tier").otherwise(len(_COVERAGES))
        drawn = draw_evenly(
            self._ranks[0]
            .with_row_index()
            .with_columns(is_spare=is_spare)
            .with_columns(weight=pl.max_horizontal("count", threshold))
            .filter(~pl.col("is_spare"))
            .with_columns(last_tier=last_tier)
            .filter(pl.col("tier") <= pl.min("last_tier").over("group")),
            "group",
        )
        return self._keys[0][drawn["index"].to_numpy()], drawn["weight"]

    def _rank(self, rows: Keys, epialleles: Ints) -> pl.DataFrame:
        groups, called, methylated, counts = epialleles.T
        coverage, lots = called / self._cpgs[groups % len(self._cpgs)], lots_of(rows)
        return pl.DataFrame(
            {
                "group": groups.copy(),
                "tier": sum((coverage < least).astype(np.int8) for least in _COVERAGES),
                "priority": counts * 2.0**64 / (lots + 1.0),
                # Its high bits have made the priority.
                "lot": lots.byteswap(),
                "count": counts.copy(),
                "level": methylated / called,
            }
        )

    def _thin(self) -> None:
        ranks = pl.concat(self._ranks)
        best = pl.arg_sort_by("group", "tier", -pl.col("priority"), "lot")
        order = ranks.select(best).to_series().to_numpy()
        groups, keep = ranks["group"].to_numpy()[order], np.ones(len(order), bool)
        keep[_CANDIDATES + 1 :] = groups[_CANDIDATES + 1 :] != groups[: -_CANDIDATES - 1]
        self._keys = [np.concatenate(self._keys)[order[keep]]]
        self._ranks = [ranks[order[keep]]]
