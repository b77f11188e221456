"""Splits the rows under a header into cells."""

import csv
import io
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.headers import Header

LINE = "line"
TYPES: dict[type, type[pl.DataType]] = {str: pl.String, int: pl.Int64, float: pl.Float64}

_SURPLUS = "surplus"


def split_rows(
    content: bytes, header: Header, kinds: Mapping[str, type], path: StrPath
) -> pl.DataFrame:
    """Give each row's line and wanted cells: as numbers if all of these are plain, else as text."""
    if b'"' in content:
        content = _requoted(content, header, path)
    cells = None
    with suppress(pl.exceptions.ComputeError):
        cells = _parse(content, header, kinds)
    if cells is None:
        cells = _parse(content, header, {})
    for line in cells.filter(pl.col(_SURPLUS).str.contains(r"\S"))[LINE].head(1):
        problem = "has more cells than the header; put quotes around a value with a separator"
        raise InputError(path, problem, f"line {line}")
    return cells.drop(_SURPLUS)


def _parse(content: bytes, header: Header, kinds: Mapping[str, type]) -> pl.DataFrame:
    names = {index: name for name, index in header.columns.items()}
    names[len(header.cells)] = _SURPLUS
    columns = [names.get(index, str(index)) for index in range(len(header.cells) + 1)]
    rows = pl.scan_csv(
        content,
        has_header=False,
        separator=header.separator,
        skip_lines=header.line,
        schema={name: TYPES[kinds.get(name, str)] for name in columns},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
    )
    return rows.select(*names.values()).collect().with_row_index(LINE, header.line + 1)


def _requoted(content: bytes, header: Header, path: StrPath) -> bytes:
    """Write the rows again with regular quotes, as polars is lost at an inch sign in a cell."""
    lines = islice(io.StringIO(content.decode()), header.line, None)
    rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    text = io.StringIO()
    text.write("\n" * header.line)
    writer = csv.writer(text, delimiter=header.separator, lineterminator="\n")
    lines_read = 0
    try:
        for row in rows:
            writer.writerow(cell.replace("\n", " ") for cell in row)
            text.write("\n" * (rows.line_num - lines_read - 1))  # Later rows keep their lines.
            lines_read = rows.line_num
    except csv.Error as error:
        line = header.line + lines_read + 1
        raise InputError(path, "has a stray quotation mark; remove it", f"line {line}") from error
    return text.getvalue().encode()
