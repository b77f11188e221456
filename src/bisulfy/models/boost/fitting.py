"""Fits `boost`. Folds by region choose the penalty, calibrate, and credit the features."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bisulfy.core.arrays import Bools, Floats, Floats32, Ints
from bisulfy.models.boost.calibration import boosted, log_loss, platt_line
from bisulfy.models.boost.features import Family
from bisulfy.models.boost.regression import KernelRegression, rbf_kernel

LANDMARKS = 512
# The width of the RBF kernel, and the spread expected of its effect on the log odds.
KERNEL_WIDTH = 1.4
KERNEL_PRIOR = 2.5
# The strengths of regularisation that are tried. Each multiplies all the priors.
PRIOR_SCALES = (0.6, 1.0, 1.7)
MAX_ITERATIONS = 60
SITES_TO_CREDIT = 500


@dataclass(frozen=True)
class Basis:
    """Turns features into columns whose coefficients all have a standard normal prior."""

    limits: Floats32
    centre: Floats32
    priors: Floats32
    scales: Floats32
    landmarks: Floats32
    # Nystroem's map from similarities to the landmarks to coordinates in the kernel's space.
    projection: Floats32
    mean_similarity: Floats32

    def form(self, coefficients: Floats) -> KernelRegression:
        """Fold the basis into the coefficients of its columns."""
        linear, curved, constant = np.split(coefficients.astype(np.float32), [len(self.centre), -1])
        landmark_weights = self.projection @ curved
        intercept = constant - self.mean_similarity @ landmark_weights
        weights = self.priors * linear
        return KernelRegression(
            self.limits,
            self.centre,
            weights,
            self.scales,
            self.landmarks,
            landmark_weights,
            intercept,
        )


def fit(
    families: list[Family], truth: Bools, regions: Ints, held_out: Bools, rng: np.random.Generator
) -> tuple[KernelRegression, dict[str, float]]:
    """Give the calibrated model, and the rise in held-out log loss as each family is shuffled.

    `held_out` has a column for each fold, and marks every site in one of them.
    """
    basis, design = _expand(families, rng)
    coefficients = _regress(design, truth, ~held_out)

    # The blocks of columns are the families, the kernel and the constant.
    edges = [*_edges(families), design.shape[1] - 1, design.shape[1]]
    parts = _held_out_parts(design, coefficients, held_out, edges)
    lines = [platt_line(own.sum(axis=1), truth) for own in parts]
    best = int(np.argmin([line.loss for line in lines]))
    line = boosted(lines[best], parts[best], truth, regions)
    calibrated = np.repeat(line.slopes, np.diff(edges))[:, None] * coefficients[:, best]
    calibrated[-1] += line.shift

    rises = [
        _loss_rises(basis.form(fitted), families, truth, rng.permutation(np.flatnonzero(sites)))
        for fitted, sites in zip(calibrated.T, held_out.T, strict=True)
    ]
    names = (family.name for family in families)
    importances = dict(zip(names, np.vstack(rises).mean(axis=0).tolist(), strict=True))
    # The mean of the folds' coefficients is as good as a fit to all the sites, and is at hand.
    return basis.form(calibrated.mean(axis=1)), importances


def _expand(families: list[Family], rng: np.random.Generator) -> tuple[Basis, Floats32]:
    """Give the basis, and the training sites' columns in it. The last column is constant."""
    features = np.hstack([family.values for family in families])
    centre = features.mean(axis=0, dtype=float).astype(np.float32)
    limits = np.stack([features.min(axis=0), features.max(axis=0)])
    features -= centre
    sizes = np.diff(_edges(families))
    spreads = np.sqrt([family.values.var(axis=0).sum() + 1e-6 for family in families])
    priors = np.repeat([family.prior for family in families] / spreads, sizes).astype(np.float32)
    kernel_weights = np.repeat([family.kernel_weight for family in families] / spreads, sizes)
    scales = (kernel_weights[kernel_weights > 0] / KERNEL_WIDTH).astype(np.float32)

    points: Floats32 = features[:, : len(scales)] * scales
    landmarks = points[rng.permutation(len(points))[:LANDMARKS]]
    variances, axes = np.linalg.eigh(rbf_kernel(landmarks, landmarks).astype(float))
    projection = (KERNEL_PRIOR * axes / np.sqrt(np.maximum(variances, 1e-3))).astype(np.float32)
    similarity = rbf_kernel(points, landmarks)
    basis = Basis(limits, centre, priors, scales, landmarks, projection, similarity.mean(axis=0))

    features *= priors
    constant = np.ones((len(features), 1), np.float32)
    return basis, np.hstack([features, (similarity - basis.mean_similarity) @ projection, constant])


def _regress(design: Floats32, truth: Bools, training: Bools) -> Floats32:
    """Fit ridge logistic regressions, and give coefficients by column, prior scale and fold.

    They are solved as one problem, since a pass over the design costs little more for twelve
    than for one.
    """
    shape = (design.shape[1], len(PRIOR_SCALES), training.shape[1])
    penalties = 1 / np.square(PRIOR_SCALES)[:, None]
    signs = np.where(truth, -1, 1).astype(np.float32)[:, None, None]
    counted = training[:, None, :]

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        coefficients = flat.reshape(shape)
        errors = signs * np.tensordot(design, coefficients.astype(np.float32), 1)
        pull = penalties * coefficients
        misfit = (counted * np.logaddexp(0, errors)).sum(dtype=float)
        gradient = np.tensordot(design.T, counted * signs * expit(errors), 1) + pull
        return misfit + (pull * coefficients).sum() / 2, gradient.ravel()

    start = np.zeros(np.prod(shape))
    found = minimize(
        loss_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": MAX_ITERATIONS, "ftol": 1e-5},
    )
    return found.x.reshape(shape).astype(np.float32)


def _held_out_parts(
    design: Floats32, coefficients: Floats32, held_out: Bools, edges: list[int]
) -> Floats:
    """Give the log odds by prior scale, site and block, from the fits that did not see the site."""
    by_fold = (np.tensordot(design[:, a:b], coefficients[a:b], 1) for a, b in pairwise(edges))
    return np.dstack([np.einsum("sfk,sk->fs", part, held_out, dtype=float) for part in by_fold])


def _loss_rises(
    form: KernelRegression, families: list[Family], truth: Bools, sites: Ints
) -> Floats:
    """Give the rise in the log loss of sites, in random order, as each family is shuffled."""
    sites = sites[:SITES_TO_CREDIT]
    centred = np.hstack([family.values[sites] for family in families]) - form.centre
    losses = []
    for start, end in pairwise(_edges(families)):
        shuffled = centred.copy()
        shuffled[:, start:end] = np.roll(centred[:, start:end], 1, axis=0)
        losses.append(log_loss(form.weigh(shuffled), truth[sites]))
    return (np.array(losses) - log_loss(form.weigh(centred), truth[sites])).T


def _edges(families: list[Family]) -> Ints:
    return np.cumsum([0, *(family.values.shape[1] for family in families)])
