"""The tables of `train` and `predict`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl
from xopen import xopen

from bisulfy.formats.schema import Table, columns

IMPORTANCES = Table("importances.tsv", columns(str, "features") | columns(float, "importance"))
PREDICTIONS = Table(
    "predictions.tsv",
    columns(str, "contig")
    | columns(int, "pos")
    | columns(float, "probability")
    | columns(str, "label")
    | columns(float, "known"),
)


@contextmanager
def open_predictions(path: Path, *, gzip: bool) -> Iterator[Callable[[pl.DataFrame], object]]:
    """Write the header, and give a function that adds rows."""
    with path.open("wb") as raw, xopen(raw, "wb", threads=0, format="gz" if gzip else None) as file:
        file.write(("\t".join(PREDICTIONS.columns) + "\n").encode())
        yield lambda rows: file.write(_text(rows, header=False).encode())


def spreadsheet_text(predictions: pl.DataFrame) -> str:
    """Give the table, with an apostrophe before any name that a spreadsheet would run."""
    inert = pl.col("contig").cast(pl.String).str.replace("^[=+@-]", "'$0")
    return _text(predictions.with_columns(inert), header=True)


def _text(predictions: pl.DataFrame, *, header: bool) -> str:
    return PREDICTIONS.publish(predictions).write_csv(separator="\t", include_header=header)
