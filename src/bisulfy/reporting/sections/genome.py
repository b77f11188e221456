"""The sections that take the place of the amplicons' in the report of a whole genome."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bisulfy.core.arrays import Floats
from bisulfy.qc.matrices import by_sample
from bisulfy.reporting import style
from bisulfy.reporting.canvas import WIDTH, Axis, Canvas
from bisulfy.reporting.contents import Figure, Results, Section
from bisulfy.reporting.plots import AXIS_ROOM, Box, draw_levels
from bisulfy.reporting.rows import Estimate, dot_chart
from bisulfy.results.tables import AMPLICONS, DEPTH, DISTRIBUTIONS, INSERT_SIZE, LEVEL, SAMPLES

# The usual controls, by name or accession: phage lambda, pUC19, and the phages T4 and Xp12.
_SPIKE_INS = r"(?i)lambda|puc19|phage|^(t4|xp12)\b|J02459|NC_001416|L09137|M77789"
_MOST_POINTS = 50
# An axis ends where less than this share of every sample lies beyond it.
_TAIL = 0.005
_WHOLE = "{:,.0f}".format


def coverage(results: Results) -> Section | None:
    """The share of CpGs that reach each depth, and each sample's mean depth."""
    if (shares := _shares(results, DEPTH)) is None:
        return None
    reached = shares[::-1].cumsum(axis=0)[::-1]
    end = max(_end_of(shares), 5)
    depths = np.arange(1, end + 1, 1 + end // _MOST_POINTS)
    axes = Axis("Least depth", 0, end, _WHOLE), Axis("Share of the reference's CpGs")
    curve = _lines(results, *axes, depths, np.pad(reached, ((0, end), (0, 0)))[depths])
    rows = results[SAMPLES].drop_nulls("mean_depth").select("sample", "mean_depth", "cpgs_covered")
    estimates = [
        Estimate(
            results.caption_of(name), mean, style.BLUE, f"{mean:.3g}; {share:.1%} of CpGs read"
        )
        for name, mean, share in rows.iter_rows()
    ]
    axis = Axis("Mean depth", 0, 1.05 * max(rows["mean_depth"], default=0) or 1, "{:g}".format)
    figures = [Figure("mean_depth", dot_chart(axis, estimates, {})), Figure("coverage", curve)]
    guide = (
        "Depth is the number of molecules that gave a call at a CpG, on both strands together. "
        "RRBS and capture libraries are meant to reach only a part of the reference's CpGs."
    )
    return Section("Coverage", guide, figures)


def duplication(results: Results) -> Section | None:
    """The share of each sample's reads that were copies."""
    if not results.genome or not results[SAMPLES]["duplication"].count():
        return None
    rows = results[SAMPLES]["sample", "duplication"].iter_rows()
    svg = _percentages("Duplication", [(results.caption_of(n), v) for n, v in rows], "not sought")
    guide = (
        "The share of usable reads that are copies of another read's molecule, and were counted "
        "only once. Where it is high, sequencing the same library deeper will add little."
    )
    return Section("Duplication", guide, [Figure("duplication", svg)])


def insert_sizes(results: Results) -> Section | None:
    """The lengths of the molecules."""
    if (shares := _shares(results, INSERT_SIZE)) is None:
        return None
    end = _end_of(shares)
    step = 5 * (1 + end // (5 * _MOST_POINTS))
    starts = np.arange(0, end + 1, step)
    binned = np.add.reduceat(np.pad(shares, ((0, step), (0, 0)))[: starts[-1] + step], starts)
    across = Axis("Insert size, in bases", 0, starts[-1] + step, _WHOLE)
    up = Axis(f"Share of pairs, by {step} bases", 0, 1.05 * np.nanmax(binned))
    svg = _lines(results, across, up, starts + step / 2, binned)
    guide = (
        "The mates of a pair overlap in an insert under twice their length, and add fewer calls."
    )
    return Section("Insert sizes", guide, [Figure("insert_sizes", svg)])


def spike_ins(results: Results) -> Section | None:
    """The CpG level of each control sequence."""
    named = pl.col("contig").eq_missing(results.call_options["conversion_control"])
    rows = results[AMPLICONS].filter(named | pl.col("contig").str.contains(_SPIKE_INS))
    if not results.genome or not rows["level"].count():
        return None
    rows = rows.sort("contig", maintain_order=True).select("contig", "sample", "level")
    values = [(f"{contig}: {sample}", level) for contig, sample, level in rows.iter_rows()]
    svg = _percentages("Methylation at CpGs", values, "no calls")
    guide = (
        "An unmethylated control, such as lambda, should be near 0%, and a methylated one, such as "
        "pUC19 in EM-seq, near 100%. Controls are known by their names, or by --conversion-control."
    )
    return Section("Spike-ins", guide, [Figure("spike_ins", svg)])


def levels(results: Results) -> Section | None:
    """The distribution of the CpGs' levels."""
    if (shares := _shares(results, LEVEL)) is None:
        return None
    starts = np.arange(0, 100, 10)
    binned = np.add.reduceat(np.pad(shares, ((0, 100), (0, 0))), starts)
    up = Axis("Share of CpGs", 0, min(1.05 * np.nanmax(binned), 1))
    svg = _lines(results, Axis("Methylation, in steps of 10%"), up, starts / 100 + 0.05, binned)
    guide = (
        "The levels of CpGs with at least five calls, without variants and the conversion control. "
        "In most mammalian tissues there is a large peak near 100%, and a small one near 0%."
    )
    return Section("Methylation", guide, [Figure("level_distribution", svg)])


def _shares(results: Results, measure: str) -> Floats | None:
    """Give a row for each value from 0, with its share in each sample that is drawn."""
    rows = results[DISTRIBUTIONS].filter(
        pl.col("sample").is_in(list(results.marks)), measure=measure
    )
    if not results.genome or rows.is_empty():
        return None
    values = rows.select(value=pl.int_range(pl.max("value") + 1))
    counts = np.nan_to_num(by_sample(rows, values, list(results.marks), "count")[0])
    totals = counts.sum(axis=0)
    return np.asarray(counts / np.where(totals > 0, totals, np.nan))


def _end_of(shares: Floats) -> int:
    return int((shares.cumsum(axis=0) < 1 - _TAIL).sum(axis=0).max())


def _lines(results: Results, across: Axis, up: Axis, places: ArrayLike, heights: Floats) -> str:
    canvas = Canvas(f"{up.title} against {across.title.lower()}")
    top = canvas.legend(results.key, 64)
    box = Box(64, top, WIDTH - 20, top + 220)
    draw_levels(canvas, box, across, np.asarray(places, float), heights, results.marks, up)
    return canvas.finish(box.bottom + AXIS_ROOM)


def _percentages(title: str, rows: Sequence[tuple[str, float | None]], absent: str) -> str:
    estimates = [
        Estimate(name, value, style.BLUE, absent if value is None else f"{value:.1%}")
        for name, value in rows
    ]
    return dot_chart(Axis(title), estimates, {})
