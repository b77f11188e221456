"""Reads the sheets of an Excel workbook as text."""

import csv
import io
import re
import warnings
from typing import Any

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError

WORKBOOK_MAGIC = b"PK\x03\x04"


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
    """Give a cell's value, with the percent sign or the leading zeros that Excel shows."""
    if type(cell.value) in (int, float):
        if "%" in cell.number_format:
            return f"{cell.value * 100:.12g}%"
        if re.fullmatch("0+", cell.number_format):
            return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else " ".join(str(cell.value).splitlines())
