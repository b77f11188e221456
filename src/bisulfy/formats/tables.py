"""Reads every table that has a header: as people save them, and as bisulfy writes them."""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, TypeAlias

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.headers import Header, find_header
from bisulfy.formats.numbers import NOT_KNOWN, parse_loosely, parse_plainly
from bisulfy.formats.schema import POSITION_COLUMNS
from bisulfy.formats.text import BUFFER_BYTES, decode, open_binary, open_text, read_bytes

if TYPE_CHECKING:
    import pandas as pd

TableSource: TypeAlias = "StrPath | pd.DataFrame"

LINE = "line"
_SURPLUS = "surplus"
_WORKBOOK = b"PK\x03\x04"


def read_table(
    source: TableSource,
    required: Mapping[str, type],
    optional: Mapping[str, type] = {},
    *,
    numbered: bool = False,
    first_position: int = 1,
) -> pl.DataFrame:
    """Read the named columns, each as `str`, `int` or `float`, and make positions 0-based.

    Empty cells and absent optional columns are null. `numbered` adds the column that
    `refuse_rows` and `row_error` need to name a row's line.
    """
    kinds = {**required, **optional}
    if isinstance(source, str | PathLike):
        cells = _file_cells(source, required, kinds)
    else:
        cells = _frame_cells(source, required, kinds)
    table = convert_cells(source, cells, kinds)
    for name in POSITION_COLUMNS:
        if name in kinds:
            problem = f"{name} is {{{name}}}; positions in this table count from {first_position}"
            refuse_rows(source, table, pl.col(name) < first_position, problem)
            table = table.with_columns(pl.col(name) - first_position)
    return table if numbered else table.drop(LINE)


def has_header(path: StrPath, names: Collection[str]) -> bool:
    """Tell whether a file has a header with all these columns, reading only its beginning."""
    with open_binary(path) as file:
        is_workbook = file.peek().startswith(_WORKBOOK)
    if is_workbook:
        text = table_text(path, names)
    else:
        with open_text(path) as lines:
            text = lines.read(BUFFER_BYTES)
    return len(_header(text, names, names).columns) == len(names)


def refuse_rows(source: TableSource, table: pl.DataFrame, faulty: pl.Expr, problem: str) -> None:
    """Raise an error for the first faulty row of a numbered table, if there is one.

    `problem` may show the row's values, as in "{label!r} is not a label".
    """
    for row in table.filter(faulty).head(1).iter_rows(named=True):
        raise row_error(source, row[LINE], problem.format_map(row))


def row_error(source: TableSource, line: int, problem: str) -> InputError:
    """Make the error for a line of a file, or a row of a frame."""
    unit = "line" if isinstance(source, str | PathLike) else "row"
    return InputError(source_name(source), problem, f"{unit} {line}")


def source_name(source: TableSource) -> StrPath:
    """Give what to call a table in messages."""
    return source if isinstance(source, str | PathLike) else "the DataFrame"


def table_text(path: StrPath, wanted: Collection[str]) -> str:
    """Give a file's text, or as tab-separated text the sheet that has the most wanted columns."""
    content = read_bytes(path)
    if not content.startswith(_WORKBOOK):
        return decode(content, path)
    try:
        sheets = list(_worksheets(content))
    except Exception as error:  # openpyxl passes on the errors of zip and XML parsers.
        problem = "is a zip archive but not a whole .xlsx workbook; save it as .xlsx or .csv"
        raise InputError(path, problem) from error
    return max(sheets, key=lambda text: len(_header(text, (), wanted).columns), default="")


def convert_cells(
    source: TableSource, cells: pl.DataFrame, kinds: Mapping[str, type]
) -> pl.DataFrame:
    """Turn numbered rows of text into values, and drop the rows that have none."""
    text = (pl.col(name) if name in cells else pl.lit(None, pl.String) for name in kinds)
    cells = cells.select(
        *(_trimmed(column).alias(name) for name, column in zip(kinds, text, strict=True)), LINE
    ).filter(pl.any_horizontal(pl.col(*kinds).is_not_null()))
    numbers = {name: kind for name, kind in kinds.items() if kind is not str}
    table = cells.with_columns(parse_plainly(pl.col(name), kind) for name, kind in numbers.items())
    for name, kind in numbers.items():
        if table[name].null_count() > cells[name].null_count():
            values = cells.select(parse_loosely(pl.col(name), kind).alias(name)).to_series()
            unread = pl.lit(values).is_null() & ~pl.col(name).str.contains(NOT_KNOWN)
            form = "a whole number in plain digits" if kind is int else "a number, such as 0.5"
            refuse_rows(source, cells, unread, f"{name} is {{{name}!r}}; it must be {form}")
            table = table.with_columns(values)
    return table


def _trimmed(column: pl.Expr) -> pl.Expr:
    trimmed = column.str.strip_chars()
    return pl.when(trimmed != "").then(trimmed)


def _file_cells(path: StrPath, required: Collection[str], wanted: Collection[str]) -> pl.DataFrame:
    text = table_text(path, wanted)
    header = _header(text, required, wanted)
    _check_header(path, header, required)
    indexes = {**header.columns, _SURPLUS: len(header.cells)}
    rows = pl.scan_csv(
        text.encode(),
        has_header=False,
        separator=header.separator,
        skip_lines=header.line - 1,
        schema={str(index): pl.String for index in range(len(header.cells) + 1)},
        missing_columns="insert",
        truncate_ragged_lines=True,
    ).select(pl.col(str(index)).alias(name) for name, index in indexes.items())
    try:
        cells = rows.collect().with_row_index(LINE, header.line).slice(1)
    except pl.exceptions.ComputeError as error:
        raise InputError(path, "has a stray quotation mark; remove it") from error
    problem = "has more cells than the header; put quotes around a value that holds the separator"
    refuse_rows(path, cells, pl.col(_SURPLUS).str.strip_chars() != "", problem)
    return cells


def _frame_cells(
    frame: "pd.DataFrame", required: Collection[str], wanted: Collection[str]
) -> pl.DataFrame:
    header = Header.of([str(name) for name in frame.columns], wanted)
    _check_header(source_name(frame), header, required)
    cells = {}
    for name, index in header.columns.items():
        column = frame.iloc[:, index]
        plain = column if column.dtype.kind in "iuf" else column.astype("string")
        cells[name] = pl.from_pandas(plain).cast(pl.String)
    return pl.DataFrame(cells).with_row_index(LINE, 1)


def _header(text: str, required: Collection[str], wanted: Collection[str]) -> Header:
    return find_header(text[:BUFFER_BYTES].split("\n"), required, wanted)


def _check_header(name: StrPath, header: Header, required: Collection[str]) -> None:
    headings = re.sub(r"\s+", " ", ", ".join(header.cells))[:120]
    missing = [column for column in required if column not in header.columns]
    if not header.cells:
        raise InputError(name, "is empty; give a table with a header")
    if missing or not header.columns:
        wanted = " or ".join(map(repr, missing)) or "that bisulfy knows"
        raise InputError(name, f"has no column {wanted}; its header reads: {headings}")
    for column in header.repeated():
        raise InputError(name, f"has two columns {column!r}; remove or rename one")


def _worksheets(content: bytes) -> Iterator[str]:
    import openpyxl

    # openpyxl warns of styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            text = io.StringIO()
            csv.writer(text, delimiter="\t", lineterminator="\n").writerows(sheet.values)
            yield text.getvalue()
