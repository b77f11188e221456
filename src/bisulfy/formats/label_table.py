"""Writes and shows labels as `LABELS` would, but working on each distinct verdict only once.

Millions of sites share a few thousand verdicts, and rounding and spelling their numbers row by
row would take as long as all the rest of `label`.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from bisulfy.formats.schema import LABELS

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
    cells = _verdicts(labels).with_columns(_cell("label"), _cell("reason")).cast(pl.String)
    spelt = cells.select(pl.concat_str(pl.all().fill_null(""), separator="\t")).to_series()
    sites = labels.select(*(_quoted_if_needed(labels[name]) for name in _NAMES), _POS, VERDICT)
    with path.open("wb") as file:
        file.write("\t".join(LABELS.columns).encode() + b"\n")
        for block in sites.iter_slices(_BLOCK_ROWS):
            rows = block.with_columns(spelt.gather(block[VERDICT]).alias(VERDICT))
            rows.write_csv(file, separator="\t", include_header=False, quote_style="never")


def _verdicts(labels: pl.DataFrame) -> pl.DataFrame:
    """Give each distinct verdict's columns as users see them, in the order of their numbers."""
    distinct = labels[labels[VERDICT].arg_unique()].sort(VERDICT)
    return LABELS.publish(distinct).drop(*_NAMES, "pos").cast({pl.Enum: pl.String})


def _cell(name: str) -> pl.Expr:
    text = pl.col(name).cast(pl.String)
    quoted = pl.format('"{}"', text.str.replace_all('"', '""'))
    return pl.when(~text.str.contains('["\t\r\n]')).then(text).otherwise(quoted)


def _quoted_if_needed(names: pl.Series) -> pl.Series | pl.Expr:
    distinct = names.unique().cast(pl.String).to_frame()
    return names if distinct.select(_cell(names.name)).equals(distinct) else _cell(names.name)
