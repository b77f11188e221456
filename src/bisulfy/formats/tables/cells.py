"""Splits delimited text and workbooks into cells, and reads the numbers in them."""

import csv
import io
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time
from itertools import islice
from typing import Any

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.tables.headers import Header

LINE = "line"
TYPES: dict[type, type[pl.DataType]] = {str: pl.String, int: pl.Int64, float: pl.Float64}
# An `end` is the same number whether it is 0-based and exclusive, or 1-based and inclusive.
POSITION_COLUMNS = ("pos", "start", "variant")
WORKBOOK_MAGIC = b"PK\x03\x04"
NOT_KNOWN = r"(?i)^(na|nan|#?n/a|null|none|[.-])$"

# "1.234" is left out, since it may be a fraction. So is "1.23E+08", where Excel drops digits.
_THOUSANDS = r"^[1-9]\d{0,2}(([,'\u2019_\s]\d{3})+|(\.\d{3}){2,})$"
_WHOLE = r"^[+-]?\d+([.,]0{1,2}|([.,]\d+)?e\+?\d+)?$"
_SIGNED_NUMBER = r"^[+-]\d*[.,]?\d+([eE][+-]?\d+)?%?$"
_SURPLUS = "surplus"


def columns(kind: type, names: str) -> dict[str, type]:
    """Declare several columns of one kind."""
    return dict.fromkeys(names.split(), kind)


def split_rows(
    content: bytes, header: Header, kinds: Mapping[str, type], path: StrPath, lines_before: int = 0
) -> pl.DataFrame:
    """Give each row's line and wanted cells: as numbers if all of these are plain, else as text."""
    if b'"' in content:
        content = _requoted(content, header, path, lines_before)
    cells = None
    with suppress(pl.exceptions.ComputeError):
        cells = _parse(content, header, kinds)
    if cells is None:
        cells = _parse(content, header, {})
    cells = cells.with_row_index(LINE, lines_before + header.line + 1)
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
    return rows.select(*names.values()).collect()


def _requoted(content: bytes, header: Header, path: StrPath, lines_before: int) -> bytes:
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
        line = lines_before + header.line + lines_read + 1
        raise InputError(path, "has a stray quotation mark; remove it", f"line {line}") from error
    return text.getvalue().encode()


def parse_plainly(text: pl.Expr, kind: type) -> pl.Expr:
    """Read an `int` or `float` quickly. What is not a plain, finite number gives null."""
    if kind is int:
        return text.cast(pl.Int64, strict=False)
    value = text.cast(pl.Float64, strict=False)
    return pl.when(value.is_finite()).then(value)


def parse_loosely(text: pl.Expr, kind: type) -> pl.Expr:
    """Read also decimal commas, percentages and thousands. What is unclear gives null."""
    digits = text.str.replace(r"\s*%$", "").str.replace(",", ".")
    value = parse_plainly(digits, float)
    if kind is float:
        return pl.when(text.str.ends_with("%")).then(value / 100).otherwise(value)
    return (
        pl.when(text.str.contains(_THOUSANDS))
        .then(parse_plainly(text.str.replace_all(r"\D", ""), int))
        .when(text.str.contains(_WHOLE) & (value == value.floor()))
        .then(value.cast(pl.Int64, strict=False))
    )


def defused(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before text that a spreadsheet would run. -5 and a lone + are not run."""
    is_formula = text.str.contains("^[=+@-].") & ~text.str.contains(_SIGNED_NUMBER)
    return pl.when(is_formula).then(text.str.replace("^", "'")).otherwise(text)


def worksheets(content: bytes, path: StrPath) -> list[bytes]:
    """Give each visible sheet of an .xlsx file as tab-separated UTF-8, with a line for each row."""
    import openpyxl

    try:
        # openpyxl warns of styles and extensions that it would lose on saving.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            return [_text(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]
    except Exception as error:  # openpyxl passes on the errors of zip and XML parsers.
        problem = "is a zip archive but not a whole .xlsx workbook; save it as .xlsx or .csv"
        raise InputError(path, problem) from error


def _text(sheet: Any) -> bytes:
    sheet.reset_dimensions()  # Some programs record them wrongly.
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(
        map(_shown, row) for row in sheet.rows
    )
    return text.getvalue().encode()


def _shown(cell: Any) -> str:
    """Give a cell's value, with the percent sign, leading zeros or bare date that Excel shows."""
    if type(cell.value) in (int, float):
        if "%" in cell.number_format:
            return f"{cell.value * 100:.12g}%"
        if re.fullmatch("0+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
    if isinstance(cell.value, datetime) and cell.value.time() == time.min:
        return cell.value.date().isoformat()
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())
