"""The sections that show the methylation itself."""

from itertools import pairwise

import numpy as np
import polars as pl

from bisulfy.comparison.groups import SIGNIFICANT_Q, describe_pairs
from bisulfy.core.messages import counted
from bisulfy.formats.names import safe_file_names
from bisulfy.qc.matrices import SITE, amplicon_sites
from bisulfy.reporting import style
from bisulfy.reporting.canvas import Axis, Canvas, shortened
from bisulfy.reporting.contents import Figure, Results, Section, amplicon_map, binned_levels
from bisulfy.reporting.plots import (
    AXIS_ROOM,
    Box,
    PatternShares,
    draw_levels,
    draw_lollipops,
    position_axis,
)
from bisulfy.reporting.rows import MANY_ROWS, Estimate, Shades, dot_chart
from bisulfy.results.tables import AMPLICONS, COMPARISON, PATTERNS, SITES

_LEVEL_BOUNDS = (0, 5, 20, 40, 60, 80, 100)
_LEVEL_SHADES = Shades(
    {
        f"{low} to {high}%": colour
        for (low, high), colour in zip(pairwise(_LEVEL_BOUNDS), style.REDS, strict=True)
    },
    [bound / 100 for bound in _LEVEL_BOUNDS[1:-1]],
    lambda level: f"{100 * level:.0f}",
)
# These keep the page under 30 MB, however long the amplicons are.
_POINTS_IN_ALL = 1_500_000
_POINTS_IN_A_LINE = 250
_PATTERN_ROWS = 16
_PATTERN_CPGS = 60
_MOST_PAIRS = 28


def levels(results: Results) -> Section | None:
    """Mean levels, then each amplicon's levels and patterns."""
    if not results.amplicons or not results.marks:
        return None
    shown = results[AMPLICONS].filter(pl.col("amplicon").is_in(results.amplicons))
    members = amplicon_sites(results[SITES], shown)
    counts = results[SITES].select("sample", *SITE, "methylated", "unmethylated")
    calls = counts.join(members, on=SITE).partition_by("amplicon", as_dict=True)
    molecules, file_names = _commonest_patterns(results), safe_file_names(results.amplicons)
    figures = [amplicon_map(results, "level", _LEVEL_SHADES)]
    for name in results.amplicons:
        if (name,) in calls:
            own = calls[name,].with_columns(pl.col("pos") + 1)
            svg, caption = _amplicon_panel(results, name, own, molecules.get(name, []))
            heading = f"{name} · {counted(own['pos'].n_unique(), 'CpG')}"
            figures.append(Figure(f"amplicons/{file_names[name]}", svg, caption, heading))
    guide = (
        "The table gives each amplicon's mean level, and is white where there are no calls. Below "
        "it, click an amplicon for every sample's level along it, dashed if the sample failed, and "
        "for its commonest molecules. In those, ● is a methylated CpG, ○ an unmethylated one, and "
        "a gap one that was not read."
    )
    return Section("Methylation", guide, figures)


def groups(results: Results) -> Section | None:
    """The differences between groups, by amplicon."""
    if results.test_counts.is_empty():
        return None
    rows = results[COMPARISON].drop_nulls("difference")
    pairs = rows.partition_by("group", "baseline", as_dict=True)
    titles = {pair: "{} against {}".format(*pair) for pair in list(pairs)[:_MOST_PAIRS]}
    file_names = safe_file_names(titles.values())
    figures = [
        _differences(pairs[pair], title, f"comparisons/{file_names[title]}", results.target)
        for pair, title in titles.items()
    ]
    guide = (
        "The difference in mean level, with its 95% interval. Samples are the replicates; failed "
        "samples, controls, flagged CpGs and CpGs that only one group covers are left out. "
        "comparison.tsv has every CpG."
    )
    return Section("Groups", guide, figures, describe_pairs(results.test_counts, results.target))


def _amplicon_panel(
    results: Results, name: str, calls: pl.DataFrame, molecules: list[PatternShares]
) -> tuple[str, str]:
    """Give the figure, and a caption that says what it leaves out."""
    canvas = Canvas(f"Methylation along {name}")
    top = canvas.legend(results.key, 64)
    box = Box(64, top, 490 if molecules else 940, top + 200)
    lines = len(results.marks) * len(results.amplicons)
    places, levels = binned_levels(calls, results, min(_POINTS_IN_ALL // lines, _POINTS_IN_A_LINE))
    axis = position_axis(f"Position in {shortened(calls['contig'][0], 50)}", places)
    draw_levels(canvas, box, axis, places, levels, results.marks)
    bottom = draw_lollipops(canvas, box.right + 14, top + 4, molecules)

    cpgs = calls["pos"].n_unique()
    caption = "Neighbouring CpGs are pooled in the lines. " if cpgs > len(places) else ""
    if molecules and cpgs > _PATTERN_CPGS:
        caption += f"The patterns show the first {_PATTERN_CPGS} CpGs."
    return canvas.finish(max(box.bottom + AXIS_ROOM, bottom)), caption


def _commonest_patterns(results: Results) -> dict[str, list[PatternShares]]:
    """Pool the patterns of each series, without failed samples unless there is nothing else."""
    series = {name: kind for name, kind in results.series.items() if name not in results.failed}
    series = series or results.series
    names = [name for name in results.key if name in series.values()]
    within = ["amplicon", "series"]
    # With one amplicon, as in a study of clones, there is room for every clone.
    rows = _PATTERN_ROWS * (3 if len(results.amplicons) == 1 else 1)
    commonest_first = "series", -pl.col("count"), pl.col("pattern").str.count_matches("[^MU]")
    commonest = (
        results[PATTERNS]
        .lazy()
        .filter(pl.col("sample").is_in(list(series)), pl.col("amplicon").is_in(results.amplicons))
        .with_columns(series=pl.col("sample").replace_strict(series, return_dtype=pl.Enum(names)))
        .group_by(*within, pl.col("pattern").str.head(_PATTERN_CPGS))
        .agg(pl.sum("count"))
        .with_columns(share=pl.col("count") / pl.sum("count").over(within))
        .filter(pl.col("pattern").str.contains("[MU]"))
        # Ties that went by the alphabet would show only molecules that begin methylated.
        .sort(*commonest_first, pl.col("pattern").hash())
        .filter(pl.int_range(pl.len()).over(within) < max(3, rows // len(names)))
        .sort(*commonest_first, "pattern")
        .group_by(within, maintain_order=True)
        .agg("pattern", "share")
        .collect()
    )
    molecules: dict[str, list[PatternShares]] = {}
    for amplicon, name, patterns, shares in commonest.iter_rows():
        pooled = PatternShares(name, results.key[name], patterns, shares)
        molecules.setdefault(amplicon, []).append(pooled)
    return molecules


def _differences(rows: pl.DataFrame, title: str, file_name: str, target: str) -> Figure:
    caption = ""
    if len(rows) > MANY_ROWS:
        caption = f"The {MANY_ROWS} clearest differences among {len(rows):,} {target}s."
        rows = rows.sort("p", -pl.col("difference").abs(), nulls_last=True).head(MANY_ROWS)
    estimates = []
    for row in rows.iter_rows(named=True):
        q, difference = row["q"], row["difference"]
        colour = style.VERMILION if q is not None and q < SIGNIFICANT_Q else style.GREY
        note = _points(difference)
        if q is not None:
            note += ", q < 0.001" if q < 0.001 else f", q = {q:.2g}"
        interval = row["ci_low"], row["ci_high"]
        estimates.append(Estimate(row["amplicon"], difference, colour, note, *interval))
    ends = rows.select("difference", "ci_low", "ci_high").to_numpy()
    low, high = np.nanmin(ends, initial=0) - 0.03, np.nanmax(ends, initial=0) + 0.03
    axis = Axis(f"{title}, in percentage points", low, high, _points)
    key = {f"q < {SIGNIFICANT_Q}": style.VERMILION, "no clear difference": style.GREY}
    svg = dot_chart(axis, estimates, key if rows["q"].count() else {}, [0])
    return Figure(file_name, svg, caption, title)


def _points(difference: float) -> str:
    return f"{round(100 * difference, 1):+g}" if abs(difference) >= 0.0005 else "0"
