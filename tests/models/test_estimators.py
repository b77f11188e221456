import pickle

import numpy as np
import polars as pl
import pytest
from flank_tables import overlapping_sites, unrelated_sites
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import bisulfy
from bisulfy.models.catalogue import MODELS, make_model, suited_models
from bisulfy.models.encoding import crop, encode
from bisulfy.options.models import MODEL_NAMES


def test_encoding_takes_any_sequence_of_strings():
    flanks = ["ACGT", "nRcé"]
    for given in (flanks, np.array(flanks), pl.Series(flanks), np.array(flanks)[:, None]):
        assert encode(given).tolist() == [[0, 1, 2, 3], [4, 4, 1, 4]]
    assert crop(encode(flanks), 2).tolist() == [[1, 2], [4, 1]]


@pytest.mark.parametrize("flanks", ["ACGT", [1, 2], ["ACGT", "CG"], [["AC", "GT"]], ["CG", None]])
def test_encoding_refuses_what_is_not_flanks(flanks):
    with pytest.raises(ValueError, match="flanks"):
        encode(flanks)


def test_every_model_can_be_asked_for():
    assert tuple(MODELS) == MODEL_NAMES
    assert set(suited_models(1000)) - set(suited_models(30)) >= {"words"}


@pytest.mark.parametrize("name", MODELS)
def test_a_classifier_keeps_scikit_learns_conventions(name):
    sites = unrelated_sites(40, signal=0.8)
    model = make_model(name, 1)
    if name == "selected-words":
        model.set_params(k=2)
    with pytest.raises(NotFittedError):
        model.predict(sites["flank"])
    with pytest.raises(ValueError, match="binary"):
        model.fit(sites["flank"], ["resistant"] * 40)

    decisions = model.fit(sites["flank"], sites["label"]).decision_function(sites["flank"])
    assert model.score(sites["flank"], sites["label"]) > 0.9
    for copy in (
        pickle.loads(pickle.dumps(model)),
        clone(model).fit(sites["flank"], sites["label"]),
    ):
        assert copy.decision_function(list(sites["flank"])).tolist() == decisions.tolist()


@parametrize_with_checks([bisulfy.CosineNeighbour(), bisulfy.MrmrSelector(2)])
def test_the_parts_that_take_any_numbers_pass_scikit_learns_checks(estimator, check, monkeypatch):
    # Without this, the check of array inputs skips.
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


def test_the_parts_go_into_a_users_pipeline():
    sites = unrelated_sites(80, width=60, signal=0.5)
    pipeline = make_pipeline(
        bisulfy.WordCounter(3),
        bisulfy.MrmrSelector(12),
        bisulfy.BackwardSelector(cv=3),
        LogisticRegression(),
    )
    folds = bisulfy.RegionKFold(3)
    search = GridSearchCV(pipeline, {"wordcounter__k": [1, 2]}, cv=folds, scoring="roc_auc")
    search.fit(sites["flank"], sites["label"])
    assert search.best_score_ > 0.9
    assert set("".join(search.best_estimator_[:-1].get_feature_names_out())) <= set("ACGT")


def test_the_splitter_takes_a_table_of_positions():
    sites = overlapping_sites(regions=60, sites=5, width=100, spacing=10)
    model, folds = bisulfy.WordsClassifier(), bisulfy.RegionKFold(5, sites=sites)
    assert cross_val_score(model, sites["flank"], sites["label"], cv=folds).mean() < 0.7
