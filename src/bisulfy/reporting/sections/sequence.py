"""The sections on labels, and on what sequence says about them."""

import polars as pl

from bisulfy.reporting import style
from bisulfy.reporting.canvas import Axis
from bisulfy.reporting.contents import Figure, Results, Section
from bisulfy.reporting.logos import draw_counted_logos
from bisulfy.reporting.rows import Estimate, dot_chart, stacked_bars
from bisulfy.results.tables import SCORES

_FOLD_COLOURS = {"grouped": style.BLUE, "nested": style.GREEN, "random": style.SILVER}


def labels(results: Results) -> Section | None:
    """How many CpGs of each sample have each label."""
    if results.label_counts.is_empty():
        return None
    counts = results.label_counts.group_by("sample", maintain_order=True).agg(
        pl.col("len").filter(label=label).sum().alias(label) for label in style.LABEL_COLOURS
    )
    names = [results.caption_of(sample) for sample in counts["sample"]]
    values = counts.drop("sample").to_numpy()
    svg = stacked_bars("Share of CpGs", names, values, style.LABEL_COLOURS, "CpGs")
    flanks = results.flank_counts
    remark = (
        f"flanks.tsv has the sequence around {flanks['susceptible']:,} susceptible and "
        f"{flanks['resistant']:,} resistant CpGs."
    )
    guide = (
        "A susceptible CpG is clearly methylated, and a resistant one clearly is not. The rest lie "
        "in between, have too few reads, or are flagged."
    )
    return Section("Labels", guide, [Figure("labels", svg)], [remark] if flanks else [])


def logos(results: Results) -> Section | None:
    """The bases around the CpGs of each label."""
    if len(results.flank_counts) < 2:
        return None
    # `evaluate` writes this figure's file itself.
    name = None if "evaluate" in results.steps else "flank_logos"
    drawn = draw_counted_logos(results.flank_bases, results.flank_counts)
    figure = Figure(name, style.to_svg(drawn), by_matplotlib=True)
    guide = "The genomic sequence around labelled CpGs. A taller letter is a stronger preference."
    return Section("Logos", guide, [figure])


def scores(results: Results) -> Section | None:
    """Each model's accuracy, beside the majority rate."""
    table = results[SCORES].drop_nulls("accuracy")
    if table.is_empty():
        return None
    estimates = [
        Estimate(
            f"{row['model']}, {row['folds']}",
            row["accuracy"],
            _FOLD_COLOURS.get(row["folds"], style.GREY),
            f"{row['accuracy']:.1%} against {row['majority']:.1%}",
            row["accuracy_low"],
            row["accuracy_high"],
            mark=row["majority"],
        )
        for row in table.iter_rows(named=True)
    ]
    lowest = table.select(pl.min_horizontal("accuracy", "accuracy_low", "majority").min()).item()
    key = {f"{kind} folds": tone for kind, tone in _FOLD_COLOURS.items() if kind in table["folds"]}
    key["always guessing the commoner label"] = style.INK
    svg = dot_chart(Axis("Accuracy", min(0.4, lowest)), estimates, key)
    guide = (
        "How often a model tells a CpG's label from its sequence, with a 95% interval. It has "
        "learnt something only if it beats the black mark. Trust grouped folds, which test on "
        "regions that the model never saw; random folds can flatter it."
    )
    return Section("Prediction", guide, [Figure("scores", svg)])
