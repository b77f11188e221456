"""What our two-class estimators share."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from bisulfy.core.arrays import Bools, Floats
from bisulfy.models.stored import Form


class TwoClassClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Predicts the second of two classes, in sorted order, where the decision is positive."""

    def decision_function(self, X: Any) -> Floats:
        raise NotImplementedError

    def predict(self, X: Any) -> NDArray[Any]:
        second = self.decision_function(X) > 0
        return np.asarray(self.classes_[second.astype(int)])

    def stored_form(self, slope: Floats) -> Form:
        """Give the arrays that label every flank as this fitted estimator does.

        Where its decisions are not log odds already, they are multiplied by `slope`.
        """
        raise NotImplementedError

    def _learn_classes(self, X: Any, y: ArrayLike) -> Bools:
        """Set `classes_`, and mark the rows of the second class."""
        check_consistent_length(X, y)
        self.classes_, second = two_classes(y)
        return second

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class TakesFlanks:
    """Tells scikit-learn that X is a 1-D sequence of strings."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.one_d_array = tags.input_tags.string = True
        tags.input_tags.two_d_array = False
        return tags


def two_classes(y: ArrayLike) -> tuple[NDArray[Any], Bools]:
    """Give the two classes in sorted order, and mark the rows of the second."""
    check_classification_targets(y)
    classes, members = np.unique(column_or_1d(y), return_inverse=True)
    if len(classes) != 2:
        raise ValueError(f"Only binary classification is supported. y has {len(classes)} class(es)")
    return classes, members.astype(bool)
