"""What a report is made from, what it is made of, and the views that its sections share."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from bisulfy.comparison.composition import counts_by_class
from bisulfy.comparison.groups import AMPLICON, SITE_COLUMNS, tally_tests
from bisulfy.core.arrays import Floats, Ints
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.qc.evidence import BLANK
from bisulfy.qc.matrices import (
    SITE,
    amplicon_sites,
    by_sample,
    is_genome,
    with_levels,
    with_plain_text,
)
from bisulfy.qc.verdicts import FAIL
from bisulfy.reporting.plots import Mark
from bisulfy.reporting.rows import Shades, heat_map
from bisulfy.reporting.style import GREY, PALETTE, SILVER
from bisulfy.results.record import StepRecord
from bisulfy.results.tables import (
    AMPLICONS,
    COMPARISON,
    FLANKS,
    LABELS,
    PATTERNS,
    SAMPLES,
    SITES,
    Table,
)

MOST_AMPLICONS = 100
# Of more CpGs than this, an even sample shows as well how alike the samples are.
_MOST_CPGS = 200_000
_LONG_TABLES = (SITES, PATTERNS, LABELS, FLANKS, COMPARISON)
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
    """A folder's tables, of which absent ones are empty, and the options that made them.

    Each table comes in pieces. Of the long ones, only the rows that the report draws are kept,
    and the counts `label_counts`, `flank_counts`, `flank_bases` and `test_counts`.
    """

    def __init__(
        self, tables: Mapping[Table, Iterable[pl.DataFrame]], steps: Mapping[str, StepRecord]
    ) -> None:
        self._tables = {
            table: with_plain_text(pl.concat(pieces))
            for table, pieces in tables.items()
            if table not in _LONG_TABLES
        }
        self.genome = is_genome(self[AMPLICONS])
        self.target = "contig" if self.genome else AMPLICON
        self.cpgs = 0
        self.flank_counts = Counter[str]()
        self.flank_bases: dict[str, Ints] = {}
        sites, patterns, labels, flanks, comparison = (
            tables.get(table, [self[table]]) for table in _LONG_TABLES
        )
        self._take_sites(sites)
        shown = pl.col("amplicon").is_in(self.amplicons)
        self._tables[PATTERNS] = pl.concat(with_plain_text(rows).filter(shown) for rows in patterns)
        self.label_counts = with_plain_text(
            pl.concat(
                rows.group_by("sample", "label", maintain_order=True).len() for rows in labels
            )
        )
        self._take_flanks(flanks)
        self._take_comparison(comparison)
        self.steps = steps
        self.call_options: dict[str, Any] = asdict(CallOptions()) | asdict(QualityOptions())
        if "call" in steps:
            self.call_options |= steps["call"].options

    def __getitem__(self, table: Table) -> pl.DataFrame:
        return self._tables.get(table, pl.DataFrame(schema=table.columns))

    def _take_sites(self, pieces: Iterable[pl.DataFrame]) -> None:
        amplicons = self[AMPLICONS]
        cpgs = int(amplicons.unique("amplicon")["cpgs"].sum())
        stride = 1 + cpgs // _MOST_CPGS
        shown = amplicons.filter(pl.col("amplicon").is_in(self.amplicons))
        kept = []
        for piece in pieces:
            sites = piece.select(SITE_COLUMNS)
            chosen = pl.col("pos") % stride == 0
            if stride > 1 and len(shown):
                sites = with_plain_text(sites)
                drawn = amplicon_sites(sites, shown).select(pl.struct(SITE)).to_series()
                chosen |= pl.struct(SITE).is_in(drawn.implode())
            kept.append(with_plain_text(sites.filter(chosen)))
        self._tables[SITES] = pl.concat(kept)
        self.cpgs = cpgs if stride > 1 or self.genome else self[SITES].n_unique(SITE)

    def _take_flanks(self, pieces: Iterable[pl.DataFrame]) -> None:
        for flanks in filter(len, pieces):
            self.flank_counts.update(dict(flanks["label"].value_counts().iter_rows()))
            for label, counts in counts_by_class(flanks).items():
                self.flank_bases[label] = self.flank_bases.get(label, 0) + counts

    def _take_comparison(self, pieces: Iterable[pl.DataFrame]) -> None:
        parts = [(rows.filter(unit=AMPLICON), tally_tests(rows)) for rows in pieces]
        self._tables[COMPARISON] = with_plain_text(pl.concat(rows for rows, _ in parts))
        self.test_counts = pl.concat(counts for _, counts in parts)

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
        if self.genome:
            return []
        depths = self[AMPLICONS].group_by("amplicon", maintain_order=True).agg(pl.sum("depth"))
        rank = pl.col("depth").rank("ordinal", descending=True)
        return depths.filter(rank <= MOST_AMPLICONS)["amplicon"].to_list()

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
