"""`boost` as a scikit-learn classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bisulfy.core.arrays import Floats
from bisulfy.models.base import TakesFlanks, TwoClassClassifier
from bisulfy.models.boost.features import describe
from bisulfy.models.boost.fitting import fit
from bisulfy.models.encoding import Flanks, crop, encode
from bisulfy.models.folds import inner_splits
from bisulfy.models.regions import regions_by_sequence
from bisulfy.models.stored import Form, row_batches
from bisulfy.options.base import DEFAULT_SEED

INNER_FOLDS = 4


class BoostClassifier(TakesFlanks, TwoClassClassifier):
    """Gives calibrated probabilities of two classes from flanks, the same on either strand.

    After `fit`, `importances_` maps each family of features to the rise in held-out log loss
    when it is shuffled, largest first.
    """

    def __init__(self, random_state: int | None = DEFAULT_SEED) -> None:
        self.random_state = random_state

    def fit(self, X: Flanks, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Learn from flanks. Sites of a group, by default those that overlap, share inner folds."""
        check_consistent_length(X, groups)
        codes, second = encode(X), self._learn_classes(X, y)
        self.width_ = codes.shape[1]
        if self.width_ % 2 or not self.width_:
            raise ValueError(f"flanks must have a CG at their centre; these are {self.width_} wide")

        groups = regions_by_sequence(X) if groups is None else groups
        regions = np.unique(groups, return_inverse=True)[1]
        splits = inner_splits(second, regions, INNER_FOLDS, self.random_state)
        held_out = np.column_stack([np.isin(range(len(codes)), test) for _, test in splits])
        rng = np.random.default_rng(self.random_state)
        self.form_, importances = fit(describe(codes), second, regions, held_out, rng)
        self.importances_ = dict(sorted(importances.items(), key=lambda item: -item[1]))
        return self

    def decision_function(self, X: Flanks) -> Floats:
        """Give the log odds of the second class. Wider flanks than it learned from are cropped."""
        check_is_fitted(self)
        codes = crop(encode(X), self.width_)
        if codes.shape[1] != self.width_:
            raise ValueError(f"flanks must be {self.width_} bases wide, not {codes.shape[1]}")
        odds = np.empty(len(codes))
        for rows in row_batches(len(codes), self.width_ + len(self.form_.weights)):
            odds[rows] = self.form_.log_odds(codes[rows])
        return odds

    def predict_proba(self, X: Flanks) -> Floats:
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def stored_form(self, slope: Floats) -> Form:
        return self.form_
