"""Plots on two axes, and lollipops."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Floats
from bisulfy.reporting.canvas import WIDTH, Axis, Canvas, Scale, shortened
from bisulfy.reporting.style import GREY, INK, SILVER

LEVEL = Axis("Methylation")
AXIS_ROOM = 42
_FEW_LINES = 30
_PATTERN_STEP = 13
_HALO = {"stroke": "#fff", "stroke_width": "3", "paint_order": "stroke"}


class Box(NamedTuple):
    """The part of a canvas that a plot fills, its labels aside."""

    left: float
    top: float
    right: float
    bottom: float


class Mark(NamedTuple):
    """How a sample is drawn."""

    name: str
    colour: str
    dashed: bool = False


class PatternShares(NamedTuple):
    """The commonest patterns of a sample or group, each with its share of the molecules."""

    name: str
    colour: str
    patterns: list[str]
    shares: list[float]


def position_axis(title: str, positions: Floats) -> Axis:
    """Give an axis that spans some positions, with a little room at each end."""
    low, high = positions.min(), positions.max()
    room = max(0.02 * (high - low), 2)
    return Axis(title, low - room, high + room, "{:,.0f}".format)


def draw_axes(canvas: Canvas, box: Box, x_axis: Axis, y_axis: Axis) -> tuple[Scale, Scale]:
    """Draw a plot's grid and labels, and give its scales."""
    across, up = Scale(x_axis, box.left, box.right), Scale(y_axis, box.bottom, box.top)
    canvas.x_axis(across, box.bottom, box.top)
    canvas.y_axis(up, box.left, box.right)
    return across, up


def draw_levels(
    canvas: Canvas,
    box: Box,
    axis: Axis,
    positions: Floats,
    levels: Floats,
    marks: Mapping[str, Mark],
    y_axis: Axis = LEVEL,
) -> None:
    """Draw a line for each column of `levels`, broken where it is NaN."""
    across, up = draw_axes(canvas, box, axis, y_axis)
    xs = [f"{x:.0f} " for x in across(positions)]
    crowded = len(marks) > _FEW_LINES
    for mark, heights in zip(marks.values(), up(levels).T.tolist(), strict=True):
        points = [
            None if math.isnan(y) else f"{x}{y:.0f}" for x, y in zip(xs, heights, strict=True)
        ]
        if not any(points):
            continue
        stroke = {"stroke": mark.colour, "stroke_linecap": "round", "fill": "none"}
        style = {"stroke_opacity": ".3"} if crowded else {"stroke_width": "1.5"}
        style |= {"stroke_dasharray": "4 4"} if mark.dashed else {}
        canvas.add("path", mark.name, d=_broken_line(points), **stroke, **style)
        if len(points) == 1 or not crowded:
            canvas.add("path", mark.name, d=dots(filter(None, points)), stroke_width=4, **stroke)


def draw_lollipops(canvas: Canvas, left: float, top: float, sets: Sequence[PatternShares]) -> float:
    """Draw a row of circles for each pattern, filled where methylated, and give the bottom."""
    start, y = left + 100, top
    for name, colour, patterns, shares in sets:
        cpgs = max(map(len, patterns))
        step = min(_PATTERN_STEP + 3, (WIDTH - 84 - start) / cpgs)
        size, end = min(_PATTERN_STEP - 3, step - 0.5), start + step * cpgs
        block = _PATTERN_STEP * len(patterns)
        canvas.text(start - 12, y + (block - _PATTERN_STEP) / 2, shortened(name, 14), "end")
        canvas.add("rect", name, x=start - 8, y=y - 5, width=3, height=block - 3, fill=colour)
        for pattern, share in zip(patterns, shares, strict=True):
            places = [f"{start + step * (index + 0.5):.1f} {y:g}" for index in range(len(pattern))]
            canvas.line(start, y, end, y, SILVER)
            for letters, fill, width in (("MU", INK, size), ("U", "#fff", size * 0.78)):
                path = dots(at for at, call in zip(places, pattern, strict=True) if call in letters)
                canvas.add("path", d=path, stroke=fill, stroke_width=width, stroke_linecap="round")
            label = f"{share:.0%}" if share >= 0.01 else "<1%"
            canvas.text(end + 34, y, label, "end", fill=GREY, font_size=11)
            canvas.add("rect", x=end + 38, y=y - 4, width=44 * share, height=8, fill=colour)
            y += _PATTERN_STEP
        y += 6
    return y


def sample_map(places: Floats, marks: Sequence[Mark], key: dict[str, str], named: set[str]) -> str:
    """Draw each sample as a dot, and ring and name some."""
    canvas = Canvas("Samples placed by how alike they are")
    top = canvas.legend(key, 64)
    box = Box(64, top, WIDTH - 20, top + 380)
    # Both axes have one scale, so that distances on the page can be compared.
    size = np.array([box.right - box.left, box.bottom - box.top])
    reach = size * max((np.ptp(places, axis=0) / size).max() * 0.58, 1e-5)
    middle = (places.min(axis=0) + places.max(axis=0)) / 2
    titles = ("Principal coordinate 1", "Principal coordinate 2")
    axes = (Axis(*axis) for axis in zip(titles, middle - reach, middle + reach, strict=True))
    across, up = draw_axes(canvas, box, *axes)
    placed = zip(marks, across(places[:, 0]), up(places[:, 1]), strict=True)
    for mark, x, y in sorted(placed, key=lambda dot: dot[0].name in named):
        canvas.add("circle", mark.name, cx=x, cy=y, r=4, fill=mark.colour, opacity=0.7)
        if mark.name in named:
            canvas.add("circle", cx=x, cy=y, r=8, fill="none", stroke=INK)
            side, anchor = (1, "start") if x < WIDTH * 0.75 else (-1, "end")
            canvas.text(x + 12 * side, y, shortened(mark.name), anchor, **_HALO)
    return canvas.finish(box.bottom + AXIS_ROOM)


def _broken_line(points: Sequence[str | None]) -> str:
    # A stretch begins with a stroke of no length, so that a lone point shows too.
    before = [None, *points]
    return "".join(
        f"L{point}" if previous else f"M{point}h0"
        for previous, point in zip(before, points, strict=False)
        if point
    )


def dots(places: Iterable[str]) -> str:
    """Give a path whose round line ends are dots, at a fraction of the size of circles."""
    return "".join(f"M{place}h0" for place in places)
