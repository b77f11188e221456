"""A sequence logo of each class, and the two-sample logo: Kim's Figures 2 and 3.

logomaker would take three times as long to draw them, and every `run` draws them.
"""

import functools
from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.textpath import TextPath
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import Affine2D, BboxTransformFrom

from bisulfy.comparison.composition import counts_by_class, letter_heights, two_sample_tests
from bisulfy.core.arrays import Floats, Ints
from bisulfy.core.dna import BASES
from bisulfy.reporting.style import BASE_COLOURS, FAINT, GREY, new_figure

SIGNIFICANT = 0.05
_LETTER_WIDTH = 0.9
_PALE = 0.35


def draw_logos(flanks: pl.DataFrame) -> Figure:
    """Draw the central 30 bases of a table with the columns `label` and `flank`."""
    sites = Counter(flanks["label"])
    return draw_counted_logos(counts_by_class(flanks), sites)


def draw_counted_logos(counts: Mapping[str, Ints], sites: Mapping[str, int]) -> Figure:
    """Draw the logos from each class's counts of bases, and its number of sites."""
    heights = {label: letter_heights(counted) for label, counted in counts.items()}
    width = len(heights["resistant"])
    # At two bits, the CG that every flank has would dwarf all that differs between them.
    for letters in heights.values():
        letters[width // 2 - 1 : width // 2 + 1] = 0
    top = max(letters.sum(axis=1).max(initial=0.01) for letters in heights.values())

    with new_figure(7, 5.2) as figure:
        panels = figure.subplots(3, height_ratios=[1, 1, 1.7], sharex=True)
        for axes, (label, letters) in zip(panels, heights.items(), strict=False):
            axes.set(title=f"{label.capitalize()} sites ({sites[label]:,})", ylabel="Bits")
            axes.set_ylim(0, 1.05 * top)
            axes.yaxis.set_major_locator(MaxNLocator(3))
            _draw_stacks(axes, letters, np.ones_like(letters))
        _draw_differences(panels[2], two_sample_tests(**counts))
        for axes in panels:
            _mark_cpg(axes, width)
        panels[2].set(xlabel="Position in the flank", xlim=(0.4, width + 0.6))
        panels[2].set_xticks(range(1, width + 1), fontsize=7, labels=map(str, range(1, width + 1)))
    return figure


def _draw_differences(axes: Axes, tests: pl.DataFrame) -> None:
    shown = tests.select(
        height=pl.when(pl.col("p") < SIGNIFICANT).then("difference").otherwise(0),
        opacity=pl.when(pl.col("q") < SIGNIFICANT).then(1).otherwise(_PALE),
    )
    heights, opacities = (column.to_numpy().reshape(-1, len(BASES)) for column in shown)
    sides = np.maximum(heights, 0), np.minimum(heights, 0)
    for side in sides:
        _draw_stacks(axes, side, opacities)
    top = 1.25 * max(np.abs(side).sum(axis=1).max(initial=0.01) for side in sides)
    title = f"Bases that differ (solid: q < {SIGNIFICANT}; pale: only p < {SIGNIFICANT})"
    axes.set(title=title, ylabel="Difference in share", ylim=(-top, top))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{abs(share) * 100:.3g}%"))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.axhline(0, color=GREY, linewidth=0.8)
    for label, height, side in (("susceptible", 0.98, "top"), ("resistant", 0.02, "bottom")):
        axes.text(0.01, height, f"more in {label}", va=side, color=GREY, transform=axes.transAxes)


def _draw_stacks(axes: Axes, heights: Floats, opacities: Floats) -> None:
    """Stack each position's letters outwards from zero, the smallest first."""
    outlines: dict[tuple[str, float], list[Path]] = {}
    for column, letters in enumerate(heights):
        edge = 0.0
        for code in np.argsort(np.abs(letters), kind="stable"):
            if height := letters[code]:
                box = Affine2D().scale(_LETTER_WIDTH, abs(height))
                box.translate(column + 1 - _LETTER_WIDTH / 2, min(edge, edge + height))
                look = BASES[code], opacities[column, code]
                outlines.setdefault(look, []).append(_outline(BASES[code]).transformed(box))
                edge += height
    # One patch for each colour draws several times as fast as one for each letter.
    for (base, opacity), paths in outlines.items():
        letters_alike = Path.make_compound_path(*paths)
        patch = PathPatch(letters_alike, color=BASE_COLOURS[base], alpha=opacity, linewidth=0)
        patch.set_in_layout(False)
        axes.add_artist(patch)


def _mark_cpg(axes: Axes, width: int) -> None:
    centre = width // 2 + 0.5
    axes.axvspan(centre - 1, centre + 1, color=FAINT, linewidth=0)
    axes.text(centre, 0.85, "CG", ha="center", va="center", transform=axes.get_xaxis_transform())


@functools.cache
def _outline(base: str) -> Path:
    """Give a letter that fills the unit square."""
    letter = TextPath((0, 0), base, prop=FontProperties(family="DejaVu Sans", weight="bold"))
    return Path(letter.vertices, letter.codes).transformed(BboxTransformFrom(letter.get_extents()))
