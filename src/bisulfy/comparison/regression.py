"""Weighted least squares on the samples' levels, at many CpGs or regions at once.

Matrices have a row for each sample and a column for each unit that is tested. A unit has its own
weights, and so its own regression. Its estimate is a weighted sum of levels, and its variance is
taken sample by sample from the residuals (the HC2 sandwich), so groups need not vary alike. With
even weights, that is Welch's variance for two groups and the paired t-test's for pairs.
"""

from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bools, Floats, Ints

# The dispersion assumed when weighing samples: past some 50 reads, depth adds little weight.
_WEIGHING_DISPERSION = 0.02
_TINY = 1e-9


class Model(NamedTuple):
    """The terms of a regression, with a value for each sample.

    Each block, such as a patient, has its own intercept, and its samples lie together. `upper`
    parts the samples into two sides that may differ in variance, such as a group and its baseline.
    """

    tested: Floats
    covariates: Floats
    blocks: Ints
    upper: Bools


class Fit(NamedTuple):
    """Each unit's coefficient of the tested term, and what the unit itself tells of its variance.

    `difference` is NaN where it cannot be estimated, and `variance` where no residual shows it.
    """

    difference: Floats
    weight: Floats
    variance: Floats
    # The upper side's share of that, as seen and as it would be if both sides varied alike.
    seen_share: Floats
    design_share: Floats
    # The reciprocal degrees of freedom of each side's part, and of their covariance.
    upper_noise: Floats
    lower_noise: Floats
    joint_noise: Floats
    # The variance that reads give, and that a dispersion of 1 adds, over level * (1 - level).
    sampling: Floats
    biological: Floats
    # The mean of level * (1 - level), as fitted and as it would be under no difference.
    binomial: Floats
    null_binomial: Floats
    calls: Floats


def sample_weights(depths: Floats) -> Floats:
    """Weigh shallow samples by their depth, and deep ones nearly alike."""
    return depths / (_WEIGHING_DISPERSION * depths + 1)


@np.errstate(invalid="ignore")
def mean_levels(levels: Floats, depths: Floats) -> Floats:
    """Give each unit's weighted mean level, or NaN if no sample has calls there."""
    weights = sample_weights(depths)
    return np.asarray(_dot(weights, levels) / weights.sum(axis=0))


@np.errstate(divide="ignore", invalid="ignore")
def regress(
    model: Model, levels: Floats, depths: Floats, shrinkage: Floats | float = 1
) -> tuple[Fit, Floats]:
    """Fit each unit. Also give residuals, scaled so that their squares add up to its variance.

    Where a sample's depth is 0, its level is ignored but must be finite. Levels that show only
    a part of their true spread, the `shrinkage`, have their residuals stretched again.
    """
    weights = sample_weights(depths)
    root = np.sqrt(weights)
    terms = _Projection(model.blocks, root)
    for covariate in model.covariates:
        terms.add(root * covariate[:, None])
    residuals = terms.residuals(root * levels)
    null_binomial = _binomial(levels - residuals / root, depths, terms.leverage)

    direction, weight = terms.add(root * model.tested[:, None])
    projected = _dot(direction, residuals)
    residuals -= direction * projected
    binomial = _binomial(levels - residuals / root, depths, terms.leverage)
    influence = direction**2 / weight

    free = np.where((depths > 0) & (terms.leverage < 1 - _TINY), 1 - terms.leverage, 0)
    upper, lower = (
        _multipliers(influence * side[:, None], free * side[:, None])
        for side in (model.upper, ~model.upper)
    )
    upper_mean, lower_mean = _dot(upper, free), _dot(lower, free)
    upper_noise, lower_noise, joint_noise = terms.covariances(upper, lower)
    residuals /= shrinkage
    scaled = residuals * np.sqrt(upper + lower)
    variance = _dot(scaled, scaled)

    influence *= weights
    sampling = influence / np.maximum(depths, _TINY)
    total = influence.sum(axis=0)
    fit = Fit(
        # Rounding keeps no difference from becoming one of 1e-17.
        difference=(projected / np.sqrt(weight)).round(14) + 0.0,
        weight=weight,
        variance=variance,
        seen_share=_dot(upper, residuals**2) / variance,
        design_share=upper_mean / (upper_mean + lower_mean),
        upper_noise=upper_noise / upper_mean**2,
        lower_noise=lower_noise / lower_mean**2,
        joint_noise=joint_noise / (upper_mean * lower_mean),
        sampling=sampling.sum(axis=0),
        biological=np.maximum(total - sampling.sum(axis=0), 0),
        binomial=_dot(influence, binomial) / total,
        null_binomial=_dot(influence, null_binomial) / total,
        calls=depths.sum(axis=0),
    )
    return fit, scaled


class _Projection:
    """An orthonormal basis of each unit's weighted terms, built by Gram-Schmidt.

    The blocks' intercepts are orthogonal as they are and never overlap, so one matrix holds them
    all, and a thousand pairs cost as little as one. A term that says nothing new at some unit, as
    when a batch has no reads there, is zero at that unit.
    """

    def __init__(self, blocks: Ints, root: Floats) -> None:
        self._blocks = blocks
        self._starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        lengths = np.sqrt(self._by_block(root**2))
        self._intercepts = root / np.maximum(lengths, _TINY)[blocks]
        self._directions: list[Floats] = []
        self.leverage = self._intercepts**2

    def residuals(self, values: Floats) -> Floats:
        values = values - self._intercepts * self._by_block(self._intercepts * values)[self._blocks]
        for direction in self._directions:
            values -= direction * _dot(direction, values)
        return values

    def add(self, term: Floats) -> tuple[Floats, Floats]:
        """Give what is new in a term: its direction, and its squared length or else NaN."""
        novel = self.residuals(term)
        squares = _dot(novel, novel)
        is_new = squares > _TINY * _dot(term, term)
        novel *= np.where(is_new, squares**-0.5, 0)
        self._directions.append(novel)
        self.leverage = self.leverage + novel**2
        return novel, np.where(is_new, squares, np.nan)

    def covariances(self, a: Floats, b: Floats) -> list[Floats]:
        """Give half the variances, and half the covariance, of two sums of squared residuals.

        `a` and `b` multiply the squares, and no sample has both. With H as the hat matrix, each
        result is a sum of a[i] * b[j] * (I - H)[i, j] ** 2 (Bell and McCaffrey), for which the
        basis is enough.
        """
        (on_a, on_b), diagonal = map(self._in_basis, (a, b)), 1 - 2 * self.leverage
        return [
            _dot(on_a, on_a) + _dot(a * a, diagonal),
            _dot(on_b, on_b) + _dot(b * b, diagonal),
            _dot(on_a, on_b),
        ]

    def _in_basis(self, diagonal: Floats) -> Floats:
        """Give the cells of a diagonal matrix in this basis, with mirrored pairs as one."""
        weighted = diagonal * self._intercepts
        cells = [self._by_block(weighted * self._intercepts)]
        for number, direction in enumerate(self._directions):
            own = diagonal * direction
            cells += [np.sqrt(2) * self._by_block(weighted * direction), _dot(own, direction)]
            cells += [np.sqrt(2) * _dot(own, other) for other in self._directions[:number]]
        return np.vstack(cells)

    def _by_block(self, values: Floats) -> Floats:
        if len(self._starts) == 1:
            return np.asarray(values.sum(axis=0, keepdims=True))
        return np.asarray(np.add.reduceat(values, self._starts))


def _multipliers(influence: Floats, free: Floats) -> Floats:
    """Give what to multiply one side's squared residuals by, to estimate its part of the variance.

    A sample that the fit must pass through has no residual, so the others stand in for it.
    """
    has_residual = free > 0
    lent = _dot(influence, ~has_residual) / free.sum(axis=0)
    return np.asarray((influence / np.maximum(free, _TINY) + lent) * has_residual)


def _binomial(fitted: Floats, depths: Floats, leverage: Floats) -> Floats:
    """Estimate level * (1 - level) without the bias that the fitted level's own error gives."""
    return np.asarray(np.fmax(fitted * (1 - fitted) / (1 - np.fmin(leverage / depths, 0.5)), 0))


def _dot(a: Floats, b: Floats | Bools) -> Floats:
    return np.asarray(np.einsum("ij,ij->j", a, b))
