"""Charts with a named row for each sample, amplicon or model. They grow down, and stay legible."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import to_rgb

from bisulfy.core.arrays import Floats
from bisulfy.reporting.canvas import WIDTH, Axis, Canvas, Scale, shortened, width_of
from bisulfy.reporting.style import FAINT, GREY, INK

MANY_ROWS = 30
_AXIS_HEIGHT = 36
_NUMBERED_CELL_WIDTH = 26
_USUAL_CELL_WIDTH = 72


class Estimate(NamedTuple):
    """One row of a dot chart. `mark` is a value to set the dot against."""

    name: str
    value: float | None
    colour: str
    note: str
    low: float | None = None
    high: float | None = None
    mark: float | None = None


class Shades(NamedTuple):
    """A heat map's key: each class by name with its colour, and the values that part them."""

    colours: Mapping[str, str]
    edges: Sequence[float]
    cell_label: Callable[[float], str]


class _Rows:
    """Lays out and names the rows."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [shortened(name) for name in names]
        self.left = 16 + width_of(self.names)
        self.step = 22 if len(names) <= MANY_ROWS else 14

    def draw(self, canvas: Canvas, top: float) -> tuple[Floats, float]:
        """Give the middle of each row, and the bottom of the last."""
        middles = top + self.step * (np.arange(len(self.names)) + 0.5)
        for name, y in zip(self.names, middles, strict=True):
            canvas.text(self.left - 10, y, name, "end")
        return middles, top + self.step * len(self.names)


def stacked_bars(
    title: str, names: Sequence[str], counts: Floats, colours: Mapping[str, str], unit: str
) -> str:
    """Draw each row of `counts` as shares of a bar, with its total beside it."""
    canvas, rows = Canvas(title), _Rows(names)
    top = canvas.legend(colours, rows.left) + _AXIS_HEIGHT
    middles, bottom = rows.draw(canvas, top)
    scale = Scale(Axis(title), rows.left, WIDTH - 130)
    canvas.x_axis(scale, top, bottom)
    height = rows.step * 0.75
    for name, y, row in zip(names, middles, counts, strict=True):
        x, total = scale.start, row.sum()
        for (kind, colour), count in zip(colours.items(), row, strict=True):
            if count:
                width = count / total * (scale.end - scale.start)
                tip = f"{name}: {count:,.0f} {kind} ({count / total:.1%})"
                canvas.add(
                    "rect", tip, x=x, y=y - height / 2, width=width, height=height, fill=colour
                )
                x += width
        canvas.text(scale.end + 10, y, f"{total:,.0f} {unit}", fill=GREY)
    return canvas.finish(bottom + 4)


def dot_chart(
    axis: Axis, estimates: Sequence[Estimate], key: Mapping[str, str], lines: Sequence[float] = ()
) -> str:
    """Draw a dot and its interval in each row. A value under the axis becomes an arrow."""
    canvas, rows = Canvas(axis.title), _Rows([estimate.name for estimate in estimates])
    top = canvas.legend(key, rows.left) + _AXIS_HEIGHT
    middles, bottom = rows.draw(canvas, top)
    scale = Scale(axis, rows.left + 6, WIDTH - 24 - width_of([row.note for row in estimates]))
    canvas.x_axis(scale, top, bottom)
    for value in lines:
        canvas.line(scale(value), top, scale(value), bottom, GREY, stroke_dasharray="4 3")
    for row, y in zip(estimates, middles, strict=True):
        canvas.line(scale.start, y, scale.end, y, FAINT, stroke_dasharray="1 3")
        canvas.text(scale.end + 16, y, row.note, fill=GREY)
        if row.mark is not None:
            canvas.line(scale(row.mark), y - 8, scale(row.mark), y + 8, INK, stroke_width=2)
        if row.low is not None and row.high is not None:
            canvas.line(scale(row.low), y, scale(row.high), y, row.colour, stroke_width=2)
        if row.value is not None and row.value < axis.low:
            canvas.add("path", d=f"M{scale.start - 5:g} {y:g}l11 -6v12z", fill=row.colour)
        elif row.value is not None:
            canvas.add("circle", cx=scale(row.value), cy=y, r=4.5, fill=row.colour)
    return canvas.finish(bottom + 4)


def heat_map(
    title: str, names: Sequence[str], columns: Sequence[str], values: Floats, shades: Shades
) -> str:
    """Draw a cell for each value that is not NaN, with its number where there is room."""
    canvas, rows = Canvas(title), _Rows(names)
    columns = [shortened(name) for name in columns]
    width = min(max(_USUAL_CELL_WIDTH, width_of(columns)), (WIDTH - rows.left - 4) / len(columns))
    top = _head_columns(canvas, columns, rows.left, width, canvas.legend(shades.colours, rows.left))
    middles, bottom = rows.draw(canvas, top)
    classes = np.where(np.isnan(values), -1, np.digitize(values, shades.edges))
    lefts = rows.left + width * np.arange(len(columns))
    for index, colour in enumerate(shades.colours.values()):
        cells = [(lefts[j], middles[i], values[i, j]) for i, j in np.argwhere(classes == index)]
        # One thick stroke for each cell, all in one path, keeps a large plate's figure small.
        strokes = "".join(f"M{x:.1f} {y:g}h{width - 1:.1f}" for x, y, _ in cells)
        canvas.add("path", d=strokes, stroke=colour, stroke_width=rows.step - 1)
        if width >= _NUMBERED_CELL_WIDTH:
            ink = INK if np.mean(to_rgb(colour)) > 0.5 else "#fff"
            for x, y, value in cells:
                label = shades.cell_label(value)
                canvas.text(x + width / 2, y, label, "middle", fill=ink, font_size=10)
    return canvas.finish(bottom + 4)


def _head_columns(
    canvas: Canvas, names: Sequence[str], left: float, width: float, top: float
) -> float:
    upright = width_of(names) > width
    size = min(12, width + 1)
    bottom = top + (width_of(names) * size / 12 + 8 if upright else 20)
    for index, name in enumerate(names):
        x, y = left + width * (index + 0.5), bottom - 6
        if upright:
            canvas.text(x, y, name, font_size=size, transform=f"rotate(-90 {x:.1f} {y:.1f})")
        else:
            canvas.text(x, y - 4, name, "middle")
    return bottom
