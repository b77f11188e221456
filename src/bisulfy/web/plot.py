"""Draws the probabilities along one sequence."""

import polars as pl

from bisulfy.reporting.canvas import WIDTH, Axis, Canvas
from bisulfy.reporting.plots import AXIS_ROOM, Box, dots, draw_axes
from bisulfy.reporting.style import LABEL_COLOURS
from bisulfy.targets.reference import Contig

_FEW_CPGS = 1000


def plot_of(contig: Contig, predictions: pl.DataFrame) -> str:
    """Give an SVG of one contig's rows of a table of predictions, whose positions count from 1."""
    rows = predictions.filter(contig=contig.name)
    colours = {label: colour for label, colour in LABEL_COLOURS.items() if label in rows["label"]}
    canvas = Canvas("Each CpG's probability against its position")
    top = canvas.legend(colours, 64) + 4
    box = Box(64, top, WIDTH - 30, top + 160)
    position = Axis("Position", 0, max(len(contig.bases), 3), "{:,.0f}".format)
    across, up = draw_axes(canvas, box, position, Axis("Probability"))
    size = 6 if len(rows) < _FEW_CPGS else 2
    for label, colour in colours.items():
        cpgs = rows.filter(label=label).select("pos", "probability").iter_rows()
        path = dots(f"{across(pos):.1f} {up(probability):.1f}" for pos, probability in cpgs)
        canvas.add("path", d=path, stroke=colour, stroke_width=size, stroke_linecap="round")
    return canvas.finish(box.bottom + AXIS_ROOM)
