"""Reads per-cytosine counts, ours or another tool's, with a header or without, into one form."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from os import PathLike
from typing import TYPE_CHECKING

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.names import sample_name
from bisulfy.formats.tables.cells import POSITION_COLUMNS
from bisulfy.formats.tables.count_formats import COV, HEADED, SITES, CountFormat, headerless_format
from bisulfy.formats.tables.headers import (
    MAX_TITLE_LINES,
    SEPARATORS,
    Header,
    find_header,
    top_lines,
)
from bisulfy.formats.tables.reader import (
    LINE,
    TableSource,
    parse_blocks,
    read_blocks,
    refuse_rows,
    row_error,
    source_name,
    table_blocks,
)

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

MAX_COUNT = 10**9

# CGmap names the reference's base. Merged strands are placed on the C of the plus strand.
_IS_MINUS = dict.fromkeys("+FC.", False) | dict.fromkeys("-RG", True) | {"*": None}
_PERCENT_AND_COUNTS = {"percent": float, "methylated": int, "unmethylated": int}
_NUMBER = re.compile(r"-?\d[\d,.eE+-]*")

_FORMATS = (
    "give sites.tsv, a Bismark .cov or cytosine report, a bedGraph with counts, bedMethyl, "
    "or a table of methylKit, DSS, BSMAP, dnmtools, allc or CGmap"
)


@dataclass(frozen=True, slots=True)
class CytosineTable:
    """One table's cytosines, not yet held against the reference. `blocks` can be read once.

    Each has sample, contig, pos, minus, methylated, unmethylated, background, flags and line.
    `pos` is the cytosine's own, and `minus` is null where the table does not give its strand.
    `sample` is None if the table names its samples.
    """

    source: TableSource
    format: CountFormat
    sample: str | None
    blocks: Iterator[pl.DataFrame]


@dataclass(frozen=True, slots=True)
class _FirstRow:
    """A table's first row of data. Its separator is None if any white space parts its cells."""

    line: int
    separator: str | None
    cells: list[str]


def read_counts(source: TableSource, unnamed: str = "sample") -> CytosineTable:
    """Read a table of counts. If it names no sample, the file does, or else `unnamed`."""
    if isinstance(source, str | PathLike):
        format, blocks = _read_file(source)
        unnamed = sample_name(source)
    else:
        format, blocks = _read_frame(source)
    sample = None if "sample" in format.kinds else unnamed
    return CytosineTable(source, format, sample, _cytosines(source, format, blocks, unnamed))


def _cytosines(
    source: TableSource, format: CountFormat, blocks: Iterable[pl.DataFrame], sample: str
) -> Iterator[pl.DataFrame]:
    read = kept = 0
    for block in blocks:
        rows = _in_one_form(source, format, block, sample)
        read, kept = read + len(block), kept + len(rows)
        yield rows
    if read and not kept:
        raise InputError(source_name(source), "has no row on 5mC in a CpG; give the CpG counts")


def _read_frame(frame: "pd.DataFrame") -> tuple[CountFormat, Iterator[pl.DataFrame]]:
    headings = [str(name) for name in frame.columns]
    for format in HEADED:
        if Header.of(headings, format.kinds).columns.keys() == format.kinds.keys():
            return format, read_blocks(frame, format.kinds, format.optional)
    raise InputError(source_name(frame), f"needs the columns {', '.join(SITES.kinds)}")


def _read_file(path: StrPath) -> tuple[CountFormat, Iterator[pl.DataFrame]]:
    blocks = table_blocks(path, SITES.kinds)
    lines = _opening_lines(opening := next(blocks))
    first = _find_first_row(lines)
    titles = lines if first is None else lines[: first.line - 1]
    for format in HEADED:
        if first and (
            from_r := _read_from_r(path, chain([opening], blocks), titles, first, format)
        ):
            return format, from_r
        header = find_header(titles[:MAX_TITLE_LINES], format.kinds, format.kinds)
        if header.columns.keys() == format.kinds.keys():
            return format, read_blocks(path, format.kinds, format.optional)

    has_track_line = any(line.startswith("track") for line in titles)
    has_title = any(line.strip() and not line.startswith("track") for line in titles)
    if first is None and not has_title:
        return COV, iter([pl.DataFrame(schema=COV.kinds).with_row_index(LINE)])
    if first is None or not (found := headerless_format(first.cells, has_track_line)):
        problem = f"does not show a position with its two counts; {_FORMATS}"
        raise InputError(path, problem, f"line {first.line}" if first else "")
    format, names = found
    wanted = {**format.kinds, **format.optional}
    if _PERCENT_AND_COUNTS.keys() <= set(names):
        # The last of the top lines may be cut.
        top = "\n".join(lines[: max(first.line, len(lines) - 1)]).encode()
        (rows,) = _read_rows(path, [top], first, names, _PERCENT_AND_COUNTS)
        _check_percent(path, rows, has_title)
    return format, _read_rows(path, chain([opening], blocks), first, names, wanted)


def _opening_lines(content: bytes) -> list[str]:
    """Give the top lines, after any number of comments: dnmtools writes one for each contig."""
    end = 0
    while content.startswith(b"#", end) and (found := content.find(b"\n", end)) >= 0:
        end = found + 1
    return content[:end].decode().split("\n")[:-1] + top_lines(content[end:])


def _read_from_r(
    path: StrPath,
    blocks: Iterable[bytes],
    titles: Sequence[str],
    first: _FirstRow,
    format: CountFormat,
) -> Iterator[pl.DataFrame] | None:
    """Give the rows if the header is this format's, and stands as only `write.table` leaves it.

    That parts cells by spaces unless told otherwise, and has no heading for its row names.
    """
    headings = _cells(titles[-1], first.separator) if titles else []
    if len(first.cells) == len(headings) + 1 and first.cells[0].strip('"').isdigit():
        headings = ["", *headings]
    elif first.separator is not None or len(headings) != len(first.cells):
        return None
    columns = Header.of(headings, wanted := {**format.kinds, **format.optional}).columns
    if not columns.keys() >= format.kinds.keys():
        return None
    names = {index: name for name, index in columns.items()}
    in_order = [names.get(index, "") for index in range(len(headings))]
    from_zero = pl.col([name for name in POSITION_COLUMNS if name in wanted]) - 1
    rows = _read_rows(path, blocks, first, in_order, wanted)
    return (block.with_columns(from_zero) for block in rows)


def _find_first_row(lines: Sequence[str]) -> _FirstRow | None:
    """Pass over comments, titles and headers, to the first line that holds data."""
    for number, (line, following) in enumerate(pairwise([*lines, ""]), start=1):
        rows = [_FirstRow(number, mark, _cells(line, mark)) for mark in (*SEPARATORS, None)]
        row = max(rows, key=lambda row: len(row.cells))
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in row.cells]
        has_position_and_counts = any(numbers[1:4]) and sum(numbers) > 2
        # A damaged first row must not pass for a title.
        next_cells = _cells(following, row.separator)
        is_like_the_next = sum(numbers) > 1 and len(next_cells) == len(row.cells)
        if (has_position_and_counts or is_like_the_next) and not line.startswith("#"):
            return row
    return None


def _read_rows(
    path: StrPath,
    blocks: Iterable[bytes],
    first: _FirstRow,
    names: Sequence[str],
    kinds: Mapping[str, type],
) -> Iterator[pl.DataFrame]:
    """Give numbered rows with the columns `kinds`, whose order in the file is that of `names`."""
    if first.separator is None:
        blocks = map(_with_tabs, blocks)
    columns = {name: names.index(name) for name in kinds if name in names}
    header = Header(first.cells, columns, first.line - 1, first.separator or "\t")
    return parse_blocks(blocks, header, kinds, path)


def _with_tabs(content: bytes) -> bytes:
    content = re.sub(rb"\t\t+", b"\t", content.replace(b" ", b"\t"))
    return content.replace(b"\n\t", b"\n").removeprefix(b"\t")


def _cells(line: str, separator: str | None) -> list[str]:
    line = line.rstrip(f"{SEPARATORS} ")
    cells = next(csv.reader([line], delimiter=separator), []) if separator else line.split()
    return [cell.strip() for cell in cells]


def _check_percent(path: StrPath, rows: pl.DataFrame, has_title: bool) -> None:
    """Doubt look-alikes of a .cov. One with a header was rearranged by someone, so refuse it."""
    level = pl.col("methylated") / (pl.col("methylated") + pl.col("unmethylated"))
    # MethylDackel cuts the percentage down to a whole number.
    unfit = (100 * level - pl.col("percent")).fill_nan(0).abs() > 1.01
    problem = "the percentage does not fit the counts; end each row with methylated, unmethylated"
    if has_title:
        refuse_rows(path, rows, unfit, problem)
    for line in rows.filter(unfit)[LINE].head(1):
        log.warning(row_error(path, line, problem))


def _in_one_form(
    source: TableSource, format: CountFormat, table: pl.DataFrame, sample: str
) -> pl.DataFrame:
    for name in format.kinds:
        if table[name].has_nulls():
            problem = f"lacks a value ({name}); if the file was cut short, copy it again"
            refuse_rows(source, table, pl.col(name).is_null(), problem)
    for problem, faulty in format.faults.items():
        refuse_rows(source, table, faulty, problem)

    absent = {
        "sample": pl.lit(sample, pl.Categorical),
        "strand": pl.lit(None, pl.String),
        "background": pl.lit(None, pl.Float64),
        "flags": pl.lit(None, pl.Categorical),
    }
    rows = table.filter(format.keep).with_columns(**format.values)
    rows = rows.with_columns(**{name: absent[name] for name in absent if name not in rows})
    _check_values(source, rows)
    return rows.select(
        pl.col("sample", "contig", "flags").cast(pl.Categorical),
        "pos", "methylated", "unmethylated", "background", LINE,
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
