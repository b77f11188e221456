"""How a site gets its label: by one of two rules in each sample, then by the samples' vote."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy import special

from bisulfy.core.arrays import Floats
from bisulfy.core.errors import OptionError
from bisulfy.core.samples import MAX_BACKGROUND, Sample
from bisulfy.labels import CLASSES, RESISTANT, SUSCEPTIBLE, UNDETERMINED
from bisulfy.labels.draws import draw_methylated, draw_sizes
from bisulfy.options.counts import SUBSAMPLE, LabelOptions
from bisulfy.results.large_tables import VERDICT
from bisulfy.results.long_table import LongTable

LABEL = pl.Enum([*CLASSES, UNDETERMINED])
# Why a site that was judged has neither label.
BETWEEN = "level between the thresholds"
TOO_SHALLOW = "too few reads for {}"
TOO_NEAR = "too near the {} threshold"
# Why a site was not judged.
TOO_FEW = "fewer than {} reads"

_WINDOW_PLACES = 1 << 24
_COUNTS = ["methylated", "unmethylated"]
_MEASURES = ["mean", "sd", "p_susceptible", "p_resistant", "p_exact"]
_DEPTH = pl.col("methylated") + pl.col("unmethylated")
_LEVEL = pl.col("methylated") / _DEPTH


@dataclass(frozen=True, slots=True)
class _Case:
    """Sites that meet `condition`, and no earlier case's, get this label and reason."""

    condition: pl.Expr
    label: str = UNDETERMINED
    reason: str | None = None


def judge(sites: pl.DataFrame, options: LabelOptions) -> pl.DataFrame:
    """Give the rows of labels.tsv, one for each row of `sites`, in its order.

    Sites with the same evidence are judged once, and share a number in the column `VERDICT`.
    """
    # One integer is a far quicker key than several columns.
    keyed = sites.with_columns(
        pair=pl.col("methylated").cast(pl.Int64) * 2**32 + pl.col("unmethylated")
    )
    keys = ["pair", *(name for name in ("background", "flags") if sites[name].n_unique() > 1)]
    distinct = keyed.select("pair", *_COUNTS, "background", "flags").unique(keys)
    rule = _by_subsampling if options.chosen_rule == SUBSAMPLE else _by_extremes
    measured, cases = rule(distinct, options)
    verdicts = _decide(measured, [*_unfit_cases(distinct["flags"], options), *cases])
    verdicts = verdicts.select(*keys, *_MEASURES, "label", "reason").with_row_index(VERDICT)
    return (
        keyed.select("sample", "contig", "pos", *keys)
        .join(verdicts, on=keys, how="left", nulls_equal=True, maintain_order="left")
        .drop(keys)
    )


def _unfit_cases(flags: pl.Series, options: LabelOptions) -> list[_Case]:
    named = [name for name in flags.drop_nulls().unique().cast(pl.String).sort() if name]
    least = options.thresholds.depth
    return [
        *(_Case(pl.col("flags") == name, reason=f"flagged {name}") for name in named),
        _Case(_DEPTH == 0, reason="no reads"),
        _Case(least > _DEPTH, reason=TOO_FEW.format(least)),
    ]


def _decide(sites: pl.DataFrame, cases: list[_Case]) -> pl.DataFrame:
    cases = [*cases, _Case(pl.lit(True), reason=BETWEEN)]
    first = pl.coalesce(pl.when(case.condition).then(index) for index, case in enumerate(cases))
    chosen = sites.with_columns(case=first)["case"]
    reasons = pl.Series([case.reason for case in cases])
    return sites.with_columns(
        label=pl.Series([case.label for case in cases], dtype=LABEL).gather(chosen),
        reason=reasons.cast(pl.Categorical).gather(chosen),
    )


def _by_extremes(sites: pl.DataFrame, options: LabelOptions) -> tuple[pl.DataFrame, list[_Case]]:
    measures = dict.fromkeys(_MEASURES, pl.lit(None, pl.Float64)) | {"mean": _LEVEL.fill_nan(None)}
    return sites.with_columns(**measures), [
        _Case(pl.col("mean") >= options.thresholds.susceptible, SUSCEPTIBLE),
        _Case(pl.col("mean") <= options.thresholds.resistant, RESISTANT),
    ]


def _by_subsampling(sites: pl.DataFrame, options: LabelOptions) -> tuple[pl.DataFrame, list[_Case]]:
    estimates = _estimate_levels(sites.select(_COUNTS).unique().filter(_DEPTH > 0), options)
    # Rounded as in sites.tsv, so that labels are the same from the file as from memory.
    background = pl.col("background").cast(pl.Float64).fill_nan(None).round_sig_figs(6)
    background = background.fill_null(options.assumed_background)
    sites = sites.join(estimates, on=_COUNTS, how="left").with_columns(
        allowance=background.clip(0, 0 if options.raw_levels else MAX_BACKGROUND)
    )
    methylated, unmethylated, allowance, mean, sd = (
        sites[name].to_numpy() for name in [*_COUNTS, "allowance", "mean", "sd"]
    )
    depth = methylated + unmethylated
    high = allowance + options.thresholds.susceptible * (1 - allowance)
    low = allowance + options.thresholds.resistant * (1 - allowance)
    sites = sites.with_columns(
        past_susceptible=pl.Series(high) <= _LEVEL,
        past_resistant=pl.Series(low) >= _LEVEL,
        p_susceptible=_gaussian_p(mean - high, sd),
        p_resistant=_gaussian_p(low - mean, sd),
        exact_susceptible=special.bdtr(unmethylated, depth, 1 - high),
        exact_resistant=special.bdtr(methylated, depth, low),
        # What the exact test would give if every read agreed.
        best_susceptible=high**depth,
        best_resistant=(1 - low) ** depth,
    ).with_columns(
        p_exact=pl.when(_DEPTH > 0).then(pl.min_horizontal("exact_susceptible", "exact_resistant"))
    )
    return sites, [case for label in CLASSES for case in _tested_cases(label, options)]


def _tested_cases(label: str, options: LabelOptions) -> list[_Case]:
    passes = pl.col(f"p_{label}") < options.label_p
    too_shallow = pl.lit(False)
    if options.exact_test:
        passes &= pl.col(f"exact_{label}") < options.label_p
        too_shallow = pl.col(f"best_{label}") >= options.label_p
    past = pl.col(f"past_{label}")
    return [
        _Case(passes, label),
        _Case(past & too_shallow, reason=TOO_SHALLOW.format(label)),
        _Case(past, reason=TOO_NEAR.format(label)),
    ]


def _estimate_levels(pairs: pl.DataFrame, options: LabelOptions) -> pl.DataFrame:
    """Add the mean and the standard deviation of the level over each pair's draws."""
    methylated, unmethylated = (pairs[name].to_numpy() for name in _COUNTS)
    sizes = draw_sizes(methylated + unmethylated, options.subsample_fraction)
    mean, sd = np.empty(len(pairs)), np.empty(len(pairs))
    for block, drawn in draw_methylated(
        methylated, unmethylated, sizes, options.subsample_repeats, options.seed
    ):
        mean[block], sd[block] = drawn.mean(axis=1), drawn.std(axis=1, ddof=1)
    return pairs.with_columns(mean=mean / sizes, sd=sd / sizes)


def _gaussian_p(margin: Floats, sd: Floats) -> pl.Series:
    """Give the chance that an estimate falls short of a threshold that the mean clears by `margin`.

    Draws that all agree give 0 if they reach the threshold, and 1 if not.
    """
    scores = np.divide(margin, sd, out=np.copysign(np.inf, margin), where=sd != 0)
    return pl.Series(special.ndtr(-scores), nan_to_null=True)


def choose_voters(samples: Sequence[Sample], group: str | None) -> list[str]:
    """Name the samples that vote: all but the controls, of one group if it is given."""
    groups = sorted({sample.group for sample in samples if sample.group is not None})
    if group is not None and group not in groups:
        remedy = f"choose from {', '.join(groups)}" if groups else "give groups with --samples"
        raise OptionError(f"--group: no sample is in the group {group}; {remedy}")
    return [
        sample.name
        for sample in samples
        if sample.expected is None and group in (None, sample.group)
    ]


class Ballot:
    """Gathers the voters' labels, and counts them for one window of the places at a time."""

    def __init__(self, scratch: Path | None) -> None:
        self._votes = LongTable(scratch)
        self.conflicts = 0

    def add(self, voter_labels: pl.DataFrame) -> None:
        votes = voter_labels.select("place", "label").filter(pl.col("label") != UNDETERMINED)
        self._votes.append_by(pl.col("place") // _WINDOW_PLACES, votes)

    def agreed(self) -> Iterator[pl.DataFrame]:
        """Give the `place` and `label` of each CpG whose votes agree, and count the others."""
        # A bit for each label that a place got.
        seen = np.zeros(_WINDOW_PLACES, np.uint8)
        for window in sorted(self._votes.keys()):
            end = 0
            for votes in self._votes.pieces(window):
                places = votes["place"].to_numpy() - window * _WINDOW_PLACES
                for bit, label in enumerate(CLASSES, start=1):
                    seen[places[(votes["label"] == label).to_numpy()]] |= bit
                end = max(end, places.max() + 1)
            voted = np.flatnonzero(seen[:end] > 0)
            places = voted[seen[voted] <= len(CLASSES)]
            self.conflicts += len(voted) - len(places)
            labels = pl.Series(CLASSES, dtype=LABEL).gather(seen[places] - 1)
            seen[voted] = 0
            yield pl.DataFrame({"place": places + window * _WINDOW_PLACES, "label": labels})
