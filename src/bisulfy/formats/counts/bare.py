"""Reads count tables whose columns are known by their order, with or without a header."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.tables import LINE, convert_cells, refuse_rows, table_text
from bisulfy.formats.text import read_bytes

_SURPLUS = "surplus"


@dataclass(frozen=True, slots=True)
class FirstRow:
    """A table's first row of data. A space as separator stands for any run of white space."""

    line: int
    separator: str
    cells: list[str]


def find_first_row(lines: Sequence[str]) -> FirstRow | None:
    """Pass over track lines, titles and headers, to a line with a position as 2nd or 3rd cell."""
    for number, line in enumerate(lines, start=1):
        separator = _separator(line)
        parts = line.split() if separator == " " else line.split(separator)
        cells = [part.strip().strip('"') for part in parts]
        while cells and not cells[-1]:
            cells.pop()
        is_data = len(cells) > 3 and any(re.fullmatch(r"-?\d[\d,.e+]*", c) for c in cells[1:3])
        if is_data and not line.startswith("#"):
            return FirstRow(number, separator, cells)
    return None


def read_rows(
    path: StrPath, first: FirstRow, names: Sequence[str], kinds: Mapping[str, type]
) -> pl.DataFrame:
    """Give numbered rows with the columns `kinds`, whose order in the file is that of `names`."""
    # As a program wrote it, a file is parsed straight into numbers, several times as fast.
    if first.separator == "\t":
        with suppress(pl.exceptions.PolarsError):
            rows = _parse(read_bytes(path), first, names, kinds)
            if len(rows) and not any(rows[name].has_nulls() for name in kinds):
                return _without_surplus(path, rows)
    text = table_text(path, ())
    if first.separator == " ":
        text = re.sub(r"(?m)^\t|(?<=\t)\t+", "", text.replace(" ", "\t"))
    try:
        cells = _parse(text.encode(), first, names, dict.fromkeys(kinds, str))
    except pl.exceptions.ComputeError as error:
        raise InputError(path, "has a stray quotation mark; remove it") from error
    return convert_cells(path, _without_surplus(path, cells), kinds)


def _separator(line: str) -> str:
    if "\t" in line:
        return " " if " " in line else "\t"
    return next((mark for mark in ";," if line.count(mark) > 2), " ")


def _parse(
    content: bytes, first: FirstRow, names: Sequence[str], kinds: Mapping[str, type]
) -> pl.DataFrame:
    schema = {f"_{index}": str for index in range(len(first.cells))} | {_SURPLUS: str}
    headings = {f"_{names.index(name)}": name for name in kinds}
    return (
        pl.scan_csv(
            content,
            has_header=False,
            separator=first.separator.replace(" ", "\t"),
            skip_lines=first.line - 1,
            schema=pl.Schema(schema | {column: kinds[name] for column, name in headings.items()}),
            missing_columns="insert",
            truncate_ragged_lines=True,
        )
        .select(*headings, _SURPLUS)
        .rename(headings)
        .collect()
        .with_row_index(LINE, first.line)
    )


def _without_surplus(path: StrPath, rows: pl.DataFrame) -> pl.DataFrame:
    problem = "has more cells than the first row; keep one kind of table in a file"
    refuse_rows(path, rows, pl.col(_SURPLUS).str.contains(r"\S"), problem)
    return rows.drop(_SURPLUS)
