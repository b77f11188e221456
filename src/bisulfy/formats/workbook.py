"""Writes tables as the sheets of an Excel workbook, in which text stays text."""

import re
import shutil
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import polars as pl

# Excel's own limits, less the row of headings.
MOST_ROWS, MOST_COLUMNS = 1_048_575, 16_384
_NARROWEST, _WIDEST = 9, 60
_NO_TIME = datetime(1980, 1, 1)
# XML cannot hold these characters. Excel spells them as _x0001_, and so the _ of a look-alike too.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
# openpyxl would store these as a formula or an error, and Excel turn 007 into 7 at the first edit.
_MISTAKABLE = re.compile(r"[^A-Za-z]")


class Sheet(NamedTuple):
    """A table under its headings, which need not be the names of its columns."""

    name: str
    headings: Sequence[str]
    rows: pl.DataFrame


def write_workbook(sheets: Iterable[Sheet], path: Path) -> None:
    """Write each sheet with its headings and first column held in view."""
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter
    from openpyxl.writer.excel import ExcelWriter

    book = Workbook(write_only=True)
    for name, headings, rows in sheets:
        page = book.create_sheet(name)
        page.freeze_panes = "B2"
        for number, (heading, column) in enumerate(zip(headings, rows, strict=True), start=1):
            page.column_dimensions[get_column_letter(number)].width = _width(heading, column)
        page.append([_text_cell(page, heading) for heading in headings])
        for row in rows.iter_rows():
            page.append([_text_cell(page, cell) if type(cell) is str else cell for cell in row])
    # `save` would stamp the time, and the same tables should give the same bytes.
    book.properties.created = book.properties.modified = _NO_TIME
    ExcelWriter(book, _TimelessZip(path, "w", ZIP_DEFLATED)).save()


class _TimelessZip(ZipFile):
    """An archive whose members all have zip's earliest date, as `open` gives them."""

    def write(self, filename: Any, arcname: Any = None, *_: Any, **__: Any) -> None:
        with Path(filename).open("rb") as source, self.open(arcname, "w") as member:
            shutil.copyfileobj(source, member)

    def writestr(self, zinfo_or_arcname: Any, data: Any, *_: Any, **__: Any) -> None:
        super().writestr(ZipInfo(zinfo_or_arcname), data, self.compression)


def _width(heading: str, column: pl.Series) -> int:
    longest = column.cast(pl.String).str.len_chars().to_frame().max().item() or 0
    return min(max(_NARROWEST, len(heading), longest) + 2, _WIDEST)


def _text_cell(page: Any, text: str) -> Any:
    text = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if not _MISTAKABLE.match(text):
        return text
    from openpyxl.cell import WriteOnlyCell

    cell = WriteOnlyCell(page, text)
    cell.data_type, cell.number_format = "s", "@"
    return cell
