"""Writes labels.tsv as `LABELS.write` would, but spelling each distinct verdict only once.

Millions of sites share a few thousand verdicts, and rounding and spelling their numbers row by
row would take longer than all the rest of `label`.
"""

from pathlib import Path

import polars as pl

from bisulfy.formats.schema import LABELS

# A column that numbers the rows' distinct verdicts from 0, without gaps.
VERDICT = "verdict"

_SITE = ("sample", "contig", "pos")
_BLOCK_ROWS = 1 << 18


def write_labels(labels: pl.DataFrame, path: Path) -> None:
    """Write a frame that has the columns of `LABELS`, and `VERDICT`."""
    distinct = LABELS.publish(labels[labels[VERDICT].arg_unique()].sort(VERDICT)).drop(_SITE)
    cells = (
        _cell(pl.col(name)) if LABELS.columns[name] is str else name for name in distinct.columns
    )
    verdicts = distinct.select(cells).cast(pl.String).fill_null("")
    spelt = verdicts.select(pl.concat_str(pl.all(), separator="\t")).to_series()
    names = [_quoted_where_needed(labels[name]) for name in ("sample", "contig")]
    with path.open("wb") as file:
        file.write("\t".join(LABELS.columns).encode() + b"\n")
        for block in labels.select(*names, "pos", VERDICT).iter_slices(_BLOCK_ROWS):
            rows = block.with_columns(
                pl.col("pos") + 1, spelt.gather(block[VERDICT]).alias(VERDICT)
            )
            rows.write_csv(file, separator="\t", include_header=False, quote_style="never")


def _cell(column: pl.Expr) -> pl.Expr:
    text = column.cast(pl.String)
    quoted = pl.format('"{}"', text.str.replace_all('"', '""'))
    return pl.when(~text.str.contains('["\t\r\n]')).then(text).otherwise(quoted)


def _quoted_where_needed(names: pl.Series) -> pl.Expr:
    column, distinct = pl.col(names.name), names.unique().cast(pl.String).to_frame()
    return column if distinct.select(_cell(column)).equals(distinct) else _cell(column)
