"""Draws a random sample of a long table of flanks, by whole windows of the reference."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bisulfy.results.long_table import Rows, in_pieces

# Methylation is correlated over about this far, so a wider window would add little but sites.
WINDOW_BASES = 1_000
_WINDOW = ["contig", "window"]


def sample_windows(flanks: Rows, most: int, seed: int) -> pl.DataFrame:
    """Give the sites of windows taken at random until there are `most`, in the table's order.

    The last window may be cut. A site without a position is a window of its own.
    """
    sizes = pl.concat(
        piece.group_by(_WINDOW, maintain_order=True).len() for piece in _with_windows(flanks)
    )
    sizes = sizes.group_by(_WINDOW, maintain_order=True).agg(pl.sum("len"))
    drawn = sizes[np.random.default_rng(seed).permutation(len(sizes))]
    room = most - (pl.col("len").cast(pl.Int64).cum_sum() - pl.col("len"))
    drawn = drawn.select(*_WINDOW, room=room).filter(pl.col("room") > 0)
    sites = pl.concat(
        piece.join(drawn, on=_WINDOW, nulls_equal=True, maintain_order="left")
        for piece in _with_windows(flanks)
    )
    return sites.filter(pl.int_range(pl.len()).over(_WINDOW) < pl.col("room")).drop(
        "window", "room"
    )


def _with_windows(flanks: Rows) -> Iterator[pl.DataFrame]:
    before = 0
    for piece in in_pieces(flanks):
        number = pl.int_range(pl.len()) + before
        yield piece.with_columns(window=(pl.col("pos") // WINDOW_BASES).fill_null(number))
        before += len(piece)
