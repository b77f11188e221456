"""Differences in level between groups of samples, for each amplicon and each CpG."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl

from bisulfy.comparison.coverage import (
    AmpliconLevels,
    GroupCalls,
    count_depths,
    covered_by_both,
    sparse_depths,
)
from bisulfy.comparison.replicates import (
    Difference,
    GroupMean,
    Prior,
    benjamini_hochberg,
    fit_prior,
    group_mean,
    welch_test,
)
from bisulfy.core.arrays import Bools, Floats
from bisulfy.qc.matrices import (
    SITE,
    amplicon_sites,
    amplicon_spans,
    by_sample,
    unflagged,
    with_levels,
    with_plain_text,
)
from bisulfy.qc.verdicts import FAIL
from bisulfy.results.long_table import LongTable
from bisulfy.results.stretches import Stretches
from bisulfy.results.tables import COMPARISON

AMPLICON, CPG = "amplicon", "cpg"
SITE_COLUMNS = ("sample", "contig", "pos", "methylated", "unmethylated", "flags")
SIGNIFICANT_Q = 0.05
ONE_SAMPLE = "no p-value: one sample in a group cannot show how much samples vary"
NOT_SHARED = "no difference: the groups do not both cover an unflagged CpG here"

_USUAL_BASELINES = ("normal", "healthy", "control", "ctrl", "untreated", "wt", "wild type")
_MOST_GROUPS_IN_PAIRS = 8
# A group's prior is two numbers, which an even sample of so many calls fixes well enough.
_MOST_CALLS_FOR_PRIORS = 1 << 22
_NAMES = pl.col("group", "baseline", "unit", "amplicon", "contig", "note")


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
    sites: Iterable[pl.DataFrame],
    amplicons: pl.DataFrame,
    groups: Mapping[str, Sequence[str]],
    pairs: Sequence[tuple[str, str]],
    scratch: Path | None,
) -> LongTable:
    """Give the comparison table. Its q-values are within one pair of groups and one unit."""
    spans = amplicon_spans(amplicons)
    calls = _Calls(sites, spans, groups, scratch)
    tests, comparison = LongTable(scratch), LongTable(scratch)
    for pair in pairs:
        levels = AmpliconLevels(len(spans), (len(groups[pair[0]]), len(groups[pair[1]])))
        for rows in map(calls.rows.collect, calls.rows.keys()):
            tests.append(pair, calls.test_cpgs(rows, pair, levels))
        own, others = (group_mean(*values) for values in levels.of(calls.amplicons))
        rows = _differences(own, others, own.samples > 0)
        rows = rows.with_columns(number=calls.amplicons, pos=pl.lit(None, pl.Int64))
        q = benjamini_hochberg(rows["p"].to_numpy())
        comparison.append(AMPLICON, _named(rows, q, spans, pair, AMPLICON))
    for pair in pairs:
        p = [piece["p"].to_numpy() for piece in tests.pieces(pair)]
        q = benjamini_hochberg(np.concatenate([[], *p]))
        for piece in tests.pieces(pair):
            comparison.append(CPG, _named(piece, q[: len(piece)], spans, pair, CPG))
            q = q[len(piece) :]
    return comparison


class _Calls:
    """Each group's calls at each CpG of each amplicon, and what takes all of them to learn.

    `rows` has the amplicon's `number`, the `pos`, whether this is the CpG's `first` row, and three
    columns for each group: its samples' levels, their depths, and whether the CpG is unfit.
    """

    def __init__(
        self,
        sites: Iterable[pl.DataFrame],
        spans: pl.DataFrame,
        groups: Mapping[str, Sequence[str]],
        scratch: Path | None,
    ) -> None:
        compared = [sample for samples in groups.values() for sample in samples]
        usable = pl.col("sample").is_in(compared) & ~pl.col("flags").fill_null("").str.contains(
            "spike_in"
        )
        pieces = (with_plain_text(piece.select(SITE_COLUMNS)).filter(usable) for piece in sites)
        stretches = Stretches(pieces, scratch, spans["contig"].to_list())
        stride = 1 + len(stretches) // _MOST_CALLS_FOR_PRIORS
        self.rows = LongTable(scratch)
        present, sampled = np.zeros(len(spans), bool), []
        counted: dict[str, list[pl.DataFrame]] = {group: [] for group in groups}
        for number, stretch in enumerate(stretches):
            rows = _side_by_side(stretch, spans, groups)
            self.rows.append(number, rows)
            numbers = rows["number"].to_numpy()
            present[numbers] = True
            sampled.append(rows.filter("first", pl.col("pos") % stride == 0))
            for group in groups:
                counted[group].append(count_depths(numbers, _matrices(rows, group)[1]))
        self.amplicons = np.flatnonzero(present)
        self._sparse = {g: sparse_depths(pl.concat(counted[g]), len(spans)) for g in groups}
        self._priors: dict[str, Prior] = {
            g: fit_prior(*_matrices(pl.concat(sampled), g)) for g in groups
        }

    def test_cpgs(
        self, rows: pl.DataFrame, pair: tuple[str, str], levels: AmpliconLevels
    ) -> pl.DataFrame:
        """Test a stretch of `rows`, and add it to the amplicons' `levels`."""
        numbers, first = rows["number"].to_numpy(), rows["first"].to_numpy()
        calls, means, unfit = [], [], np.zeros(len(rows), bool)
        for group in pair:
            values, depths = _matrices(rows, group)
            sparse = depths.mean(axis=1) < self._sparse[group][numbers]
            calls.append(GroupCalls(numbers, values, depths, sparse))
            means.append(group_mean(values[first], depths[first], self._priors[group]))
            unfit |= rows[f"unfit {group}"].to_numpy()
        covered = covered_by_both(*calls)
        levels.add((calls[0], calls[1]), covered & ~unfit)
        tested = _differences(means[0], means[1], covered[first])
        return tested.hstack(rows.select("number", "pos").filter(first))


def _side_by_side(
    sites: pl.DataFrame, spans: pl.DataFrame, groups: Mapping[str, Sequence[str]]
) -> pl.DataFrame:
    members = amplicon_sites(sites, spans)
    rows = members.select(
        "pos",
        number=pl.col("amplicon").cast(pl.Enum(spans["amplicon"])).to_physical().cast(pl.Int64),
        # A CpG of several amplicons is tested once.
        first=pl.struct(SITE).is_first_distinct(),
    )
    calls = with_levels(sites.filter(unflagged()))
    for group, samples in groups.items():
        levels, depths = np.nan_to_num(
            by_sample(calls, members.select(SITE), samples, "level", "depth")
        )
        rows = rows.with_columns(
            pl.Series(f"levels {group}", levels),
            pl.Series(f"depths {group}", depths),
            pl.Series(f"unfit {group}", _unfit_cpgs(sites, members, samples)),
        )
    return rows


def _matrices(rows: pl.DataFrame, group: str) -> tuple[Floats, Floats]:
    levels, depths = (
        rows.get_column(f"{name} {group}").to_numpy() for name in ("levels", "depths")
    )
    return levels, depths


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
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _named(
    rows: pl.DataFrame, q: Floats, spans: pl.DataFrame, pair: tuple[str, str], unit: str
) -> pl.DataFrame:
    names = spans.select(pl.col("amplicon", "contig").cast(pl.Categorical))[rows["number"]]
    return (
        rows.hstack(names)
        .with_columns(
            group=pl.lit(pair[0]),
            baseline=pl.lit(pair[1]),
            unit=pl.lit(unit),
            **dict.fromkeys(COMPARISON.added, pl.lit(None, pl.Float64)),
            q=pl.Series(q, nan_to_null=True),
            note=pl.when(pl.col("difference").is_null())
            .then(pl.lit(NOT_SHARED))
            .when(pl.min_horizontal("samples", "baseline_samples") == 1)
            .then(pl.lit(ONE_SAMPLE)),
        )
        .with_columns(_NAMES.cast(pl.Categorical))
        .select(*COMPARISON.columns)
    )


def tally_tests(comparison: pl.DataFrame) -> pl.DataFrame:
    """Count what `describe_pairs` tells of, in a piece of the comparison table."""
    tally = comparison.group_by("group", "baseline", "unit", maintain_order=True).agg(
        pl.max("samples", "baseline_samples"),
        differences=pl.count("difference"),
        tested=pl.count("q"),
        differing=(pl.col("q") < SIGNIFICANT_Q).sum(),
    )
    return with_plain_text(tally)


def describe_pairs(tallies: pl.DataFrame, target: str = AMPLICON) -> list[str]:
    """Give a sentence for each pair of groups. `target` is what to call an amplicon."""
    sentences = []
    for (group, baseline), rows in tallies.group_by("group", "baseline", maintain_order=True):
        own, others = rows.select(pl.max("samples", "baseline_samples")).row(0)
        if rows["tested"].sum():
            amplicons, cpgs = (_differing(rows.filter(unit=unit)) for unit in (AMPLICON, CPG))
            outcome = f"{amplicons} {target}s and {cpgs} CpGs differ at q < {SIGNIFICANT_Q}"
        elif not rows["differences"].sum():
            outcome = "no differences, as the groups cover no unflagged CpG in common"
        else:
            outcome = "differences only, as a p-value needs two samples in each group"
        sentences.append(f"{group} ({own}) against {baseline} ({others}): {outcome}.")
    return sentences


def _differing(tallies: pl.DataFrame) -> str:
    return f"{tallies['differing'].sum():,} of {tallies['tested'].sum():,}"
