"""Out-of-fold predictions, and their scores with intervals from resampling regions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import has_fit_parameter

from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.models.encoding import Flanks
from bisulfy.models.splits import Split

# Like the built-in `map`. The pipeline passes one that uses threads and shows progress.
Mapper: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
# The columns of scores.tsv from `sites` on.
Scores: TypeAlias = dict[str, Any]

MEASURES = ("accuracy", "balanced_accuracy", "auroc")
RESAMPLES = 1_000
# Resampling fewer would give an interval that is far too narrow.
FEWEST_RESAMPLED_REGIONS = 5
_WEIGHTS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Predictions:
    """What was said of each site by a model that had not seen it. True is susceptible."""

    labels: Bools
    # Larger means more surely susceptible.
    confidence: Floats


def fit_by_region(estimator: Any, X: Flanks, y: ArrayLike, regions: Ints) -> Any:
    """Fit a copy of the estimator, telling it the regions if it has folds of its own."""
    extra = {"groups": regions} if has_fit_parameter(estimator, "groups") else {}
    return clone(estimator).fit(X, y, **extra)


def out_of_fold(
    estimator: Any,
    X: Flanks,
    y: ArrayLike,
    splits: Sequence[Split],
    regions: Ints,
    mapper: Mapper = map,
) -> Predictions:
    """Predict each fold from its training sites. `y` is true, or 1, for susceptible.

    `X` is whatever the estimator takes, and an array of rows must index it.
    """
    truth = np.asarray(y, bool)

    def decide(split: Split) -> Any:
        train, test = split
        model = fit_by_region(estimator, X[train], truth[train], regions[train])
        return model.decision_function(X[test])

    confidence = np.zeros(len(truth))
    for (_, test), decisions in zip(splits, mapper(decide, splits), strict=True):
        confidence[test] = decisions
    return Predictions(confidence > 0, confidence)


def score(y: ArrayLike, predictions: Predictions, regions: Ints, seed: int) -> Scores:
    """Give the scores, with 95% percentile intervals."""
    truth = np.asarray(y, bool)
    regions = np.unique(regions, return_inverse=True)[1]
    count = int(regions.max()) + 1
    measure = _measurer(truth, predictions, regions)

    rng = np.random.default_rng(seed)
    at_once = max(_WEIGHTS_AT_ONCE // len(truth), 1)
    resampled = np.hstack(
        [
            measure(rng.multinomial(count, np.full(count, 1 / count), min(at_once, left)).T)
            for left in range(RESAMPLES, 0, -at_once)
        ]
    )
    enough = count >= FEWEST_RESAMPLED_REGIONS
    row: dict[str, Any] = {"sites": len(truth), "regions": count}
    for name, (value,), values in zip(
        MEASURES, measure(np.ones((count, 1))), resampled, strict=True
    ):
        low, high = np.nanquantile(values, [0.025, 0.975]).tolist() if enough else (None, None)
        row |= {name: float(value), f"{name}_low": low, f"{name}_high": high}
    return row | {"majority": float(max(truth.mean(), 1 - truth.mean()))}


def platt_slope(decisions: Floats, truth: Bools) -> Floats:
    """Fit Platt's line through the origin, and keep it rising, so that no label changes."""
    spread = np.sqrt(np.mean(decisions**2)) or 1.0
    line = LogisticRegression(fit_intercept=False).fit(decisions[:, None] / spread, truth)
    return np.asarray(np.maximum(line.coef_[0], 0.01) / spread)


def _measurer(truth: Bools, predictions: Predictions, regions: Ints) -> Callable[[Any], Floats]:
    """Make a function from columns of weights, one for each region, to rows of `MEASURES`."""
    ranks = np.unique(predictions.confidence, return_inverse=True)[1]
    shape = (ranks.max() + 1, regions.max() + 1)
    right = predictions.labels == truth
    by_rank = [
        csr_array((np.ones(members.sum()), (ranks[members], regions[members])), shape)
        for members in (~truth, truth)
    ]
    hits = np.stack([np.bincount(regions, right & members) for members in (~truth, truth)])

    def measure(weights: Any) -> Floats:
        negatives, positives = (counts @ weights for counts in by_rank)
        sizes = np.stack([negatives.sum(axis=0), positives.sum(axis=0)])
        correct = hits @ weights
        ordered_pairs = (positives * (negatives.cumsum(axis=0) - negatives / 2)).sum(axis=0)
        # A resample that lacks a class has an accuracy, but neither of the other two.
        with np.errstate(invalid="ignore"):
            balanced, auroc = (correct / sizes).mean(axis=0), ordered_pairs / sizes.prod(axis=0)
        return np.stack([correct.sum(axis=0) / sizes.sum(axis=0), balanced, auroc])

    return measure
