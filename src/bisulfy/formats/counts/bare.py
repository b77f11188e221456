"""Reads count tables whose columns are known by their order, with or without a header."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.formats.delimited import TYPES, split_rows
from bisulfy.formats.headers import SEPARATORS, Header
from bisulfy.formats.tables import convert_cells

_NUMBER = re.compile(r"-?\d[\d,.eE+-]*")


@dataclass(frozen=True, slots=True)
class FirstRow:
    """A table's first row of data. Its separator is None if any white space parts its cells."""

    line: int
    separator: str | None
    cells: list[str]


def find_first_row(lines: Sequence[str]) -> FirstRow | None:
    """Pass over comments, titles and headers, to the first line that holds data."""
    for number, (line, following) in enumerate(pairwise([*lines, ""]), start=1):
        rows = [FirstRow(number, mark, _cells(line, mark)) for mark in (*SEPARATORS, None)]
        row = max(rows, key=lambda row: len(row.cells))
        numbers = [bool(_NUMBER.fullmatch(cell)) for cell in row.cells]
        has_position_and_counts = any(numbers[1:3]) and sum(numbers) > 2
        # A damaged first row must not pass for a title.
        next_cells = _cells(following, row.separator)
        is_like_the_next = sum(numbers) > 1 and len(next_cells) == len(row.cells)
        if (has_position_and_counts or is_like_the_next) and not line.startswith("#"):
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
    line = line.rstrip(f"{SEPARATORS} ")
    cells = next(csv.reader([line], delimiter=separator), []) if separator else line.split()
    return [cell.strip() for cell in cells]
