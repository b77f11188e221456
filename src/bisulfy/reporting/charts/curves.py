"""Accuracy against flank length (Kim's Figure 4) and against words (Lu's Figure 1)."""

from collections.abc import Mapping
from itertools import cycle

import polars as pl

from bisulfy.reporting.charts.lines import curve_chart
from bisulfy.reporting.charts.rows import Axis
from bisulfy.reporting.style import BLUE, GREEN, GREY, INK, PALETTE, SILVER, SKY, VERMILION
from bisulfy.reporting.vega import Chart

_TITLES = {"grouped": "Folds by region", "random": "Random folds, as in the paper"}
_GUESSING = "Always the larger class"
_WORD_CURVES = {
    "maxrel": ("MaxRel list", GREY),
    "mrmr": ("mRMR list", SKY),
    "backward": ("Backward search (optimistic)", INK),
}
_ALL_WORDS, _ALIGNMENT = ("All words", VERMILION), ("Best alignment", BLUE)
# For each panel, the rows of the scores that are drawn as level lines.
_LEVELS = {
    "grouped": {
        ("words", "grouped"): _ALL_WORDS,
        ("alignment", "grouped"): _ALIGNMENT,
        ("selected-words", "nested"): ("Backward search, nested", GREEN),
    },
    "random": {("words", "random"): _ALL_WORDS, ("alignment", "random"): _ALIGNMENT},
}


def draw_flank_lengths(scores: pl.DataFrame) -> list[Chart]:
    """Draw a table of scores with a row for each model, kind of folds and `width`."""
    curves = scores.select("folds", series="model", x="width", y="balanced_accuracy")
    key = dict(zip(curves["series"].unique(maintain_order=True), cycle(PALETTE)))
    levels = {folds: {_GUESSING: 0.5} for folds in _TITLES}
    # Kim's classes were of one size, so this is what the paper calls accuracy.
    return _panels(curves, levels, key, "Flank length (bases)", "Balanced accuracy")


def draw_word_curves(ranks: pl.DataFrame, scores: pl.DataFrame) -> list[Chart]:
    """Draw the accuracy of the first so many words of each list, beside other models' scores."""
    names = {method: name for method, (name, _) in _WORD_CURVES.items()}
    curves = ranks.filter(pl.col("method").is_in(list(names))).select(
        "folds", series=pl.col("method").replace(names), x="rank", y="accuracy"
    )
    key = dict([*_WORD_CURVES.values(), *_LEVELS["grouped"].values()])
    levels = {
        folds: {_GUESSING: scores["majority"][0]}
        | {
            name: accuracy
            for (model, kind), (name, _) in drawn.items()
            for accuracy in scores.filter(model=model, folds=kind)["accuracy"]
        }
        for folds, drawn in _LEVELS.items()
    }
    return _panels(curves, levels, key, "Words", "Accuracy")


def _panels(
    curves: pl.DataFrame,
    levels: Mapping[str, Mapping[str, float]],
    key: Mapping[str, str],
    x_title: str,
    y_title: str,
) -> list[Chart]:
    """Give a chart for each kind of folds, all on the same axes."""
    first, last = curves.select(first=pl.min("x"), last=pl.max("x")).row(0)
    flat = pl.DataFrame(
        [
            {"folds": folds, "series": name, "x": x, "y": y, "dashed": True}
            for folds in curves["folds"].unique()
            for name, y in levels[folds].items()
            for x in (first, last)
        ]
    )
    rows = pl.concat([curves, flat], how="diagonal_relaxed").drop_nulls("y")
    low, high = rows.select(low=pl.min("y") - 0.02, high=pl.max("y") + 0.02).row(0)
    axes = Axis(x_title, "d", first, last), Axis(y_title, "~%", low, high)
    charts = []
    for folds in filter(rows["folds"].__contains__, _TITLES):
        own = rows.filter(folds=folds)
        shown = {k: v for k, v in {**key, _GUESSING: SILVER}.items() if k in own["series"]}
        charts.append(curve_chart(_TITLES[folds], own, *axes, shown))
    return charts
