"""The table of `compare`, and the sheet that gives it groups."""

import polars as pl

from bisulfy.formats.schema import Table, columns
from bisulfy.formats.tables import TableSource, read_table, refuse_rows

COMPARISON = Table(
    "comparison.tsv",
    columns(str, "group baseline unit amplicon contig")
    | columns(int, "pos samples baseline_samples")
    | columns(float, "level baseline_level difference ci_low ci_high p q")
    | columns(str, "note"),
)


def read_groups(sheet: TableSource, known_samples: list[str]) -> dict[str, str]:
    """Give the group of each sample to which a sheet gives one."""
    rows = read_table(sheet, columns(str, "sample group"), numbered=True).drop_nulls("group")
    sample, group = pl.col("sample"), pl.col("group")
    refuse_rows(sheet, rows, sample.is_null(), "has a group but no sample; name the sample")
    unknown = "sample {sample!r} is not among the results; spell it as in samples.tsv"
    refuse_rows(sheet, rows, ~sample.is_in(known_samples), unknown)
    twice = "puts sample {sample!r} in a second group, {group!r}; keep one"
    refuse_rows(sheet, rows, group != group.first().over(sample), twice)
    return dict(rows.select(sample, group).iter_rows())
