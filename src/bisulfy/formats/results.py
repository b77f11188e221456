"""Reads the tables of a result folder back, as they are held in memory."""

from pathlib import Path

import polars as pl

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError
from bisulfy.formats.schema import Table
from bisulfy.formats.tables import read_table


def read_result(folder: StrPath, table: Table) -> pl.DataFrame:
    """Read one table of a result folder, with 0-based positions and null for empty cells."""
    frame = read_optional_result(folder, table)
    if frame is None:
        raise InputError(folder, f"has no {table.file_name}; give the folder that bisulfy wrote")
    return frame


def read_optional_result(folder: StrPath, table: Table, *only: str) -> pl.DataFrame | None:
    """Read one table of a result folder, or `only` some of its columns, if it is there."""
    if not Path(folder).is_dir():
        raise InputError(folder, "is not a folder; give the folder that bisulfy wrote")
    path = Path(folder, table.file_name)
    columns = {name: table.columns[name] for name in only or table.columns}
    return read_table(path, columns) if path.exists() else None
