"""Fits `boost`. Folds by region choose the penalty, calibrate, and credit the features."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

from bisulfy.core.arrays import Bools, Floats, Floats32, Ints
from bisulfy.models.boost.calibration import boosted, log_loss, platt_line, stacked
from bisulfy.models.boost.features import STRANDED
from bisulfy.models.boost.nearby import Family
from bisulfy.models.boost.regression import GatedRegression, hold_within, rbf_kernel

LANDMARKS = 512
# The width of the RBF kernel, and the spread expected of its effect on the log odds.
KERNEL_WIDTH = 1.5
KERNEL_PRIOR = 2.5
# The strengths of regularisation that are tried: factors on the families' priors and the kernel's.
PRIOR_SCALES = ((0.6, 0.6), (1.3, 0.8), (1.0, 1.8))
MAX_ITERATIONS = 40
SITES_TO_CREDIT = 500


@dataclass(frozen=True)
class Basis:
    """Turns features into a design, whose coefficients all have a standard normal prior.

    Its blocks of columns, which `edges` bound, are the families, the kernel and a constant.
    """

    limits: Floats32
    centre: Floats32
    priors: Floats32
    gated: Bools
    stranded: Bools
    edges: Ints
    scales: Floats32
    landmarks: Floats32
    # Nystroem's map from similarities to the landmarks to coordinates in the kernel's space.
    projection: Floats32
    mean_similarity: Floats32

    @classmethod
    def of(cls, families: list[Family], rng: np.random.Generator) -> Self:
        """Scale each family to its prior, and draw the landmarks."""
        values = [family.values for family in families]
        sizes = [own.shape[1] for own in values]
        limits = np.hstack([[own.min(axis=0), own.max(axis=0)] for own in values])
        centre = np.hstack([own.mean(axis=0, dtype=float) for own in values]).astype(np.float32)
        spreads = np.sqrt([own.var(axis=0).sum() + 1e-6 for own in values])
        gated = np.repeat([family.gated for family in families], sizes)
        priors = np.repeat([family.prior for family in families] / spreads, sizes)
        priors[gated] /= np.sqrt(np.square(values[-1]).mean())
        weights = np.repeat([family.kernel_weight for family in families] / spreads, sizes)
        scales = (weights[weights > 0] / KERNEL_WIDTH).astype(np.float32)

        drawn = rng.permutation(len(values[0]))[:LANDMARKS]
        landmarks = (np.hstack([own[drawn] for own in values]) - centre)[:, : len(scales)] * scales
        similarity = rbf_kernel(landmarks, landmarks)
        variances, axes = np.linalg.eigh(similarity.astype(float))
        projection = KERNEL_PRIOR * axes / np.sqrt(np.maximum(variances, 1e-3))
        return cls(
            limits,
            centre,
            priors.astype(np.float32),
            gated,
            np.array([*(family.name in STRANDED for family in families), False, False]),
            np.cumsum([0, *sizes, len(landmarks), 1]),
            scales,
            landmarks,
            projection.astype(np.float32),
            similarity.mean(axis=0),
        )

    def design(self, families: list[Family]) -> Floats32:
        """Give a row for each CpG."""
        design = np.ones((len(families[0].values), self.edges[-1]), np.float32)
        linear = design[:, : len(self.centre)]
        np.concatenate([family.values for family in families], axis=1, out=linear)
        hold_within(linear, self.limits)
        gate = linear[:, -1:].copy()
        linear -= self.centre
        similarity = rbf_kernel(linear[:, : len(self.scales)] * self.scales, self.landmarks)
        similarity -= self.mean_similarity
        design[:, len(self.centre) : -1] = similarity @ self.projection
        linear *= self.priors
        for family, (start, end) in zip(families, pairwise(self.edges), strict=False):
            if family.gated:
                linear[:, start:end] *= gate
        return design

    def by_column(self, blocks: NDArray[Any]) -> NDArray[Any]:
        """Repeat a value for each block over its columns."""
        return np.repeat(blocks, np.diff(self.edges), axis=0)

    def form(self, coefficients: Floats) -> GatedRegression:
        """Fold the basis into the coefficients of its columns."""
        linear, curved, constant = np.split(coefficients.astype(np.float32), [len(self.centre), -1])
        landmark_weights = self.projection @ curved
        weights = self.priors * linear
        return GatedRegression(
            self.limits,
            self.centre,
            weights * ~self.gated,
            self.scales,
            self.landmarks,
            landmark_weights,
            constant - self.mean_similarity @ landmark_weights,
            weights * self.gated,
        )


class Calibrated(NamedTuple):
    """The best of some candidates, with each block rescaled by how it did when held out."""

    # By column and fold.
    coefficients: Floats
    candidate: int
    slopes: Floats
    loss: float


@dataclass(frozen=True)
class Tuning:
    """Training sites, split into folds that judge candidate coefficients."""

    basis: Basis
    design: Floats32
    truth: Bools
    regions: Ints
    # A column for each fold. Every site is marked in one.
    held_out: Bools

    def fit(self) -> tuple[Calibrated, Floats]:
        """Give the model, and the spread of each column's prior that the folds favour."""
        spreads = np.array(
            [
                [*[linear] * (len(self.basis.edges) - 3), kernel, 3]
                for linear, kernel in PRIOR_SCALES
            ]
        ).T
        spreads[self.basis.stranded] = 0
        by_column = self.basis.by_column(spreads)
        best = self.calibrate(regress(self.design, self.truth, ~self.held_out, by_column))
        return best, by_column[:, best.candidate]

    def calibrate(self, candidates: Floats32) -> Calibrated:
        """Choose among coefficients by column, candidate and fold. Add naive Bayes if it helps."""
        stranded = self.basis.stranded
        candidates = candidates + self._naive_bayes()[:, None]
        parts = self._held_out_parts(candidates)
        lines = [platt_line(own[:, ~stranded].sum(axis=1), self.truth) for own in parts]
        best = int(np.argmin([line.loss for line in lines]))
        line = stacked(lines[best], parts[best], stranded, self.truth, self.regions)
        line = boosted(line, parts[best], self.truth, self.regions)
        coefficients = self.basis.by_column(line.slopes)[:, None] * candidates[:, best]
        coefficients[-1] += line.shift
        return Calibrated(coefficients, best, line.slopes, line.loss)

    def _naive_bayes(self) -> Floats32:
        """Give Kim's classifier as coefficients by column and fold."""
        coefficients = np.zeros((self.design.shape[1], self.held_out.shape[1]), np.float32)
        own = np.flatnonzero(self.basis.by_column(self.basis.stranded))
        priors = self.basis.priors[own]
        bases = (self.design[:, own] / priors + self.basis.centre[own]).round()
        for members, sign in ((self.truth, 1), (~self.truth, -1)):
            training = members[:, None] & ~self.held_out
            shares = (bases.T @ training + 1) / (training.sum(axis=0) + 4)
            coefficients[own] += sign * np.log(shares) / priors[:, None]
        return coefficients

    def _held_out_parts(self, candidates: Floats32) -> Floats:
        """Give the log odds by candidate, site and block, from fits that did not see the site."""
        parts = np.empty((candidates.shape[1], len(self.design), len(self.basis.edges) - 1))
        sites, folds = np.nonzero(self.held_out)
        for block, (start, end) in enumerate(pairwise(self.basis.edges)):
            by_fold = np.tensordot(self.design[:, start:end], candidates[start:end], 1)
            parts[..., block] = by_fold[sites, :, folds].T
        return parts


def regress(design: Floats32, truth: Bools, training: Bools, spreads: Floats) -> Floats32:
    """Fit ridge logistic regressions, and give coefficients by column, prior and fold.

    `spreads` is by column and prior. All are solved as one problem, since a pass over the design
    costs little more for twelve than for one.
    """
    shape = (*spreads.shape, training.shape[1])
    # The solver works in units of each coefficient's likely error, which halves its steps.
    information = 0.1 * np.einsum("ij,ij->j", design, design)[:, None]
    shrinkage = 1 / np.sqrt(1 + information * spreads**2)[..., None]
    units = spreads[..., None] * shrinkage
    signs = np.where(truth, -1, 1).astype(np.float32)[:, None, None]
    counted = training[:, None, :]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        steps = flat.reshape(shape)
        errors = signs * np.tensordot(design, (steps * units).astype(np.float32), 1)
        pull = shrinkage**2 * steps
        misfit = np.maximum(errors, 0) + np.log1p(np.exp(-abs(errors)))
        gradient = np.tensordot(counted * signs * expit(errors), design, (0, 0)).transpose(2, 0, 1)
        loss = (counted * misfit).sum(dtype=float) + (pull * steps).sum() / 2
        return loss, (gradient * units + pull).ravel()

    found = minimize(
        loss_and_gradient,
        np.zeros(np.prod(shape)),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-5, "maxcor": 6},
    )
    return np.asarray(found.x.reshape(shape) * units, np.float32)


def importances(
    families: list[Family], tuning: Tuning, coefficients: Floats, rng: np.random.Generator
) -> dict[str, float]:
    """Give the rise in held-out log loss as each family is shuffled, largest first."""
    rises = []
    for fitted, held_out in zip(coefficients.T, tuning.held_out.T, strict=True):
        form, sites = tuning.basis.form(fitted), rng.permutation(np.flatnonzero(held_out))
        sites = sites[:SITES_TO_CREDIT]
        centred = np.hstack([family.values[sites] for family in families]) - form.centre
        losses = []
        for start, end in pairwise(tuning.basis.edges[:-2]):
            shuffled = centred.copy()
            shuffled[:, start:end] = np.roll(centred[:, start:end], 1, axis=0)
            losses.append(log_loss(form.weigh(shuffled), tuning.truth[sites]))
        rises.append(np.array(losses) - log_loss(form.weigh(centred), tuning.truth[sites]))
    named = zip(families, np.hstack(rises).mean(axis=1).tolist(), strict=True)
    return {family.name: rise for family, rise in sorted(named, key=lambda pair: -pair[1])}
