"""Lays out a sequence's probabilities for the page to draw, in far less time than matplotlib."""

import math
from dataclasses import dataclass

import polars as pl

from bisulfy.formats.reference import Contig

WIDTH, HEIGHT = 820, 160
MOST_TICKS = 8


@dataclass(frozen=True)
class Plot:
    """One sequence's CpGs as an SVG path of dots for each label, and its ticks by position."""

    name: str
    length: int
    cpgs: int
    dots: dict[str, str]
    ticks: dict[int, float]
    width: int = WIDTH
    height: int = HEIGHT


def plot_of(contig: Contig, predictions: pl.DataFrame) -> Plot:
    """Plot one contig's rows of a table of predictions, whose positions count from 1."""
    length = len(contig.bases)
    rows = predictions.filter(pl.col("contig") == contig.name)
    x = (pl.col("pos") * WIDTH / length).round(1)
    y = ((1 - pl.col("probability")) * HEIGHT).round(1)
    paths = rows.group_by("label").agg(pl.format("M{} {}h0", x, y).str.join("").alias("path"))
    ticks = {pos: round(pos * WIDTH / length, 1) for pos in range(0, length + 1, _step(length))}
    return Plot(contig.name, length, len(rows), dict(sorted(paths.iter_rows())), ticks)


def _step(length: int) -> int:
    unit = 10 ** max(math.floor(math.log10(length / MOST_TICKS)), 0)
    return int(next(unit * size for size in (1, 2, 5, 10) if unit * size * MOST_TICKS >= length))
