"""`boost` as a scikit-learn classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d

from bisulfy.arrays import Floats
from bisulfy.models.boost.features import describe
from bisulfy.models.boost.fitting import fit
from bisulfy.models.encoding import Flanks, crop, encode
from bisulfy.models.folds import assign_folds
from bisulfy.models.regions import regions_by_sequence
from bisulfy.options.base import DEFAULT_SEED

INNER_FOLDS = 4


class BoostClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gives calibrated probabilities of two classes from flanks, the same on either strand.

    After `fit`, `importances_` maps each family of features to the rise in held-out log loss
    when it is shuffled, largest first.
    """

    def __init__(self, random_state: int | None = DEFAULT_SEED) -> None:
        self.random_state = random_state

    def fit(self, X: Flanks, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from flanks. Sites of a group, by default those that overlap, share inner folds."""
        check_consistent_length(X, y, groups)
        codes = encode(X)
        self.classes_, classes = np.unique(column_or_1d(y), return_inverse=True)
        if len(self.classes_) != 2:
            raise ValueError(f"y must hold two classes, not {len(self.classes_)}")
        self.width_ = codes.shape[1]
        if self.width_ % 2 or not self.width_:
            raise ValueError(f"flanks must have a CG at their centre; these are {self.width_} wide")

        regions = regions_by_sequence(X) if groups is None else np.asarray(groups)
        if len(np.unique(regions)) < INNER_FOLDS:
            regions = np.arange(len(codes))
        folds = assign_folds(regions, classes, min(INNER_FOLDS, len(codes)), self.random_state)
        rng = np.random.default_rng(self.random_state)
        self.scorer_, importances = fit(describe(codes), classes == 1, folds, rng)
        self.importances_ = dict(sorted(importances.items(), key=lambda item: -item[1]))
        return self

    def decision_function(self, X: Flanks) -> Floats:
        """Give the log odds of the second class. Wider flanks than it learned from are cropped."""
        check_is_fitted(self)
        codes = crop(encode(X), self.width_)
        if len(codes) and codes.shape[1] != self.width_:
            raise ValueError(f"flanks must be {self.width_} bases wide, not {codes.shape[1]}")
        return self.scorer_.log_odds(codes)

    def predict_proba(self, X: Flanks) -> Floats:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: Flanks) -> NDArray[Any]:
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]
