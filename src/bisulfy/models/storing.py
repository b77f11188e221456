"""Takes the arrays of a stored form out of a fitted estimator."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from bisulfy.core.arrays import Bools, Floats
from bisulfy.models.boost.classifier import BoostClassifier
from bisulfy.models.kim import BayesClassifier, KnnClassifier, MlpClassifier, SvmClassifier
from bisulfy.models.selection import SelectedWordsClassifier
from bisulfy.models.stored import Form, Linear, NearestBases, NearestWords, Network
from bisulfy.models.words import WordsClassifier, word_value


def stored_form(fitted: Any, held_out: Floats, truth: Bools) -> Form:
    """Give the form that labels every flank as the estimator does.

    Where that has no probabilities, its `held_out` decisions set the scale of the log odds.
    """
    match fitted:
        case BoostClassifier():
            return fitted.scorer_
        case SvmClassifier(svm_=svm):
            slope = _slope(held_out, truth)
            bias = svm.intercept_ - svm.coef_ @ fitted.centre_
            return Linear(slope * svm.coef_[0], slope * bias)
        case BayesClassifier(bayes_=bayes):
            return Linear(np.diff(bayes.feature_log_prob_.T)[:, 0], np.diff(bayes.class_log_prior_))
        case MlpClassifier(network_=network):
            weights, biases = network.coefs_, network.intercepts_
            return Network(weights[0], biases[0], weights[1], biases[1])
        case KnnClassifier():
            return NearestBases(fitted.bases_, fitted.second_)
        case SelectedWordsClassifier():
            return stored_form(fitted.classifier_, held_out, truth)
        case WordsClassifier(counter_=counter, neighbour_=neighbour):
            words = counter.get_feature_names_out()
            length, values = np.array(len(words[0])), np.array([word_value(word) for word in words])
            resistant, susceptible = (
                counts.astype(np.min_scalar_type(int(counts.max())))
                for counts in neighbour.members_
            )
            return NearestWords(length, values, resistant, susceptible, _slope(held_out, truth))
    raise TypeError(f"{fitted} has no stored form")


def _slope(decisions: Floats, truth: Bools) -> Floats:
    """Fit Platt's line through the origin, and keep it rising, so that no label changes."""
    spread = np.sqrt(np.mean(decisions**2)) or 1.0
    line = LogisticRegression(fit_intercept=False).fit(decisions[:, None] / spread, truth)
    return np.asarray(np.maximum(line.coef_[0], 0.01) / spread)
