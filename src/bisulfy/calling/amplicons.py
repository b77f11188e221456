"""The tables of amplicons and of their patterns, and which amplicons' levels cannot be trusted."""

import numpy as np
import polars as pl

from bisulfy.calling.differences import commonest_differences
from bisulfy.calling.heterogeneity import summarise_patterns
from bisulfy.calling.patterns import without_flagged
from bisulfy.calling.sites import NOT_A_LEVEL, level_of, names
from bisulfy.calling.tally import Tally
from bisulfy.core.arrays import Bools, Records
from bisulfy.targets.panel import Targets

# Lost reads bias a level that they would move by this much, if they differ by more than chance.
_MOST_SHIFT, _LEAST_Z = 0.05, 3.5
# So many reads, and this share of those that span a place, are many.
_MANY_READS, _MANY_SHARE = 5, 0.03
_CALLS = ("methylated", "unmethylated")


def tabulate_amplicons(
    tally: Tally, targets: Targets, sites: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, Bools]:
    """Give the amplicons, their patterns, and which rows of `sites` lie in a biased amplicon.

    Samples are numbers here, as they are in `sites`.
    """
    index, counts = tally.index, tally.counts.amplicons
    samples, numbers = np.divmod(np.arange(counts.size), len(index.amplicons))
    own = index.amplicons[numbers]
    # Each amplicon's sites are the rows `first:end`.
    cells = sites["sample"].to_numpy() * len(index.cpgs) + sites["site"].to_numpy()
    origins = samples * len(index.cpgs) + own["first_site"]
    first, end = cells.searchsorted(origins), cells.searchsorted(origins + own["cpgs"])

    unfit = sites["flags"].to_numpy() & NOT_A_LEVEL != 0
    flagged = np.zeros(tally.counts.sites.shape[:2], bool)
    flagged.ravel()[cells[unfit]] = True
    counter = without_flagged(tally.patterns, index, flagged[:, : 0 if targets.survey else None])
    patterns, heterogeneity = summarise_patterns(counter, index, len(counts))
    # Only patterns tell apart the reads of amplicons that overlap. Without them, sites must do.
    calls = {}
    for name in _CALLS:
        sums = np.concatenate([[0], np.cumsum(sites[name].to_numpy() * ~unfit)])
        calls[name] = np.where(own["pattern_cpgs"], heterogeneity[name], sums[end] - sums[first])

    amplicons = (
        _describe(targets)[numbers]
        .hstack(frame_of(counts))
        .hstack(heterogeneity.drop(_CALLS))
        .with_columns(
            sample=samples,
            cpgs=own["cpgs"].copy(),
            depth=pl.col("top") + pl.col("bottom"),
            sharing=commonest_differences(tally.differences, counts.size),
        )
        .with_columns(**_judge_losses(), **_judge_differences(), dropped_level=level_of("dropped_"))
        .with_columns(**calls)
        .with_columns(level=level_of())
    )
    biased = amplicons["biased"].to_numpy()
    opened, closed = (np.bincount(rows[biased], minlength=len(sites) + 1) for rows in (first, end))
    about = amplicons.select("sample", "amplicon", *heterogeneity.drop(_CALLS).columns)
    return amplicons, patterns.hstack(about[patterns["group"]]), np.cumsum(opened - closed)[:-1] > 0


def frame_of(counts: Records) -> pl.DataFrame:
    """Give a row for each record."""
    return pl.DataFrame({name: counts[name].ravel() for name in counts.dtype.names or ()})


def _describe(targets: Targets) -> pl.DataFrame:
    amplicons = targets.amplicons
    return pl.DataFrame(
        {
            "amplicon": names([amplicon.name for amplicon in amplicons]),
            "contig": names([targets.loci[amplicon.locus].contig for amplicon in amplicons]),
            "start": [amplicon.insert_start for amplicon in amplicons],
            "end": [amplicon.insert_end for amplicon in amplicons],
        }
    )


def _judge_losses() -> dict[str, pl.Expr]:
    used = pl.col("depth")
    # Lost reads are not grouped into families, and have as many copies as the others.
    per_read = (used / (used + pl.col("copies"))).fill_nan(1)
    lost = (pl.col("lost_unconverted") + pl.col("lost_low_identity")) * per_read
    used_calls = pl.col("methylated") + pl.col("unmethylated")
    lost_calls = (pl.col("lost_methylated") + pl.col("lost_unmethylated")) * per_read
    difference = level_of("lost_") - level_of()
    shift = pl.when(used_calls > 0).then(
        (difference * lost_calls / (used_calls + lost_calls)).fill_null(0)
    )
    # A molecule's CpGs go together, so molecules, not calls, set what chance can do.
    pooled = level_of() + shift
    chance = (pooled * (1 - pooled) * (1 / used + 1 / lost)).sqrt()
    biased = (shift.abs() > _MOST_SHIFT) & (difference.abs() > _LEAST_Z * chance) & (lost > 1)
    return {"lost_shift": shift, "biased": biased.fill_null(False)}


def _judge_differences() -> dict[str, pl.Expr]:
    reads, sharing = pl.col("depth") + pl.col("copies"), pl.col("sharing")
    spanning = pl.min_horizontal(reads, pl.col("columns") / (pl.col("end") - pl.col("start")))
    share = pl.when(reads > 0).then((sharing * (sharing > 1) / spanning).clip(0, 1))
    molecules = sharing * pl.col("depth") / reads
    many = (share >= _MANY_SHARE) & (molecules >= _MANY_READS)
    return {"divergent": share, "has_divergent": many.fill_null(False)}
