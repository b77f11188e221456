"""Accuracy against flank length (Kim's Figure 4) and against words (Lu's Figure 1)."""

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bisulfy.reporting.style import BLUE, GREEN, GREY, INK, SKY, VERMILION, new_figure

_TITLES = {"grouped": "Folds by region", "random": "Random folds, as in the paper"}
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


def draw_flank_lengths(scores: pl.DataFrame) -> Figure:
    """Draw a table of scores with a row for each model, kind of folds and `width`."""
    with new_figure(7, 3.2) as figure:
        for axes, folds in _panels(figure, scores, "Flank length (bases)"):
            for (model,), curve in scores.filter(folds=folds).group_by(
                "model", maintain_order=True
            ):
                axes.plot(curve["width"], curve["balanced_accuracy"], marker=".", label=model)
        # Kim's classes were of one size, so this is what the paper calls accuracy.
        _finish(figure, "Balanced accuracy", guessing=0.5, columns=5)
    return figure


def draw_word_curves(ranks: pl.DataFrame, scores: pl.DataFrame) -> Figure:
    """Draw the accuracy of the first so many words of each list, beside other models' scores."""
    with new_figure(7, 3.6) as figure:
        for axes, folds in _panels(figure, ranks, "Words"):
            for method, (name, colour) in _WORD_CURVES.items():
                curve = ranks.filter(folds=folds, method=method)
                axes.plot(curve["rank"], curve["accuracy"], color=colour, lw=1.2, label=name)
            for (model, kind), (name, colour) in _LEVELS[folds].items():
                for accuracy in scores.filter(model=model, folds=kind)["accuracy"]:
                    axes.axhline(accuracy, color=colour, ls="--", lw=1, label=name)
        _finish(figure, "Accuracy", guessing=scores["majority"][0], columns=3)
    return figure


def _panels(figure: Figure, table: pl.DataFrame, label: str) -> list[tuple[Axes, str]]:
    kinds = [folds for folds in _TITLES if folds in table["folds"]]
    (row,) = figure.subplots(1, len(kinds), sharey=True, squeeze=False)
    for axes, folds in zip(row, kinds, strict=True):
        axes.set(title=_TITLES[folds], xlabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
    row[0].yaxis.set_major_formatter(PercentFormatter(1))
    return list(zip(row, kinds, strict=True))


def _finish(figure: Figure, measure: str, guessing: float, columns: int) -> None:
    figure.axes[0].set_ylabel(measure)
    for axes in figure.axes:
        axes.axhline(guessing, color=GREY, ls=":", lw=1.2, label="Always the larger class")
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=columns)
