"""Names the regions whose alleles differ in methylation."""

from collections.abc import Collection, Mapping
from typing import Any

import polars as pl

from bisulfy.core.messages import counted, percent
from bisulfy.results.long_table import Rows, in_pieces

MOST_Q, LEAST_DIFFERENCE = 0.05, 0.2
# Variants this near to each other tell of the same region.
_REGION_GAP = 1_000
_REGIONS_SHOWN, _BASES_SHOWN = 5, 12


def allelic_differences(alleles: Rows) -> pl.DataFrame:
    """Give a row for each sample and region whose alleles clearly differ, the surest first.

    A region is an amplicon, or on a genome a run of such variants. Its row is that of its surest
    variant, with the first allele's columns, `other_allele` and `other_level`.
    """
    wholes = pl.concat(
        piece.filter(pl.col("pos").is_null(), pl.col("q") < MOST_Q) for piece in in_pieces(alleles)
    ).with_columns(pl.col("sample", "amplicon", "contig").cast(pl.String))
    others = wholes[1::2].select(other_allele="allele", other_level="level")
    starts_region = (
        pl.col("variant").diff().over("contig", "amplicon").fill_null(_REGION_GAP) >= _REGION_GAP
    )
    return (
        wholes[::2]
        .hstack(others)
        .filter((pl.col("level") - pl.col("other_level")).abs() >= LEAST_DIFFERENCE)
        .sort("contig", "amplicon", "variant", maintain_order=True)
        .with_columns(number=starts_region.cum_sum())
        .with_columns(place=pl.format("{}:{}", "contig", pl.col("variant") + 1))
        .with_columns(region=pl.coalesce("amplicon", pl.col("place").first().over("number")))
        .sort("q", maintain_order=True)
        .unique(["sample", "region"], keep="first", maintain_order=True)
        .select(
            "sample",
            "region",
            "contig",
            "variant",
            "allele",
            "level",
            "other_allele",
            "other_level",
            "q",
        )
    )


def describe_alleles(alleles: Rows | None, samples: int, failed: Collection[str]) -> list[str]:
    """Count the heterozygous variants of the sound samples, and name the regions that differ."""
    if alleles is None or not len(alleles):
        return []
    is_sound = ~pl.col("sample").cast(pl.String).is_in(failed)
    variants = sum(piece.filter(is_sound)["pos"].null_count() for piece in in_pieces(alleles)) // 2
    if not variants:
        return []
    regions = (
        allelic_differences(alleles)
        .filter(is_sound)
        .group_by("region", maintain_order=True)
        .agg(pl.all().first(), pl.len())
    )
    found = (
        f"Alleles: {counted(variants, 'heterozygous variant')}{' in all samples' * (samples > 1)}"
    )
    if regions.is_empty():
        return [f"{found}, and no clear difference in methylation."]
    more = " All are in alleles.tsv." * (len(regions) > _REGIONS_SHOWN)
    lines = [f"{found}; their methylation differs in {counted(len(regions), 'region')}.{more}"]
    return lines + [
        _describe_region(row, samples) for row in regions.head(_REGIONS_SHOWN).to_dicts()
    ]


def _describe_region(row: Mapping[str, Any], samples: int) -> str:
    first, second = (
        f"{percent(row[f'{which}level'], 0)} on {_shortened(row[f'{which}allele'])}"
        for which in ("", "other_")
    )
    place = f"{row['contig']}:{row['variant'] + 1}"
    whose = f" in {row['sample']}" * (samples > 1)
    where = f" at {place}" * (place != row["region"])
    others = f"; it differs in {counted(row['len'] - 1, 'other sample')} too" * (row["len"] > 1)
    return f"  {row['region']}{whose}: {first} and {second}{where}{others}."


def _shortened(bases: str) -> str:
    return bases if len(bases) <= _BASES_SHOWN else f"{len(bases)} bases"
