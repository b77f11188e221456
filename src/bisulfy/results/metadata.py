"""The sheet's other columns, such as batch or age, which end the table of samples.

They are always text. In a frame each is named `METADATA` and its heading, so no heading can be
taken for a column of ours. Users see the heading alone, or `sheet_status` where it is ours too.
"""

from collections.abc import Collection, Sequence

import polars as pl

from bisulfy.core.samples import Sample
from bisulfy.formats.tables.cells import defused
from bisulfy.formats.tables.headers import METADATA, Header, heading_key, unused_name

_OF_THE_SHEET = "sheet_"


def with_metadata(table: pl.DataFrame, samples: Sequence[Sample]) -> pl.DataFrame:
    """Add or replace the columns that these samples have. Rows of other samples get nulls."""
    cells = {sample.name: sample.metadata for sample in samples}
    rows = [cells.get(name, {}) for name in table["sample"]]
    headings = dict.fromkeys(heading for sample in samples for heading in sample.metadata)
    return table.with_columns(
        pl.Series(column_of(table, heading), [row.get(heading) for row in rows], pl.String)
        for heading in headings
    )


def column_of(table: pl.DataFrame, heading: str) -> str:
    """Give the name in the frame for a heading of the sheet, which samples.tsv may have changed."""
    renamed = METADATA + _OF_THE_SHEET + heading
    return renamed if renamed in table and METADATA + heading not in table else METADATA + heading


def metadata_columns(table: pl.DataFrame) -> dict[str, str]:
    """Give each heading of the sheet, in order, with the name of its column in the frame."""
    names = (name for name in table.columns if name.startswith(METADATA))
    return {name.removeprefix(METADATA): name for name in names}


def find_column(table: pl.DataFrame, heading: str) -> str | None:
    """Give the column of the samples that a user means: one of the sheet's, or `group`.

    Case and punctuation do not matter, unless they alone tell two columns apart.
    """
    columns = metadata_columns(table)
    for spelling in (heading, _OF_THE_SHEET + heading, heading.removeprefix(_OF_THE_SHEET)):
        if spelling in columns:
            return columns[spelling]
    key = heading_key(heading)
    keys = {key, heading_key(_OF_THE_SHEET + heading)} if key and key != "group" else set()
    if alike := [name for other, name in columns.items() if heading_key(other) in keys]:
        return alike[0] if len(alike) == 1 else None
    return "group" if Header.of([heading], ["group"]).columns else None


def shown_metadata(table: pl.DataFrame, ours: Collection[str]) -> list[pl.Expr]:
    """Give the sheet's columns under headings that cannot be misread as one of `ours`."""
    columns, keys = metadata_columns(table), set(map(heading_key, ours))
    shown = {heading: name for heading, name in columns.items() if heading_key(heading) not in keys}
    for heading in [heading for heading in columns if heading not in shown]:
        shown[unused_name(_OF_THE_SHEET + heading, shown)] = columns[heading]
    headings = {name: heading for heading, name in shown.items()}
    return [pl.col(name).alias(headings[name]) for name in columns.values()]


def defuse_metadata(table: pl.DataFrame) -> pl.DataFrame:
    """Keep a spreadsheet from running the sheet's cells and headings. Reading undoes it."""
    if not (columns := metadata_columns(table)):
        return table
    headings = pl.select(defused(pl.lit(pl.Series(list(columns))))).to_series()
    names = dict(zip(columns.values(), METADATA + headings, strict=True))
    return table.with_columns(defused(pl.col(name)) for name in names).rename(names)
