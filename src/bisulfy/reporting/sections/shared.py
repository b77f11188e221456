"""What several sections draw alike."""

import numpy as np
import polars as pl

from bisulfy.core.arrays import Floats
from bisulfy.qc.matrices import by_sample, with_levels
from bisulfy.reporting.contents import Figure, Results
from bisulfy.reporting.rows import Shades, heat_map
from bisulfy.results.tables import AMPLICONS


def amplicon_map(results: Results, column: str, shades: Shades) -> Figure:
    """Draw a column of the amplicons table as a heat map of samples by amplicons."""
    amplicons, shown = results[AMPLICONS], pl.DataFrame({"amplicon": results.amplicons})
    (values,) = by_sample(amplicons, shown, results.samples, column)
    title = f"{column.capitalize()} by sample and amplicon"
    total = amplicons["amplicon"].n_unique()
    caption = f"The {len(shown)} deepest of {total:,} targets; amplicons.tsv has them all."
    names = [results.caption_of(sample) for sample in results.samples]
    svg = heat_map(title, names, results.amplicons, values.T, shades)
    return Figure(column, svg, caption if total > len(shown) else "")


def binned_levels(calls: pl.DataFrame, results: Results, most: int) -> tuple[Floats, Floats]:
    """Give at most so many places along `pos`, and each marked sample's level at each.

    Where there are more positions than that, neighbours are pooled.
    """
    rank = pl.col("pos").rank("dense").cast(pl.Int64) - 1
    calls = calls.with_columns(bin=rank * most // (rank.max() + 1))
    bins = calls.group_by("bin").agg(pl.col("pos").unique().mean()).sort("bin")
    pooled = calls.group_by("sample", "bin").agg(pl.sum("methylated", "unmethylated"))
    (levels,) = by_sample(with_levels(pooled), bins.select("bin"), list(results.marks), "level")
    return np.asarray(bins["pos"]), levels
