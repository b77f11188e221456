"""What a report is made from, what it is made of, and the views that its sections share."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bisulfy.core.arrays import Floats
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.evidence import BLANK
from bisulfy.qc.matrices import by_sample, with_levels, with_plain_text
from bisulfy.qc.verdicts import FAIL
from bisulfy.reporting.plots import Mark
from bisulfy.reporting.rows import Shades, heat_map
from bisulfy.reporting.style import GREY, PALETTE, SILVER
from bisulfy.results.record import StepRecord
from bisulfy.results.tables import AMPLICONS, SAMPLES, SITES, Table

MOST_AMPLICONS = 100
# Yellow, the palette's last colour, is too pale for a line.
_LINE_COLOURS = PALETTE[:-1]
_FAILED, _CONTROLS = "failed samples", "controls"


@dataclass(frozen=True)
class Figure:
    """An SVG, and its file's name under figures/. One with a `heading` can be folded away."""

    name: str | None
    svg: str
    caption: str = ""
    heading: str = ""
    by_matplotlib: bool = False


@dataclass(frozen=True)
class Section:
    """A titled part of the report: how to read it, its figures, and what stands out in them."""

    title: str
    guide: str
    figures: Sequence[Figure]
    remarks: Sequence[str] = ()


class Results:
    """A folder's tables, of which absent ones are empty, and the options that made them."""

    def __init__(
        self, tables: Mapping[Table, pl.DataFrame], steps: Mapping[str, StepRecord]
    ) -> None:
        self._tables = {table: with_plain_text(frame) for table, frame in tables.items()}
        self.steps = steps
        self.call_options: dict[str, Any] = asdict(CallOptions()) | asdict(QualityOptions())
        if "call" in steps:
            self.call_options |= steps["call"].options

    def __getitem__(self, table: Table) -> pl.DataFrame:
        return self._tables.get(table, pl.DataFrame(schema=table.columns))

    @cached_property
    def samples(self) -> list[str]:
        """In the sheet's order, but with each group's samples together."""
        order = list(dict.fromkeys([*self.groups.values(), None]))
        return sorted(self[SAMPLES]["sample"], key=lambda name: order.index(self.groups.get(name)))

    @cached_property
    def failed(self) -> set[str]:
        return set(self[SAMPLES].filter(status=FAIL)["sample"])

    def caption_of(self, sample: str) -> str:
        """Name a sample so that no one takes a failed one's values for sound."""
        return f"{sample} (failed)" if sample in self.failed else sample

    @cached_property
    def groups(self) -> dict[str, str]:
        """Each sample's group, as `compare` last had it."""
        groups = dict(self[SAMPLES].filter(pl.col("group") != "")["sample", "group"].iter_rows())
        if "compare" in self.steps:
            compared = self.steps["compare"].options["groups"]
            groups |= {sample: group for group, members in compared.items() for sample in members}
        return groups

    @cached_property
    def amplicons(self) -> list[str]:
        """The amplicons to draw, in their own order: all of them, or else the deepest."""
        depths = self[AMPLICONS].group_by("amplicon", maintain_order=True).agg(pl.sum("depth"))
        rank = pl.col("depth").rank("ordinal", descending=True)
        return depths.filter(rank <= MOST_AMPLICONS)["amplicon"].to_list()

    @cached_property
    def cpgs(self) -> int:
        return self[SITES].n_unique(["contig", "pos"])

    @cached_property
    def series(self) -> dict[str, str]:
        """What each sample but the blanks is coloured as: itself if they are few, or its group."""
        samples = self[SAMPLES].filter(pl.col("expected").ne_missing(BLANK))
        names = samples["sample"].to_list()
        if len(names) <= len(_LINE_COLOURS):
            return {name: self.caption_of(name) for name in names}
        aside = dict.fromkeys(samples.filter(pl.col("expected") != "")["sample"], _CONTROLS)
        aside |= {name: _FAILED for name in names if name in self.failed}
        series = {name: self.groups.get(name, "no group") for name in names if name not in aside}
        if not 1 < len(set(series.values())) <= len(_LINE_COLOURS):
            series = dict.fromkeys(series, "all samples")
        return series | aside

    @cached_property
    def key(self) -> dict[str, str]:
        """The colour of each series."""
        fixed, colours = {_FAILED: SILVER, _CONTROLS: GREY}, iter(_LINE_COLOURS)
        names = dict.fromkeys(self.series.values())
        return {name: fixed.get(name) or next(colours) for name in names}

    @cached_property
    def marks(self) -> dict[str, Mark]:
        """How each sample of a series is drawn."""
        return {
            name: Mark(name, self.key[series], dashed=name in self.failed)
            for name, series in self.series.items()
        }


def amplicon_map(results: Results, column: str, shades: Shades) -> Figure:
    """Draw a column of the amplicons table as a heat map of samples by amplicons."""
    amplicons, shown = results[AMPLICONS], pl.DataFrame({"amplicon": results.amplicons})
    (values,) = by_sample(amplicons, shown, results.samples, column)
    title = f"{column.capitalize()} by sample and amplicon"
    total = amplicons["amplicon"].n_unique()
    caption = f"The {len(shown)} deepest of {total:,} targets; amplicons.tsv has them all."
    names = [results.caption_of(sample) for sample in results.samples]
    svg = heat_map(title, names, results.amplicons, values.T, shades)
    return Figure(column, svg, caption if total > len(shown) else "")


def binned_levels(calls: pl.DataFrame, results: Results, most: int) -> tuple[Floats, Floats]:
    """Give at most so many places along `pos`, and each marked sample's level at each.

    Where there are more positions than that, neighbours are pooled.
    """
    rank = pl.col("pos").rank("dense").cast(pl.Int64) - 1
    calls = calls.with_columns(bin=rank * most // (rank.max() + 1))
    bins = calls.group_by("bin").agg(pl.col("pos").unique().mean()).sort("bin")
    pooled = calls.group_by("sample", "bin").agg(pl.sum("methylated", "unmethylated"))
    (levels,) = by_sample(with_levels(pooled), bins.select("bin"), list(results.marks), "level")
    return np.asarray(bins["pos"]), levels
