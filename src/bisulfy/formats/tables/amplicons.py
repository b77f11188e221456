"""Reads the amplicons or regions of a panel, from a BED file or a table."""

import csv
import logging
import re
from itertools import product
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.tables.cells import NOT_KNOWN, columns
from bisulfy.formats.tables.headers import SEPARATORS, find_header, top_lines
from bisulfy.formats.tables.reader import (
    LINE,
    TableSource,
    convert_cells,
    read_table,
    refuse_rows,
    source_name,
    table_content,
)

MIN_PRIMER_BASES = 15

_BED_COLUMNS = columns(str, "contig") | columns(int, "start end") | columns(str, "amplicon")
_COLUMNS = {"amplicon": str} | _BED_COLUMNS | columns(str, "forward reverse")
_NOT_A_REGION = re.compile(r"[\s,;]*(#|track\s|browser\s|$)")

log = logging.getLogger(__name__)


class Region(NamedTuple):
    """A row of an amplicon file, 0-based and half-open. What the row does not say is None."""

    name: str
    contig: str | None
    start: int | None
    end: int | None
    forward: str | None
    reverse: str | None
    line: int


def read_amplicons(source: TableSource) -> list[Region]:
    """Read a BED file, or a table that counts from 1. Every region gets a name of its own."""
    if isinstance(source, str | PathLike):
        table = _read_file(source)
    else:
        table = read_table(source, {}, _COLUMNS, numbered=True)
    if table.is_empty():
        raise InputError(source_name(source), "lists no amplicon; give at least one")
    table = table.with_columns(
        pl.col("amplicon").replace(".", None),
        pl.col("forward", "reverse")
        .str.replace(NOT_KNOWN, "")
        .str.to_uppercase()
        .str.replace_all(r"/\w+/|[53]\s*['\u2032\u2019]|[\s*\[\]-]", ""),
    )
    _check(source, table)
    distinct = table.unique(list(_COLUMNS), keep="first", maintain_order=True)
    if repeats := table.height - distinct.height:
        log.info("%s: left out %d repeated rows.", source_name(source), repeats)
    rows = _named(source, distinct).select("amplicon", *Region._fields[1:])
    return list(map(Region._make, rows.iter_rows()))


def _read_file(path: StrPath) -> pl.DataFrame:
    content = table_content(path, _COLUMNS)
    lines = top_lines(content)
    if bed := _bed_start(lines):
        return _read_bed(path, content.decode(), *bed)
    has_bed_header = bool(find_header(lines, ["chromStart"], ["chromStart"]).columns)
    is_bed = has_bed_header or ".bed" in map(str.lower, Path(path).suffixes)
    return read_table(path, {}, _COLUMNS, numbered=True, first_position=0 if is_bed else 1)


def _bed_start(lines: list[str]) -> tuple[int, str] | None:
    """Give the line of the first region and its separator, unless a table's header comes first."""
    for (index, line), separator in product(enumerate(lines), f"{SEPARATORS} "):
        if not _NOT_A_REGION.match(line) and _is_region(_split(line, separator)):
            header = find_header(lines[:index], (), _COLUMNS)
            if len(header.cells) < 2 or not header.columns:
                return index + 1, separator
            # BED often has its header as a comment, but only a table has primers.
            is_comment = _NOT_A_REGION.match(lines[header.line - 1])
            has_primers = {"start", "forward"} <= header.columns.keys()
            return (index + 1, separator) if is_comment and not has_primers else None
    return None


def _read_bed(path: StrPath, text: str, first: int, separator: str) -> pl.DataFrame:
    rows = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if _NOT_A_REGION.match(line):
            continue
        row = _split(line, separator)
        if any(row[2:3]):
            rows[number] = row
        elif number >= first:
            # Above the first region, such a line is a title. Here it may be typed with spaces.
            rows[number] = line.split()
    cells = [[*row, "", "", ""][:4] for row in rows.values()]
    frame = pl.DataFrame(cells, dict.fromkeys(_BED_COLUMNS, pl.String), orient="row")
    table = convert_cells(path, frame.with_columns(pl.Series(LINE, list(rows))), _COLUMNS)
    incomplete = pl.any_horizontal(pl.col("contig", "start", "end").is_null())
    refuse_rows(path, table, incomplete, "a BED line needs a contig, a start and an end")
    refuse_rows(path, table, pl.col("start") < 0, "start is {start}; BED counts from 0")
    return table


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    cells = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return next(cells, [])


def _is_region(cells: list[str]) -> bool:
    return sum(bool(re.fullmatch(r"\s*-?\d[\d\s,.'eE+]*", cell)) for cell in cells[1:3]) == 2


def _check(source: TableSource, table: pl.DataFrame) -> None:
    name, contig, start, end = map(pl.col, ["amplicon", "contig", "start", "end"])
    refuse_rows(source, table, name.is_null() & contig.is_null(), "give the amplicon a name")
    refuse_rows(source, table, start.is_null() != end.is_null(), "give both start and end, or none")
    refuse_rows(source, table, start >= end, "the end is not after the start; correct them")
    for primer in ("forward", "reverse"):
        shown = f"the {primer} primer {{{primer}!r}}"
        letters = pl.col(primer).str.contains("^[ACGTUNRYSWKMBDHVI]*$")
        refuse_rows(source, table, ~letters, f"{shown} is not DNA; give its bases, 5' to 3'")
        short = pl.col(primer).str.len_chars().is_between(1, MIN_PRIMER_BASES - 1)
        refuse_rows(source, table, short, f"{shown} is under {MIN_PRIMER_BASES} bases; give it all")


def _named(source: TableSource, table: pl.DataFrame) -> pl.DataFrame:
    """Name regions by their place where they have no name, or share one, such as their gene's."""
    name = pl.col("amplicon")
    span = pl.format(":{}-{}", pl.col("start") + 1, "end")
    place = pl.concat_str("contig", span, ignore_nulls=True).replace("", None)
    table = table.with_columns(
        pl.when(name.is_null())
        .then(place)
        .when(name.is_duplicated() & place.is_not_null())
        .then(pl.concat_str(name, place, separator="_"))
        .otherwise(name)
        .alias("amplicon"),
        pl.col("forward", "reverse").replace("", None),
    )
    problem = "a second amplicon is named {amplicon!r}; give each its own name"
    refuse_rows(source, table, ~name.is_first_distinct(), problem)
    return table
