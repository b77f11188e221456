"""Reads labelled flanks: our flanks.tsv, or a user's table with just `label` and `flank`."""

import polars as pl

from bisulfy.formats.schema import FLANKS
from bisulfy.formats.tables import TableSource, read_table, refuse_rows

_SPELLINGS = {
    "susceptible": "susceptible methylated up ms high positive true yes 1 1.0",
    "resistant": "resistant unmethylated down rs low negative false no 0 0.0",
    "undetermined": "undetermined",
}
_LABELS = {spelt: label for label, spellings in _SPELLINGS.items() for spelt in spellings.split()}
_AMBIGUOUS_BASES = "RYSWKMBDHV"


def read_flanks(source: TableSource) -> pl.DataFrame:
    """Give the sites labelled susceptible or resistant, in the columns of `schema.FLANKS`.

    Every flank is upper-case ACGTN of one even width, with CG at its centre. `contig` and
    `pos` are null where the table has no such column.
    """
    table = read_table(
        source, {"label": str, "flank": str}, {"contig": str, "pos": int}, numbered=True
    )
    table = _with_labels(source, table)
    for name in ("contig", "pos"):
        partly = pl.col(name).is_null() & pl.col(name).is_not_null().any()
        refuse_rows(source, table, partly, f"has no {name}; give one in every row or in none")
    return _centred(source, _with_bases(source, table)).select(list(FLANKS.columns))


def _with_labels(source: TableSource, table: pl.DataFrame) -> pl.DataFrame:
    label = pl.col("label").str.to_lowercase().replace_strict(_LABELS, default=None)
    remedy = "use susceptible and resistant, or 1 and 0"
    refuse_rows(source, table, pl.col("label").is_null(), f"has no label; {remedy}")
    refuse_rows(source, table, label.is_null(), f"{{label!r}} is not a label; {remedy}")
    return table.with_columns(label).filter(pl.col("label") != "undetermined")


def _with_bases(source: TableSource, table: pl.DataFrame) -> pl.DataFrame:
    flank = pl.col("flank")
    refuse_rows(source, table, flank.is_null(), "has no flank; give one, or remove the row")
    spelling = dict.fromkeys(_AMBIGUOUS_BASES, "N") | {"U": "T"}
    table = table.with_columns(flank.str.to_uppercase().str.replace_many(spelling))
    problem = "the flank holds {stray!r}; write it with A, C, G, T and N"
    strays = table.with_columns(stray=flank.str.extract("([^ACGTN])"))
    refuse_rows(source, strays, pl.col("stray").is_not_null(), problem)
    return table


def _centred(source: TableSource, table: pl.DataFrame) -> pl.DataFrame:
    flank, width = pl.col("flank"), pl.col("width")
    table = table.with_columns(width=flank.str.len_bytes().cast(pl.Int64))
    table = table.with_columns(usual=width.mode().max())
    problem = "the flank has {width} bases where others have {usual}; pad short ones with N"
    refuse_rows(source, table, width != pl.col("usual"), problem)

    # Of an odd width, either the C or the G is the middle base, and one end has a base to spare.
    c_in_middle = (flank.str.slice(width // 2, 2) == "CG").mean() > 0.5
    spare = width % 2
    table = table.with_columns(flank.str.slice(spare * c_in_middle, width - spare))
    table = table.with_columns(centre=flank.str.slice(width // 2 - 1, 2))
    problem = "the flank has {centre!r} at its centre; cut unconverted flanks evenly around the CG"
    refuse_rows(source, table, pl.col("centre") != "CG", problem)
    return table
