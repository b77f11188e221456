"""Differences in level between groups of samples, for each amplicon and each CpG."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import polars as pl

from bisulfy.comparison.coverage import GroupCalls, amplicon_levels, covered_by_both
from bisulfy.comparison.replicates import (
    Difference,
    GroupMean,
    benjamini_hochberg,
    group_mean,
    welch_test,
)
from bisulfy.core.arrays import Bools
from bisulfy.qc.matrices import SITE, amplicon_sites, by_sample, unflagged, with_levels
from bisulfy.qc.verdicts import FAIL

AMPLICON, CPG = "amplicon", "cpg"
SIGNIFICANT_Q = 0.05
ONE_SAMPLE = "no p-value: one sample in a group cannot show how much samples vary"
NOT_SHARED = "no difference: the groups do not both cover an unflagged CpG here"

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
    numbers = members["amplicon"].rle_id().to_numpy().astype(np.int64)
    # A CpG of several amplicons is tested once.
    first = members.select(pl.struct(SITE).is_first_distinct()).to_series().to_numpy()
    rows = {
        AMPLICON: members.unique("amplicon", maintain_order=True).with_columns(pos=None),
        CPG: members.filter(first),
    }
    levels = with_levels(sites.filter(unflagged()))
    calls = {
        group: GroupCalls.of(
            numbers, *by_sample(levels, members.select(SITE), samples, "level", "depth")
        )
        for group, samples in groups.items()
    }
    cpg_means = {g: group_mean(own.levels[first], own.depths[first]) for g, own in calls.items()}
    unfit = {group: _unfit_cpgs(sites, members, samples) for group, samples in groups.items()}

    parts: dict[str, list[pl.DataFrame]] = {AMPLICON: [], CPG: []}
    for group, baseline in pairs:
        pair = calls[group], calls[baseline]
        covered = covered_by_both(*pair)
        shared = covered & ~unfit[group] & ~unfit[baseline]
        own, others = (group_mean(*values) for values in amplicon_levels(pair, shared))
        for unit, differences in (
            (AMPLICON, _differences(own, others, own.samples > 0)),
            (CPG, _differences(cpg_means[group], cpg_means[baseline], covered[first])),
        ):
            names = {"group": group, "baseline": baseline, "unit": unit}
            part = rows[unit].hstack(differences)
            parts[unit].append(part.with_columns(**{n: pl.lit(v) for n, v in names.items()}))
    return pl.concat([*parts[AMPLICON], *parts[CPG]], how="vertical_relaxed")


def _unfit_cpgs(sites: pl.DataFrame, members: pl.DataFrame, samples: Sequence[str]) -> Bools:
    """Tell which CpGs have a flag that the group's other samples may deserve too, as a variant's.

    Lost reads are one sample's fault, and would take the whole amplicon from the others.
    """
    flagged = sites.filter(
        pl.col("sample").is_in(samples), ~unflagged(), pl.col("flags") != "lost_reads"
    )
    flagged = flagged.select(SITE).unique().with_columns(unfit=True)
    unfit = members.join(flagged, on=SITE, how="left", maintain_order="left")["unfit"]
    return unfit.is_not_null().to_numpy()


def _differences(group: GroupMean, baseline: GroupMean, covered: Bools) -> pl.DataFrame:
    test = Difference(*np.where(covered, welch_test(group, baseline), np.nan))
    columns = {
        "samples": group.samples,
        "baseline_samples": baseline.samples,
        "level": group.level,
        "baseline_level": baseline.level,
        **test._asdict(),
        "q": benjamini_hochberg(test.p),
    }
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        note=pl.when(pl.col("difference").is_null())
        .then(pl.lit(NOT_SHARED))
        .when(pl.min_horizontal("samples", "baseline_samples") == 1)
        .then(pl.lit(ONE_SAMPLE))
    )


def describe_pairs(comparison: pl.DataFrame) -> list[str]:
    """Give a sentence for each pair of groups."""
    sentences = []
    for (group, baseline), rows in comparison.group_by("group", "baseline", maintain_order=True):
        own, others = rows.select(pl.max("samples", "baseline_samples")).row(0)
        if rows["q"].count():
            amplicons, cpgs = (_differing(rows.filter(unit=unit)["q"]) for unit in (AMPLICON, CPG))
            outcome = f"{amplicons} amplicons and {cpgs} CpGs differ at q < {SIGNIFICANT_Q}"
        elif not rows["difference"].count():
            outcome = "no differences, as the groups cover no unflagged CpG in common"
        else:
            outcome = "differences only, as a p-value needs two samples in each group"
        sentences.append(f"{group} ({own}) against {baseline} ({others}): {outcome}.")
    return sentences


def _differing(q: pl.Series) -> str:
    return f"{(q < SIGNIFICANT_Q).sum():,} of {q.count():,}"
