"""Turns regressions into t-tests, with variances moderated by empirical Bayes.

Three samples say little about their own spread, so each unit's variance is drawn towards what the
other units suggest for its level and depth, as in limma. Two things limit that. Units may differ
in their spread, and then each must speak for itself. And units may rise and fall together, as an
amplicon's CpGs do, and then a thousand of them know no more about the samples than one.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bisulfy.comparison.regression import Fit
from bisulfy.core.arrays import Floats

CONFIDENCE = 0.95
# This share of units, such as those with a common variant, may vary unlike all others.
_OUTLIERS, _OUTLIER_FREEDOM = 0.02, 1.0
# What a `_Curve` is taken to be where few units speak for it, and how loosely.
_USUAL_CURVE = np.array([-4.0, 0.5, -2.0, -1.5])
_CURVE_SD = np.array([5.0, 0.5, 1.5, 1.5])
_MOST_STEPS, _STEP_SIZES = 30, np.array([1, 0.3, 0.1])
# Reads of each kind that are added to a level under no difference, and to one as fitted. The first
# makes the test cautious where only a few calls differ from all the rest.
_NULL_READS, _FITTED_READS = 5, 0.1
_UNITS_TO_STAND_IN = 1000
_LOPSIDED_NOISE = 0.4


class Test(NamedTuple):
    """A difference's interval and two-sided p-value."""

    ci_low: Floats
    ci_high: Floats
    p: Floats


class _Curve(NamedTuple):
    """The variance to expect at any level and depth, and how far units differ from that."""

    log_dispersion: Floats
    # 0 if samples vary as in a beta distribution, and 1 if they vary alike in log odds.
    level_exponent: Floats
    # Reads count for less than they seem if they are copies, or if each spans several CpGs.
    log_excess_sampling: Floats
    log_heterogeneity: Floats

    def at(self, fit: Fit, *, null: bool = False) -> tuple[Floats, Floats]:
        """Give the prior variance and its degrees of freedom, as fitted or under no difference."""
        pooled = _smoothed(fit, fit.null_binomial, _NULL_READS)
        binomial = pooled if null else _smoothed(fit, fit.binomial, _FITTED_READS)
        dispersion = np.exp(self.log_dispersion + self.level_exponent * np.log(4 * pooled))
        excess = np.exp(self.log_excess_sampling) * fit.sampling + dispersion * fit.biological
        # What the reads themselves add is known, and so is the same at all units.
        unknown = excess / (fit.sampling + excess)
        freedom = 1 / (np.exp(self.log_heterogeneity) * unknown**2 + 1e-4)
        return binomial * (fit.sampling + excess), freedom


class Prior:
    """What a set of units, or an even sample of them, tells about any one of them."""

    def __init__(self, fit: Fit, residuals: Floats) -> None:
        # A unit whose every call is alike says nothing of how samples vary.
        varied = (fit.variance > _least_variance(fit) * 1e-9) | (abs(fit.difference) > 1e-9)
        varied &= np.isfinite(fit.variance)
        fit, residuals = Fit(*(column[varied] for column in fit)), residuals[:, varied]
        self._units = len(fit.variance)
        self._curve, self._imbalance, self._shared = _Curve(*_USUAL_CURVE), 1.0, 1.0
        if self._units:
            self._learn(fit, residuals)

    def _learn(self, fit: Fit, residuals: Floats) -> None:
        self._curve = _fit_curve(fit, self._own_freedom(fit), _first_guess(fit))
        # Scaled so, a unit that varies wildly counts as no more than four usual ones.
        scale = 3 * self._curve.at(fit)[0] + fit.variance
        upper = np.nan_to_num(fit.seen_share) * fit.variance / scale
        lower = fit.variance / scale - upper
        sides = np.sum(upper / fit.design_share), np.sum(lower / (1 - fit.design_share))
        self._imbalance = float((sides[0] + 1e-6) / (sides[1] + 1e-6))
        own = self._own_freedom(fit)
        self._curve = _fit_curve(fit, own, np.array(self._curve))
        self._shared = _shared_variance(residuals / np.sqrt(scale), float(np.mean(1 / own)))

    @np.errstate(divide="ignore", invalid="ignore")
    def test(self, fit: Fit) -> Test:
        """Test each unit's difference."""
        own, cautious = self._own_freedom(fit), self._cautious_freedom(fit)
        if self._units >= _UNITS_TO_STAND_IN:
            # Where only one sample of a group has calls, so many other units can speak for it.
            lone = np.isnan(fit.variance)
            fit = fit._replace(variance=np.where(lone, 0, fit.variance))
            own, cautious = np.where(lone, 1e-6, own), np.where(lone, 1, cautious)
        expected, freedom = self._curve.at(fit)
        usual, outlying = _log_likelihoods(fit, own, expected, freedom)
        outlier = special.expit(outlying - usual)
        trust = (1 - outlier) * own / (own + freedom) + outlier * own / (own + _OUTLIER_FREEDOM)
        # `trust` is the weight of a unit's own variance. The others cannot lend it more degrees of
        # freedom than they have.
        borrowed = 1 / (trust / (1 - trust) / own + 1 / (cautious * max(self._units - 1, 0)))
        # Under no difference both groups have one level, even if one is at 0 or 1 by chance.
        expected = self._curve.at(fit, null=True)[0]
        # A curve fits the units that gave it a little too well, so it gets its standard error more.
        together = _overstated(self._shared, cautious)
        expected *= 1 + (1 - together) * np.sqrt(2 / (cautious * max(self._units, 1)))
        variance = (own * fit.variance + borrowed * expected) / (own + borrowed)
        error = np.sqrt(np.maximum(variance, _least_variance(fit)))

        freedom = 1 / (together / cautious + (1 - together) / (own + borrowed))
        margin = error * _critical_values(freedom)
        p = 2 * special.stdtr(freedom, -abs(fit.difference) / error)
        return Test(fit.difference - margin, fit.difference + margin, p)

    def _upper_share(self, fit: Fit) -> Floats:
        upper = self._imbalance * fit.design_share
        return upper / (upper + 1 - fit.design_share)

    def _own_freedom(self, fit: Fit) -> Floats:
        """Give Satterthwaite's degrees of freedom, but no more than equal sides would have."""
        noises = (
            share**2 * fit.upper_noise
            + (1 - share) ** 2 * fit.lower_noise
            + 2 * share * (1 - share) * fit.joint_noise
            for share in (self._upper_share(fit), fit.design_share)
        )
        return np.asarray(1 / np.maximum(*noises))

    def _cautious_freedom(self, fit: Fit) -> Floats:
        """Allow that a side of few samples, which varies little by chance, may truly vary much."""
        noises = (
            _overstated(share, 1 / fit.upper_noise) * fit.upper_noise
            + _overstated(1 - share, 1 / fit.lower_noise) * fit.lower_noise
            + 2 * share * (1 - share) * fit.joint_noise
            for share in (self._upper_share(fit), fit.design_share)
        )
        noisiest = np.maximum(fit.upper_noise, fit.lower_noise)
        # Levels are bounded and skewed. That cancels between like sides, but not if one dominates.
        lopsided = 1 + _LOPSIDED_NOISE * (2 * self._upper_share(fit) - 1) ** 2
        return np.asarray(1 / (lopsided * np.minimum(np.maximum(*noises), noisiest)))


def _overstated(share: Floats | float, freedom: Floats) -> Floats:
    """Square a share of a variance, as Satterthwaite does, but less so the less it is known.

    The plain square gives too many small p-values where a share rests on two or three samples.
    """
    return np.asarray(share ** (2 * freedom / (1 + freedom)))


def _least_variance(fit: Fit) -> Floats:
    """No agreement between samples makes a difference more certain than its reads allow."""
    return _smoothed(fit, fit.binomial, 1) * fit.sampling


def _smoothed(fit: Fit, binomial: Floats, reads: float) -> Floats:
    """Add so many reads of each kind, which keeps a level near 0 or 1 from looking certain."""
    kept = (fit.calls / (fit.calls + 2 * reads)) ** 2
    return kept * binomial + (1 - kept) / 4


def _shared_variance(residuals: Floats, by_chance: float) -> float:
    """Estimate the share of variance that all units have in common: their mean correlation.

    If samples shift all units the same way, the mean of the residuals shows it. If some units rise
    as others fall, the residuals of all units lie in fewer directions than `by_chance`.
    """
    total = np.sum(residuals**2)
    if not total > 0:
        return 1.0
    samples, units = residuals.shape
    parallel = np.sum(residuals.sum(axis=1) ** 2) / units / total
    products = residuals @ residuals.T if samples < units else residuals.T @ residuals
    excess = (np.sum(products**2) / total**2 - by_chance) / max(1 - by_chance, 0.25)
    return float(np.clip(max(parallel, np.sqrt(max(excess, 0))), 0, 1))


def _log_likelihoods(fit: Fit, own: Floats, expected: Floats, freedom: Floats) -> list[Floats]:
    """Give the log chance, less a constant, of the variance seen: as usual, and as an outlier."""
    return [
        np.log(chance)
        + special.gammaln((own + prior) / 2)
        - special.gammaln(prior / 2)
        - own / 2 * np.log(prior * expected)
        - (own + prior) / 2 * np.log1p(own * fit.variance / (prior * expected))
        for chance, prior in ((1 - _OUTLIERS, freedom), (_OUTLIERS, _OUTLIER_FREEDOM))
    ]


def _first_guess(fit: Fit) -> Floats:
    excess = np.sum(fit.variance / _smoothed(fit, fit.binomial, 1) - fit.sampling) / (
        np.sum(fit.biological) + 1e-9
    )
    return np.array([np.log(np.clip(excess, 1e-3, 1)), *_USUAL_CURVE[1:]])


def _fit_curve(fit: Fit, own: Floats, start: Floats) -> _Curve:
    """Find the likeliest curve by Fisher scoring. SciPy's optimisers take longer just to import."""

    def log_likelihoods(curves: Floats) -> Floats:
        prior = _Curve(*curves.T[:, :, None]).at(fit)
        return np.asarray(np.logaddexp(*_log_likelihoods(fit, own, *prior)))

    def log_prior(curves: Floats) -> Floats:
        return np.asarray(-np.sum(((curves - _USUAL_CURVE) / _CURVE_SD) ** 2, axis=-1) / 2)

    curve, nudge = start, 1e-4
    for _ in range(_MOST_STEPS):
        here, *nudged = log_likelihoods(curve + nudge * np.eye(len(curve) + 1, len(curve), -1))
        scores = (np.array(nudged) - here) / nudge
        gradient = scores.sum(axis=1) - (curve - _USUAL_CURVE) / _CURVE_SD**2
        step = np.linalg.solve(scores @ scores.T + np.diag(_CURVE_SD**-2), gradient)
        tried = curve + _STEP_SIZES[:, None] * step / max(1, abs(step).max() / 2)
        gains = log_likelihoods(tried).sum(axis=1) + log_prior(tried)
        gains -= here.sum() + log_prior(curve)
        if not gains.max() > 0.01:
            break
        curve = tried[gains.argmax()]
    return _Curve(*curve)


def _critical_values(freedom: Floats) -> Floats:
    """Give the t-values that bound an interval. Interpolating is exact to six digits, and quick."""
    return np.asarray(np.exp(np.interp(1 / freedom, _RECIPROCALS, _LOG_CRITICAL)))


_RECIPROCALS = np.linspace(1e-9, 1.5, 1501)
_LOG_CRITICAL = np.log(special.stdtrit(1 / _RECIPROCALS, (1 + CONFIDENCE) / 2))
