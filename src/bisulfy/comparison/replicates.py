"""Welch's t-test on methylation levels, with samples as the replicates.

Three samples say little about their own spread, so each row's variance is drawn towards that of
the group's other rows, as far as those agree with one another and are independent evidence.
Every array here has a row for each CpG or amplicon, and matrices a column for each sample.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bisulfy.core.arrays import Floats, Ints

CONFIDENCE = 0.95
# However alike the other rows are, they count for no more degrees of freedom than this.
_MOST_BORROWED = 8
# The dispersion assumed when weighing samples: past some 50 reads, depth adds little weight.
_WEIGHING_DISPERSION = 0.02


class GroupMean(NamedTuple):
    """A group's mean level and what is known of its variance, which is NaN under two samples."""

    samples: Ints
    level: Floats
    freedom: Floats
    own_variance: Floats
    # To be multiplied by the binomial variance of a level.
    borrowed_variance: Floats
    # No agreement between samples makes a mean more certain than its reads allow.
    least_variance: Floats

    def variance_at(self, level: Floats) -> Floats:
        borrowed = self.borrowed_variance * level * (1 - level)
        return np.maximum(self.own_variance + borrowed, self.least_variance)


class Difference(NamedTuple):
    """One group's mean level less another's, with its interval and two-sided p-value."""

    difference: Floats
    ci_low: Floats
    ci_high: Floats
    p: Floats


def sample_weights(depths: Floats) -> Floats:
    """Weigh shallow samples by their depth, and deep ones nearly alike."""
    return depths / (_WEIGHING_DISPERSION * depths + 1)


class Prior(NamedTuple):
    """The spread that a group's rows have beyond sampling, and its worth in degrees of freedom."""

    biological: float
    freedom: float


class _Scatter(NamedTuple):
    """How a group's samples lie around their mean. `own` is the degrees of freedom of that."""

    samples: Ints
    level: Floats
    weight: Floats
    binomial: Floats
    residuals: Floats
    spread: Floats
    sampling: Floats
    own: Floats


@np.errstate(divide="ignore", invalid="ignore")
def group_mean(levels: Floats, depths: Floats, prior: Prior | None = None) -> GroupMean:
    """Sum up a group's samples. Where a sample's depth is 0, its level is ignored.

    Without a `prior`, these rows are all that the group has, and give their own.
    """
    scatter = _scatter(levels, depths)
    samples, level, weight, binomial, _, spread, sampling, own = scatter
    biological, borrowed = prior or _prior(scatter)
    freedom = own + borrowed
    return GroupMean(
        samples,
        level,
        freedom,
        own_variance=own / freedom * spread * binomial / weight,
        borrowed_variance=borrowed / freedom * (sampling + biological) / weight,
        least_variance=sampling * binomial / weight,
    )


@np.errstate(divide="ignore", invalid="ignore")
def fit_prior(levels: Floats, depths: Floats) -> Prior:
    """Learn from a group's rows, or from an even sample of them, what to expect of any."""
    return _prior(_scatter(levels, depths))


def _scatter(levels: Floats, depths: Floats) -> _Scatter:
    covered = depths > 0
    levels = np.where(covered, levels, 0)
    samples = covered.sum(axis=1)
    own = np.where(samples > 1, samples - 1, np.nan)
    weights = sample_weights(depths)
    weight = weights.sum(axis=1)
    level = (weights * levels).sum(axis=1) / weight

    # One read of each kind keeps a level of 0 or 1 from looking certain.
    depth = depths.sum(axis=1)
    smoothed = (level * depth + 1) / (depth + 2)
    binomial = smoothed * (1 - smoothed)
    residuals = (levels - level[:, None]) * np.sqrt(weights / binomial[:, None])
    spread = (residuals**2).sum(axis=1) / own
    sampling = np.where(covered, weights**2 / depths, 0).sum(axis=1) / weight
    return _Scatter(samples, level, weight, binomial, residuals, spread, sampling, own)


@np.errstate(divide="ignore", invalid="ignore")
def welch_test(group: GroupMean, baseline: GroupMean) -> Difference:
    """Test `group` less `baseline`."""
    difference = group.level - baseline.level
    # Under no difference both groups lie at this level, even if one is at 0 or 1 by chance.
    share_of_baseline = baseline.samples / (group.samples + baseline.samples)
    pooled = group.level - share_of_baseline * difference
    variance = group.variance_at(pooled) + baseline.variance_at(pooled)
    # A small group that happens to vary little must not pass for a well-known one.
    shares = (group.variance_at(pooled) / variance, share_of_baseline)
    freedom = np.minimum(
        *(1 / (share**2 / group.freedom + (1 - share) ** 2 / baseline.freedom) for share in shares)
    )
    error = np.sqrt(variance)
    margin = error * special.stdtrit(freedom, (1 + CONFIDENCE) / 2)
    low, high = np.clip([difference - margin, difference + margin], -1, 1)
    return Difference(difference, low, high, 2 * special.stdtr(freedom, -abs(difference) / error))


def benjamini_hochberg(p: Floats) -> Floats:
    """Give the q-value of each p-value. A NaN stays one, and is not counted as a test.

    SciPy has this, but importing scipy.stats would add more than half to a small `compare`.
    """
    tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:tests][::-1]
    q = np.full_like(p, np.nan)
    q[order] = np.minimum.accumulate(p[order] * tests / np.arange(tests, 0, -1))
    return q


def _prior(scatter: _Scatter) -> Prior:
    *_, residuals, spread, sampling, own = scatter
    varied = spread > 0
    if not varied.any():
        return Prior(0, 0)
    biological = max(float(np.nanmean(spread - sampling)), 0)
    expected = sampling + biological
    ratio = (spread / expected)[varied]
    # What is left of the ratios' scatter once that of a chi-squared variable is taken out.
    unlike = max(np.mean(ratio**2 / (1 + 2 / own[varied])) / ratio.mean() ** 2 - 1, 0)
    evidence = own[varied].mean() * (_independent_rows(residuals[varied]) - 1)
    return Prior(biological, float(1 / (unlike / 2 + 1 / evidence + 1 / _MOST_BORROWED)))


def _independent_rows(residuals: Floats) -> float:
    """Count rows whose samples rise and fall together, like an amplicon's CpGs, as one."""
    rows, samples = residuals.shape
    if samples < 3:
        # Two samples cannot show how far the rows go together, so trust the others little.
        return min(rows, 1.5)
    directions = residuals / np.linalg.norm(residuals, axis=1, keepdims=True)
    squared_correlation = np.sum((directions.T @ directions / rows) ** 2)
    by_chance = 1 / (samples - 1)
    shared = (squared_correlation - by_chance) / (1 - by_chance)
    return float(1 / np.clip(shared, 1 / rows, 1))
