"""Finds regions whose CpGs differ together, with a false discovery rate that counts regions.

Windows of neighbouring CpGs are laid out with no regard to their levels. Each is tested as any
region is, with samples as the replicates, so it does no harm that neighbours go together. Windows
that differ the same way and touch are then joined, and cut back to the CpGs that do differ:

    difference at each CpG   .  .  +  .  +  +  +  +  +  .  +  +  .  .  .  .
    windows of 4             [--------]  [++++++++]  [++++++++]  [--------]
                                   [++++++++]  [++++++++]  [--------]
    region                         [++++++++++++++++++++++++++]

Of n windows without a difference, n * p are expected under any p, and they cannot make more false
regions than that. A region's q-value sets this number against the regions that are at least as
strong (Siegmund, Zhang and Yakir's rate for scans). Benjamini and Hochberg's rule on windows would
set it against the windows, and so let one long true region pay for many false ones.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from bisulfy.comparison.counts import GRAIN
from bisulfy.comparison.coverage import over_ranges
from bisulfy.core.arrays import Ints
from bisulfy.results import long_table
from bisulfy.results.stretches import CONTIG_STRIDE

# In CpGs. Each window overlaps the next by half.
WINDOW_SIZES = (4, 12, 36)
MOST_GAP, LEAST_CPGS = 1000, 3
# Windows under this p-value are joined. Whether their region is significant is decided later.
_JOINED_P = 0.01
_WINDOW = ("start", "end", "next", "difference", "p")


def windows(keys: Ints, size: int) -> tuple[Ints, Ints]:
    """Give the range of each window among CpGs at the sorted `keys`. None spans a wide gap."""
    starts_run = (np.diff(keys, prepend=-GRAIN) > MOST_GAP) | (
        np.diff(keys // GRAIN, prepend=0) > 0
    )
    edges = np.append(np.flatnonzero(starts_run), len(keys))
    runs = np.cumsum(starts_run) - 1
    offsets, left = np.arange(len(keys)) - edges[runs], edges[runs + 1] - np.arange(len(keys))
    # The last window of a run may be short, but must have CpGs that the one before it lacks.
    first = np.flatnonzero((offsets % (size // 2) == 0) & (left > size // 2))
    return first, first + np.minimum(left[first], size)


def find_regions(
    tested: Sequence[Iterable[pl.DataFrame]], cpgs: Iterable[pl.DataFrame], most_q: float
) -> pl.DataFrame:
    """Give the regions under `most_q`, with `start` and `end` as position keys.

    `tested` has the windows of each size, with their `start`, `end`, `difference` and `p`, and
    the `next` key, up to which another touches it. `cpgs` are the tested CpGs that the windows
    were made of.
    """
    candidates, tests = [], []
    for pieces in tested:
        parts = [
            (piece["p"].count(), piece.filter(pl.col("p") < _JOINED_P).select(_WINDOW))
            for piece in pieces
        ]
        tests.append(sum(count for count, _ in parts))
        candidates.append(pl.concat(rows for _, rows in parts))
    # Each size gets an equal part of the false regions that are allowed.
    sizes = sum(map(bool, tests))
    expected = [pl.col("p") * count * sizes for count in tests]
    joined = pl.concat(
        _joined(
            _finest([rows.with_columns(expected=e) for rows, e in zip(part, expected, strict=True)])
        )
        for part in _in_contigs(candidates)
    )
    regions = _trimmed(joined.with_row_index("region").rechunk(), cpgs).sort("expected", "start")
    q = (pl.col("expected") / pl.int_range(1, pl.len() + 1)).cum_min(reverse=True)
    return regions.with_columns(q=q).filter(pl.col("q") < most_q).sort("start")


def _in_contigs(candidates: Sequence[pl.DataFrame]) -> Iterator[list[pl.DataFrame]]:
    """Give the windows of each size a few contigs at a time, as most of a genome's may differ."""
    marks = pl.concat(rows["start"].gather_every(long_table.PIECE_ROWS) for rows in candidates)
    cuts = np.unique(marks.to_numpy() // CONTIG_STRIDE)[1:] * CONTIG_STRIDE
    edges = [[0, *rows["start"].to_numpy().searchsorted(cuts), len(rows)] for rows in candidates]
    for at in range(len(cuts) + 1):
        yield [rows[own[at] : own[at + 1]] for rows, own in zip(candidates, edges, strict=True)]


def _finest(candidates: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Drop each window that a smaller one outdoes, as it only adds flanks to what that found."""
    kept = []
    for number, rows in enumerate(candidates):
        outdone = np.zeros(len(rows), bool)
        for smaller in candidates[:number]:
            first = smaller["end"].to_numpy().searchsorted(rows["start"].to_numpy(), "right")
            end = smaller["start"].to_numpy().searchsorted(rows["end"].to_numpy())
            meet = first < end
            best = over_ranges(np.minimum, smaller["expected"].to_numpy(), first[meet], end[meet])
            outdone[meet] |= best < rows["expected"].to_numpy()[meet]
        kept.append(rows.filter(~outdone))
    return pl.concat(kept).sort("start", "end")


def _joined(windows: pl.DataFrame) -> pl.DataFrame:
    """Join windows of one sign that touch. Where two signs overlap, the later begins afterwards."""
    sign = pl.col("difference").sign()
    is_first = (pl.col("start") > pl.col("next").cum_max().shift()) | (sign != sign.shift())
    regions = windows.group_by(region=is_first.fill_null(True).cum_sum(), maintain_order=True).agg(
        pl.min("start"),
        pl.max("end"),
        pl.col("p").get(pl.col("expected").arg_min()),
        pl.min("expected"),
        sign=sign.first(),
    )
    start = pl.max_horizontal("start", pl.col("end").cum_max().shift())
    return regions.with_columns(start=start).filter(pl.col("start") < pl.col("end")).drop("region")


def _trimmed(regions: pl.DataFrame, cpgs: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Give each region the means of its CpGs, from the first to the last that plainly differs."""
    spans, means = regions.select("region", "start", "end", "sign"), []
    unfinished: list[pl.DataFrame] = []
    for piece in cpgs:
        members = piece.join_asof(spans, left_on="key", right_on="start")
        members = pl.concat([*unfinished, members.filter(pl.col("key") < pl.col("end"))])
        # The last region may go on in the next piece.
        is_last = pl.col("region") == pl.max("region")
        means.append(_trimmed_means(members.filter(~is_last)))
        unfinished = [members.filter(is_last)]
    return (
        pl.concat([*means, *map(_trimmed_means, unfinished)])
        .join(regions.drop("start", "end"), on="region")
        .filter(pl.col("cpgs") >= LEAST_CPGS, pl.col("sign") * pl.col("difference") > 0)
        .drop("region", "sign")
    )


def _trimmed_means(members: pl.DataFrame) -> pl.DataFrame:
    def mean(name: str) -> pl.Expr:
        return (pl.col(name) * pl.col("weight")).sum() / pl.sum("weight")

    key, sign = pl.col("key"), pl.col("sign")
    differs = sign * pl.col("difference") >= sign * mean("difference").over("region") / 2
    differing = pl.col("differing")
    return (
        members.with_columns(differing=pl.when(differs).then(key))
        .filter(key.is_between(differing.min().over("region"), differing.max().over("region")))
        .group_by("region")
        .agg(
            pl.max("samples", "baseline_samples"),
            *(mean(name) for name in ("level", "baseline_level", "difference")),
            start=key.min(),
            # The last CpG's G belongs to the region too.
            end=key.max() + 2,
            cpgs=pl.len(),
        )
    )
