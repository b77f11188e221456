"""The sections behind the verdicts."""

import polars as pl

from bisulfy.core.messages import name_some, percent
from bisulfy.qc.evidence import BLANK
from bisulfy.qc.matrices import with_levels
from bisulfy.qc.similarity import find_outliers, map_samples, measure_similarity
from bisulfy.qc.verdicts import FAIL, PASS, WARN
from bisulfy.reporting import style
from bisulfy.reporting.canvas import WIDTH, Axis, Canvas
from bisulfy.reporting.contents import Figure, Results, Section, amplicon_map, binned_levels
from bisulfy.reporting.plots import AXIS_ROOM, Box, draw_levels, position_axis, sample_map
from bisulfy.reporting.rows import MANY_ROWS, Estimate, Shades, dot_chart, heat_map, stacked_bars
from bisulfy.results.tables import AMPLICONS, CYCLES, POOLS, SAMPLES, SITES

_DEPTH_SHADES = Shades(
    dict(
        zip(
            ["no reads", "1 to 9", "10 to 99", "100 to 999", "1,000 to 9,999", "10,000 or more"],
            [style.ORANGE, *style.BLUES],
            strict=True,
        )
    ),
    (1, 10, 100, 1_000, 10_000),
    lambda depth: f"{depth:.0f}" if depth < 10_000 else f"{depth / 1000:.0f}k",
)
_DISTANCE_SHADES = Shades(
    dict(
        zip(["40 or more", "20 to 40", "10 to 20", "5 to 10", "under 5"], style.BLUES, strict=True)
    ),
    (0.4, 0.2, 0.1, 0.05),
    lambda distance: f"{100 * distance:.0f}",
)
_NOTABLE_BIAS = 0.05
_CYCLE_BINS = 30
_SPARSE_TAIL = 0.005
_MOST_IN_DISTANCE_TABLE = 24


def fate_colours(samples: pl.DataFrame) -> dict[str, str]:
    """Give the colour of each fate that occurs."""
    colours = style.FATE_COLOURS.items()
    return {fate: colour for fate, colour in colours if fate == "used" or samples[fate].sum()}


def fates(results: Results) -> Section | None:
    """What became of the reads."""
    usable = (pl.col("used") + pl.col("duplicate")) / pl.col("reads")
    samples = _worst_first(results[SAMPLES], usable.fill_nan(0))
    if samples.is_empty():
        return None
    colours = fate_colours(samples)
    key = {fate.replace("_", " "): colour for fate, colour in colours.items()}
    counts = samples.select(*colours).to_numpy()
    svg = stacked_bars("Share of reads", samples["sample"].to_list(), counts, key, "reads")
    pools = [
        f"Of {pool['reads']:,} reads in the pool {pool['pool']}, {pool['no_barcode']:,} had no "
        f"known barcode and {pool['ambiguous_barcode']:,} fitted two samples."
        for pool in results[POOLS].iter_rows(named=True)
    ]
    guide = "Every read has one fate, and only used reads give calls. A pair counts as one read."
    return Section(
        "Reads", guide, [Figure("fates", svg, _order_of(samples))], pools + _filter_bias(results)
    )


def depth(results: Results) -> Section | None:
    """Depth by sample and amplicon."""
    if not results.amplicons:
        return None
    guide = "Molecules used, by sample and amplicon. An orange cell has none."
    return Section("Depth", guide, [amplicon_map(results, "depth", _DEPTH_SHADES)])


def conversion(results: Results) -> Section | None:
    """Each sample's conversion, against the thresholds."""
    samples = results[SAMPLES].filter(pl.col("expected").ne_missing(BLANK))
    samples = _worst_first(samples, pl.col("conversion").fill_null(1))
    if samples["conversion"].count() == 0:
        return None
    options = results.call_options
    fail, warn, spike_in = (
        options[name] for name in ("fail_conversion", "warn_conversion", "conversion_control")
    )
    judged = options["conversion_check"] or spike_in
    estimates = []
    for name, rate in samples["sample", "conversion"].iter_rows():
        status = (
            PASS if rate is None or not judged or rate >= warn else WARN if rate >= fail else FAIL
        )
        note = "not known" if rate is None else f"{rate:.2%}"
        estimates.append(Estimate(name, rate, style.STATUS_COLOURS[status], note))
    axis = Axis("Conversion", min(0.9, fail, warn))
    svg = dot_chart(axis, estimates, {}, (fail, warn) if judged else ())
    where = f"in the spike-in {spike_in}" if spike_in else "outside CpG and GpC"
    guide = f"The share of cytosines {where} that were converted, before any read is dropped. "
    if judged:
        guide += f"A sample fails under {percent(fail)}, and gets a warning under {percent(warn)}."
    return Section("Conversion", guide, [Figure("conversion", svg, _order_of(samples))])


def read_position(results: Results) -> Section | None:
    """Level by position in the read, with a panel for each mate."""
    cycles = with_levels(results[CYCLES])
    if cycles.is_empty():
        return None
    # The few longest reads would end each line in noise, which looks like a bias.
    beyond = pl.col("depth").cum_sum(reverse=True) / pl.col("depth").sum()
    last = pl.col("cycle").filter(beyond > _SPARSE_TAIL).max().over("mate")
    cycles = cycles.sort("cycle").filter(pl.col("cycle") <= last)
    canvas = Canvas("Methylation by position in the read")
    top = canvas.legend(results.key, 64)
    mates = [calls for _, calls in sorted(cycles.partition_by("mate", as_dict=True).items())]
    width = WIDTH / len(mates)
    for index, calls in enumerate(mates):
        places, levels = binned_levels(calls.rename({"cycle": "pos"}), results, _CYCLE_BINS)
        title = "Position in the read" if len(mates) == 1 else f"Position in read {index + 1}"
        box = Box(index * width + 64, top, (index + 1) * width - 20, top + 200)
        draw_levels(canvas, box, position_axis(title, places), places, levels, results.marks)
    guide = (
        "A rise or fall at the ends of the reads, in all samples alike, suggests a bias that "
        "--ignore-5p or --ignore-3p removes."
    )
    if not results.genome:
        guide += " With few amplicons the line is uneven, since each position holds different CpGs."
    figure = Figure("read_position", canvas.finish(box.bottom + AXIS_ROOM))
    return Section("Read position", guide, [figure])


def similarity(results: Results) -> Section | None:
    """How alike the samples are, and the outliers."""
    sound = [name for name in results.samples if name in results.marks.keys() - results.failed]
    similar = measure_similarity(results[SITES], sound)
    names = similar.samples
    if len(names) < 2:
        return None
    # A control is meant to be unlike the rest.
    controls = set(results[SAMPLES].filter(pl.col("expected") != "")["sample"])
    ordinary = similar.without(controls)
    outliers = find_outliers(ordinary, [results.groups.get(name) for name in ordinary.samples])
    if len(names) <= _MOST_IN_DISTANCE_TABLE:
        guide = "The typical difference at a CpG, in percentage points, beyond sampling noise."
        svg = heat_map("Differences", names, names, similar.distances, _DISTANCE_SHADES)
    else:
        guide = "Each dot is a sample, and those with like levels lie close. Outliers are ringed."
        marks = [results.marks[name] for name in names]
        key = {
            name: tone for name, tone in results.key.items() if tone in {m.colour for m in marks}
        }
        svg = sample_map(map_samples(similar), marks, key, set(outliers))
    guide += " Failed samples are left out. An outlier may be a swapped well, or real biology."
    remarks = [f"Outlier: {name} {how}." for name, how in outliers.items()]
    return Section("Similarity", guide, [Figure("similarity", svg)], remarks)


def _worst_first(samples: pl.DataFrame, merit: pl.Expr) -> pl.DataFrame:
    """Keep a few samples in their own order, but spare readers the search through many."""
    return samples.sort(merit, maintain_order=True) if len(samples) > MANY_ROWS else samples


def _order_of(samples: pl.DataFrame) -> str:
    return f"The worst of {len(samples):,} come first." if len(samples) > MANY_ROWS else ""


def _filter_bias(results: Results) -> list[str]:
    """Make up for the verdicts of an older folder, which did not judge an amplicon's lost reads."""
    if results[AMPLICONS]["lost_shift"].count():
        return []
    dropped = pl.col("dropped")
    shift = (pl.col("dropped_level") - pl.col("level")) * dropped / (dropped + pl.col("depth"))
    biased = results[AMPLICONS].filter(shift.abs() > _NOTABLE_BIAS, dropped >= 10)
    if biased.is_empty():
        return []
    names = name_some(biased["sample"].unique(maintain_order=True).to_list())
    return [
        f"Reads that the filters dropped would have moved an amplicon's level by more than "
        f"{100 * _NOTABLE_BIAS:g} points in: {names}. amplicons.tsv gives their level."
    ]
