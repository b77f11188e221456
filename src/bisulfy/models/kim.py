"""The four classifiers of Kim et al. 2008, as near to WEKA's as scikit-learn allows."""

import threading
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit
from sklearn.naive_bayes import MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.models.base import TakesFlanks, TwoClassClassifier, break_ties, row_batches
from bisulfy.models.catalogue import KIM_WIDTH
from bisulfy.models.encoding import Flanks, crop, encode, one_hot
from bisulfy.options.base import DEFAULT_SEED

Indicators: TypeAlias = NDArray[np.float32]

# liblinear has one random generator for the whole process.
_LIBLINEAR = threading.Lock()


def balanced_subset(y: ArrayLike, random_state: Any = DEFAULT_SEED) -> Ints:
    """Give the rows that remain when the larger class is cut at random to the smaller."""
    rng = check_random_state(random_state)
    classes = [np.flatnonzero(np.asarray(y) == label) for label in np.unique(y)]
    size = min(map(len, classes))
    return np.sort(np.concatenate([rng.permutation(rows)[:size] for rows in classes]))


class KimClassifier(TakesFlanks, TwoClassClassifier):
    """Learns from the central `width` bases of each flank, each a nominal attribute.

    With `balance`, the larger class of the training set is first cut down to the smaller.
    """

    def __init__(
        self, width: int = KIM_WIDTH, *, balance: bool = True, random_state: Any = DEFAULT_SEED
    ) -> None:
        self.width = width
        self.balance = balance
        self.random_state = random_state

    def fit(self, X: Flanks, y: ArrayLike) -> Self:
        second = self._learn_classes(X, y)
        bases = one_hot(crop(encode(X), self.width))
        rows = balanced_subset(second, self.random_state) if self.balance else slice(None)
        self._learn(bases[rows], second[rows])
        return self

    def decision_function(self, X: Flanks) -> Floats:
        check_is_fitted(self)
        return self._decide(one_hot(crop(encode(X), self.width))).astype(float)

    def _learn(self, bases: Indicators, second: Bools) -> None:
        raise NotImplementedError

    def _decide(self, bases: Indicators) -> NDArray[Any]:
        raise NotImplementedError


class _GivesLogOdds(KimClassifier):
    def predict_proba(self, X: Flanks) -> Floats:
        log_odds = self.decision_function(X)
        return expit(np.column_stack([-log_odds, log_odds]))


class SvmClassifier(KimClassifier):
    """WEKA's SMO: a linear support vector machine with hinge loss and C = 1."""

    def _learn(self, bases: Indicators, second: Bools) -> None:
        # Centring leaves the solution as it is, and liblinear finds it in far fewer passes.
        self.centre_ = bases.mean(axis=0)
        self.svm_ = LinearSVC(loss="hinge", tol=0.05, max_iter=100_000, random_state=0)
        with _LIBLINEAR:
            self.svm_.fit(bases - self.centre_, second)

    def _decide(self, bases: Indicators) -> NDArray[Any]:
        return np.asarray(self.svm_.decision_function(bases - self.centre_))


class KnnClassifier(_GivesLogOdds):
    """WEKA's IBk: the flank with the fewest mismatches decides, and all that tie with it vote."""

    def _learn(self, bases: Indicators, second: Bools) -> None:
        self.bases_, self.second_ = bases, second

    def _decide(self, bases: Indicators) -> NDArray[Any]:
        log_odds = np.empty(len(bases))
        prior = 1 / len(self.bases_)
        for rows in row_batches(len(bases), len(self.bases_)):
            matches = bases[rows] @ self.bases_.T
            nearest = matches == matches.max(axis=1, keepdims=True)
            votes = (nearest & self.second_).sum(axis=1)
            log_odds[rows] = np.log((votes + prior) / (nearest.sum(axis=1) - votes + prior))
        # WEKA gives an even vote to the class that is declared first, which is susceptible.
        return break_ties(log_odds, to_second=True)


class MlpClassifier(_GivesLogOdds):
    """WEKA's MultilayerPerceptron: one hidden layer of sigmoids, trained by backpropagation."""

    def _learn(self, bases: Indicators, second: Bools) -> None:
        self.network_ = MLPClassifier(
            hidden_layer_sizes=(bases.shape[1] + 2) // 2,
            activation="logistic",
            alpha=0,
            # Like WEKA's 500 passes of one flank at a time, this runs until the loss is flat.
            learning_rate_init=0.02,
            tol=1e-3,
            n_iter_no_change=4,
            max_iter=10_000,
            random_state=self.random_state,
        ).fit(2 * bases - 1, second)

    def _decide(self, bases: Indicators) -> NDArray[Any]:
        (to_hidden, to_output), (hidden_bias, output_bias) = (
            self.network_.coefs_,
            self.network_.intercepts_,
        )
        hidden: Floats = expit((2 * bases - 1) @ to_hidden + hidden_bias)
        return np.asarray(hidden @ to_output + output_bias)[:, 0]


class BayesClassifier(_GivesLogOdds):
    """WEKA's NaiveBayes: each position's bases counted by class, starting from one."""

    def _learn(self, bases: Indicators, second: Bools) -> None:
        self.bayes_ = MultinomialNB(alpha=1).fit(bases, second)

    def _decide(self, bases: Indicators) -> NDArray[Any]:
        return np.asarray(np.diff(self.bayes_.predict_joint_log_proba(bases))[:, 0])
