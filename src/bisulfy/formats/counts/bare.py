"""Reads count tables whose columns are known by their order, with or without a header."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.formats.delimited import TYPES, split_rows
from bisulfy.formats.headers import SEPARATORS, Header
from bisulfy.formats.tables import convert_cells


@dataclass(frozen=True, slots=True)
class FirstRow:
    """A table's first row of data. Its separator is None if any white space parts its cells."""

    line: int
    separator: str | None
    cells: list[str]


def find_first_row(lines: Sequence[str]) -> FirstRow | None:
    """Pass over track lines, titles and headers, to a line with a position as 2nd or 3rd cell."""
    for number, line in enumerate(lines, start=1):
        rows = [FirstRow(number, mark, _cells(line, mark)) for mark in (*SEPARATORS, None)]
        row = max(rows, key=lambda row: len(row.cells))
        numbers = [re.fullmatch(r"-?\d[\d,.e+]*", cell) for cell in row.cells]
        if any(numbers[1:3]) and sum(map(bool, numbers)) > 2 and not line.startswith("#"):
            return row
    return None


def read_rows(
    path: StrPath, content: bytes, first: FirstRow, names: Sequence[str], kinds: Mapping[str, type]
) -> pl.DataFrame:
    """Give numbered rows with the columns `kinds`, whose order in the file is that of `names`."""
    if first.separator is None:
        content = re.sub(rb"\t\t+", b"\t", content.replace(b" ", b"\t"))
        content = content.replace(b"\n\t", b"\n").removeprefix(b"\t")
    columns = {name: names.index(name) for name in kinds}
    header = Header(first.cells, columns, first.line - 1, first.separator or "\t")
    cells = split_rows(content, header, kinds, path)
    # As a program wrote it, a table needs no trimming, which would take as long as parsing.
    is_typed = all(cells[name].dtype == TYPES[kinds[name]] for name in kinds)
    if is_typed and b" " not in content and not any(column.has_nulls() for column in cells):
        return cells
    return convert_cells(path, cells, kinds)


def _cells(line: str, separator: str | None) -> list[str]:
    return [cell.strip().strip('"') for cell in line.rstrip(f"{SEPARATORS} ").split(separator)]
