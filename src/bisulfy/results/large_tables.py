"""Writes and shows labels as `LABELS` would, but working on each distinct verdict only once.

Millions of sites share a few thousand verdicts, and rounding and spelling their numbers row by
row would take as long as all the rest of `label`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from xopen import xopen

from bisulfy.results.tables import LABELS, PREDICTIONS

if TYPE_CHECKING:
    import pandas as pd

# A column, beside those of `LABELS`, that numbers the distinct verdicts from 0, without gaps.
VERDICT = "verdict"

_NAMES = ("sample", "contig")
_POS = pl.col("pos") + 1
_BLOCK_ROWS = 1 << 18


def labels_to_pandas(labels: pl.DataFrame) -> "pd.DataFrame":
    """Give the frame that users see."""
    sites = labels.select(pl.col(_NAMES).cast(pl.String), _POS)
    return sites.hstack(_verdicts(labels)[labels[VERDICT]]).to_pandas()


def write_labels(labels: pl.DataFrame, path: Path) -> None:
    """Write labels.tsv."""
    spelt = _spelt(_verdicts(labels))
    sites = labels.select(*(_spelt_names(labels[name]) for name in _NAMES), _POS, VERDICT)
    with path.open("wb") as file:
        file.write("\t".join(LABELS.columns).encode() + b"\n")
        for block in sites.iter_slices(_BLOCK_ROWS):
            rows = block.with_columns(spelt.gather(block[VERDICT]).alias(VERDICT))
            rows.write_csv(file, separator="\t", include_header=False, quote_style="never")


def _verdicts(labels: pl.DataFrame) -> pl.DataFrame:
    """Give each distinct verdict's columns as users see them, in the order of their numbers."""
    distinct = labels[labels[VERDICT].arg_unique()].sort(VERDICT)
    return LABELS.publish(distinct).drop(*_NAMES, "pos").cast({pl.Enum: pl.String})


def _spelt(rows: pl.DataFrame) -> pl.Series:
    """Give each row as it stands in a file."""
    text = rows.write_csv(separator="\t", include_header=False, line_terminator="\0")
    return pl.Series(text.split("\0")[:-1], dtype=pl.String)


def _spelt_names(names: pl.Series) -> pl.Series:
    distinct = names.unique().cast(pl.String)
    spelt = _spelt(distinct.to_frame())
    return names if spelt.equals(distinct) else names.cast(pl.String).replace(distinct, spelt)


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
