"""Differences in level between groups of samples, for each amplicon and each CpG."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from bisulfy.comparison.replicates import GroupMean, benjamini_hochberg, group_mean, welch_test
from bisulfy.qc.matrices import SITE, amplicon_sites, by_sample, unflagged, with_levels
from bisulfy.qc.verdicts import FAIL

AMPLICON, CPG = "amplicon", "cpg"
SIGNIFICANT_Q = 0.05
ONE_SAMPLE = "no p-value: one sample in a group cannot show how much samples vary"
NO_SAMPLE = "no difference: no sample of a group has unflagged calls here"

_USUAL_BASELINES = ("normal", "healthy", "control", "ctrl", "untreated", "wt", "wild type")
_MOST_GROUPS_IN_PAIRS = 8


def replicates_of(samples: pl.DataFrame) -> dict[str, list[str]]:
    """Give each group's samples, without controls and failed samples."""
    usable = samples.filter(
        pl.col("group") != "", pl.col("status") != FAIL, pl.col("expected").fill_null("") == ""
    )
    return dict(usable.group_by("group", maintain_order=True).agg("sample").iter_rows())


def pair_groups(groups: Sequence[str], baseline: str | None) -> list[tuple[str, str]]:
    """Give the pairs to compare, each as a group and its baseline."""
    usual = (group for name in _USUAL_BASELINES for group in groups if group.casefold() == name)
    baseline = baseline or next(usual, None)
    if baseline is None and len(groups) <= _MOST_GROUPS_IN_PAIRS:
        return [(later, earlier) for earlier, later in combinations(groups, 2)]
    baseline = baseline or groups[0]
    return [(group, baseline) for group in groups if group != baseline]


def compare_groups(
    sites: pl.DataFrame,
    amplicons: pl.DataFrame,
    groups: Mapping[str, Sequence[str]],
    pairs: Sequence[tuple[str, str]],
) -> pl.DataFrame:
    """Give the comparison table. Its q-values are within one pair of groups and one unit."""
    compared = [sample for samples in groups.values() for sample in samples]
    sites = sites.filter(pl.col("sample").is_in(compared))
    sites = sites.filter(~pl.col("flags").fill_null("").str.contains("spike_in"))
    members = amplicon_sites(sites, amplicons)
    units = {
        AMPLICON: (
            members.unique("amplicon", maintain_order=True).with_columns(pos=None),
            ["amplicon"],
            _amplicon_levels(sites, members),
        ),
        CPG: (
            members.unique(SITE, keep="first", maintain_order=True),
            SITE,
            with_levels(sites.filter(unflagged())),
        ),
    }
    parts = []
    for unit, (rows, key, levels) in units.items():
        means = dict(_group_means(levels, rows.select(key), groups))
        for group, baseline in pairs:
            names = {"group": group, "baseline": baseline, "unit": unit}
            part = rows.hstack(_differences(means[group], means[baseline]))
            parts.append(part.with_columns(**{n: pl.lit(value) for n, value in names.items()}))
    return pl.concat(parts, how="vertical_relaxed")


def _amplicon_levels(sites: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    # A CpG that some samples lack would move their amplicon's level, so none of them has it.
    shared = members.join(sites.filter(~unflagged()), on=SITE, how="anti")
    return (
        with_levels(sites)
        .join(shared, on=SITE)
        .group_by("sample", "amplicon")
        # The CpGs of one molecule go together, so an amplicon is only as deep as a CpG.
        .agg(level=pl.sum("methylated") / pl.sum("depth"), depth=pl.max("depth"))
    )


def _group_means(
    levels: pl.DataFrame, rows: pl.DataFrame, groups: Mapping[str, Sequence[str]]
) -> Iterator[tuple[str, GroupMean]]:
    for group, samples in groups.items():
        level, depth = by_sample(levels, rows, samples, "level", "depth")
        yield group, group_mean(level, np.nan_to_num(depth))


def _differences(group: GroupMean, baseline: GroupMean) -> pl.DataFrame:
    test = welch_test(group, baseline)
    fewest = pl.min_horizontal("samples", "baseline_samples")
    columns = {
        "samples": group.samples,
        "baseline_samples": baseline.samples,
        "level": group.level,
        "baseline_level": baseline.level,
        **test._asdict(),
        "q": benjamini_hochberg(test.p),
    }
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        note=fewest.replace_strict({0: NO_SAMPLE, 1: ONE_SAMPLE}, default=None)
    )


def describe_pairs(comparison: pl.DataFrame) -> list[str]:
    """Give a sentence for each pair of groups."""
    sentences = []
    for (group, baseline), rows in comparison.group_by("group", "baseline", maintain_order=True):
        own, others = rows.select(pl.max("samples", "baseline_samples")).row(0)
        if rows["q"].count():
            amplicons, cpgs = (_differing(rows.filter(unit=unit)["q"]) for unit in (AMPLICON, CPG))
            outcome = f"{amplicons} amplicons and {cpgs} CpGs differ at q < {SIGNIFICANT_Q}"
        else:
            outcome = "differences only, as a p-value needs two samples in each group"
        sentences.append(f"{group} ({own}) against {baseline} ({others}): {outcome}.")
    return sentences


def _differing(q: pl.Series) -> str:
    return f"{(q < SIGNIFICANT_Q).sum():,} of {q.count():,}"
