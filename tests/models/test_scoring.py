import numpy as np
import pytest
from sklearn import metrics

from bisulfy.models.scoring import Predictions, score


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.random(500) < 0.3
    confidence = np.round(rng.random(500) + 0.3 * y, 1)
    row = score(y, Predictions(confidence > 0.6, confidence), rng.integers(40, size=500), 0)
    assert row["accuracy"] == pytest.approx(metrics.accuracy_score(y, confidence > 0.6))
    balanced = metrics.balanced_accuracy_score(y, confidence > 0.6)
    assert row["balanced_accuracy"] == pytest.approx(balanced)
    assert row["auroc"] == pytest.approx(metrics.roc_auc_score(y, confidence))
    assert row["majority"] == pytest.approx(1 - y.mean())
    assert row["auroc_low"] < row["auroc"] < row["auroc_high"]


def test_intervals_are_as_wide_as_the_regions_allow_not_the_sites():
    regions = np.repeat(np.arange(100), 20)
    y = regions % 2 == 0
    labels = np.where(regions < 70, y, ~y)
    row = score(y, Predictions(labels, labels * 1.0), regions, 0)
    binomial = 2 * 1.96 * np.sqrt(0.7 * 0.3 / 100)
    assert row["accuracy_high"] - row["accuracy_low"] == pytest.approx(binomial, rel=0.1)


def test_a_few_regions_give_no_interval():
    y = np.arange(30) % 2 == 0
    row = score(y, Predictions(y, y * 1.0), np.arange(30) // 10, 0)
    assert (row["accuracy"], row["accuracy_low"], row["auroc_high"]) == (1, None, None)
