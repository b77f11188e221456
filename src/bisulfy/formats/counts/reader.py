"""Tells the layout of a table of counts, and reads it into one form."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.counts.bare import find_first_row, read_rows
from bisulfy.formats.counts.layouts import HEADED, SITES, Layout, bare_layout
from bisulfy.formats.filenames import sample_name
from bisulfy.formats.headers import MAX_TITLE_LINES, Header, find_header
from bisulfy.formats.tables import TableSource, read_table, refuse_rows, source_name, table_text
from bisulfy.formats.text import BUFFER_BYTES, check_file, open_text

MAX_COUNT = 10**9

# CGmap names the reference's base. Merged strands are placed on the C of the plus strand.
_IS_MINUS = dict.fromkeys("+FC.", False) | dict.fromkeys("-RG", True) | {"*": None}
_FORMATS = (
    "give sites.tsv, a Bismark .cov or cytosine report, a bedGraph with counts, bedMethyl, "
    "or a methylKit, DSS, allc or CGmap table"
)


@dataclass(frozen=True, slots=True)
class Counts:
    """One table's cytosines, not yet held against the reference.

    `rows` has sample, contig, pos, minus, methylated, unmethylated, background, flags and line.
    `pos` is the cytosine's own, and `minus` is null where the table does not give its strand.
    """

    source: TableSource
    layout: Layout
    samples: list[str]
    rows: pl.DataFrame


def read_counts(source: TableSource, unnamed: str = "sample") -> Counts:
    """Read a table of counts. If it names no sample, the file does, or else `unnamed`."""
    if isinstance(source, str | PathLike):
        layout, table = _read_file(source)
        unnamed = sample_name(source)
    else:
        layout, table = _read_frame(source)
    rows = _in_one_form(source, layout, table, unnamed)
    named = "sample" in layout.kinds
    samples = rows["sample"].unique(maintain_order=True).to_list() if named else [unnamed]
    return Counts(source, layout, samples, rows)


def _read_frame(frame: "TableSource") -> tuple[Layout, pl.DataFrame]:
    headings = [str(name) for name in frame.columns]  # type: ignore[union-attr]
    for layout in HEADED:
        if _names_all(Header.of(headings, layout.kinds), layout):
            return layout, read_table(frame, layout.kinds, layout.optional, numbered=True)
    raise InputError(source_name(frame), f"needs the columns {', '.join(SITES.kinds)}")


def _read_file(path: StrPath) -> tuple[Layout, pl.DataFrame]:
    lines = _opening_lines(path)
    first = find_first_row(lines)
    titles = lines if first is None else lines[: first.line - 1]
    for layout in HEADED:
        if _names_all(find_header(titles, layout.kinds, layout.kinds), layout):
            return layout, read_table(path, layout.kinds, layout.optional, numbered=True)
    if all(line.startswith("track") or not line.strip() for line in lines):
        return HEADED[1], _no_rows(HEADED[1])
    has_track_line = any(line.startswith("track") for line in titles)
    if first is None or not (found := bare_layout(first.cells, has_track_line)):
        raise InputError(path, f"does not show methylated and unmethylated counts; {_FORMATS}")
    layout, names = found
    return layout, read_rows(path, first, names, layout.kinds)


def _opening_lines(path: StrPath) -> Sequence[str]:
    check_file(path)
    if zipfile.is_zipfile(path):
        text = table_text(path, SITES.kinds)
    else:
        with open_text(path) as file:
            text = file.read(BUFFER_BYTES)
    return text.split("\n", MAX_TITLE_LINES)[:MAX_TITLE_LINES]


def _names_all(header: Header, layout: Layout) -> bool:
    return len(header.columns) == len(layout.kinds)


def _no_rows(layout: Layout) -> pl.DataFrame:
    return pl.DataFrame(schema={**layout.kinds, **layout.optional}).with_row_index("line")


def _in_one_form(
    source: TableSource, layout: Layout, table: pl.DataFrame, sample: str
) -> pl.DataFrame:
    for name in layout.kinds:
        if table[name].has_nulls():
            problem = f"lacks a value ({name}); if the file was cut short, copy it again"
            refuse_rows(source, table, pl.col(name).is_null(), problem)
    for problem, faulty in layout.faults.items():
        refuse_rows(source, table, faulty, problem)

    absent = {
        "sample": pl.lit(sample, pl.Categorical),
        "strand": pl.lit(None, pl.String),
        "background": pl.lit(None, pl.Float64),
        "flags": pl.lit(None, pl.Categorical),
    }
    rows = table.filter(layout.keep).with_columns(**layout.values)
    if len(table) and not len(rows):
        raise InputError(source_name(source), "has no row on 5mC in a CpG; give the CpG counts")
    rows = rows.with_columns(**{name: absent[name] for name in absent if name not in rows})
    _check_values(source, rows)
    return rows.select(
        pl.col("sample", "contig", "flags").cast(pl.Categorical),
        "pos", "methylated", "unmethylated", "background", "line",
        minus=pl.col("strand").replace_strict(_IS_MINUS, return_dtype=pl.Boolean),
    )  # fmt: skip


def _check_values(source: TableSource, rows: pl.DataFrame) -> None:
    possible = pl.col("methylated", "unmethylated").is_between(0, MAX_COUNT).fill_null(False)
    faults = {
        "lies before the first base; check whether positions count from 0 or 1": pl.col("pos") < 0,
        "has the strand {strand!r}; use + or -": ~pl.col("strand").is_in(list(_IS_MINUS)),
        "gives {methylated} methylated and {unmethylated} unmethylated reads; "
        f"each must be from 0 to {MAX_COUNT:,}": ~pl.all_horizontal(possible),
    }
    for problem, faulty in faults.items():
        refuse_rows(source, rows, faulty, problem)
