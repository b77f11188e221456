import functools

import numpy as np
import pytest
from flank_tables import real_sites, unrelated_sites
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.metrics import mutual_info_score
from sklearn.model_selection import ShuffleSplit, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

import bisulfy
from bisulfy.models.elimination import NeighbourSearch, eliminate, leading_accuracies
from bisulfy.models.mrmr import rank_words


def counts_of(sites, k):
    return bisulfy.WordCounter(k).transform(sites["flank"]), sites["label"].values == "susceptible"


def plain_accuracy(counts, y, splits):
    right = 0
    for train, test in splits:
        margins = (
            bisulfy.CosineNeighbour().fit(counts[train], y[train]).decision_function(counts[test])
        )
        right += np.where(np.abs(margins) < 1e-100, 0.5, (margins > 0) == y[test]).sum()
    return right / len(y)


def test_mrmr_is_equation_4():
    counts, y = counts_of(unrelated_sites(150, width=100, signal=0.15), k=2)
    mean, deviation = counts.mean(axis=0), counts.std(axis=0)
    states = 1 * (counts > mean + deviation) - (counts < mean - deviation)
    relevance = [mutual_info_score(y, column) for column in states.T]
    shared = functools.cache(lambda i, j: mutual_info_score(states[:, i], states[:, j]))

    chosen, merits = [], []
    while len(chosen) < 16:
        merit = {
            j: relevance[j] - sum(shared(i, j) for i in chosen) / max(len(chosen), 1)
            for j in range(16)
            if j not in chosen
        }
        chosen.append(max(merit, key=merit.get))
        merits.append(merit[chosen[-1]] / np.log(2))

    rankings = rank_words(counts, y, 500)
    assert rankings["mrmr"].words.tolist() == chosen
    assert rankings["mrmr"].scores == pytest.approx(merits)
    assert rankings["maxrel"].words.tolist() == np.argsort(relevance)[::-1].tolist()


@pytest.mark.parametrize("seed", range(12))
def test_the_bounds_never_change_an_accuracy(seed):
    """Sparse and lopsided counts give ties, empty rows, and words that outweigh all others."""
    rng = np.random.default_rng(seed)
    sites, words = 90, 2 + seed
    counts = rng.poisson(rng.choice([0.2, 1, 8]), (sites, words))
    counts += rng.integers(200, size=counts.shape) * (rng.random(counts.shape) < 0.03)
    y = rng.random(sites) < rng.uniform(0.3, 0.7)
    splits = [(train[5:], test) for train, test in StratifiedKFold(3).split(counts, y)]

    search = NeighbourSearch(counts, y, splits)
    for _ in range(min(words - 1, 2)):
        without = [np.delete(counts, word, axis=1) for word in range(counts.shape[1])]
        assert search.accuracy() == plain_accuracy(counts, y, splits)
        assert search.accuracies_without().tolist() == [
            plain_accuracy(c, y, splits) for c in without
        ]
        search.drop(1)
        counts = without[1]


def test_the_bounds_hold_on_real_flanks(public_data):
    counts, y = counts_of(real_sites(public_data)[:400], k=5)
    counts = counts[:, rank_words(counts, y, 60)["mrmr"].words]
    splits = list(StratifiedKFold(3).split(counts, y))
    plain = [plain_accuracy(np.delete(counts, word, axis=1), y, splits) for word in range(60)]
    assert NeighbourSearch(counts, y, splits).accuracies_without().tolist() == plain


def test_each_step_drops_what_scikit_learn_drops_ties_aside():
    counts, y = counts_of(unrelated_sites(400, width=1000, signal=0.02), k=2)
    counts = counts[:, :9].astype(float)
    splits = list(StratifiedKFold(2).split(counts, y))
    order = eliminate(counts, y, splits, seed=0).words
    nearest = KNeighborsClassifier(1, metric="cosine")
    compared = 0
    for size in range(9, 4, -1):
        left = counts[:, order[:size]]
        without = NeighbourSearch(left, y, splits).accuracies_without()
        if np.count_nonzero(without == without.max()) == 1:
            step = SequentialFeatureSelector(
                nearest, n_features_to_select=size - 1, direction="backward", cv=splits
            )
            assert step.fit(left, y).get_support().tolist() == [True] * (size - 1) + [False]
            compared += 1
    assert compared >= 3


def test_the_curves_are_the_accuracies_of_the_leading_words():
    counts, y = counts_of(unrelated_sites(80, width=60, signal=0.3), k=2)
    splits = list(StratifiedKFold(2).split(counts, y))
    words, accuracies = eliminate(counts, y, splits, seed=0)
    plain = [plain_accuracy(counts[:, words[:size]], y, splits) for size in range(1, 17)]
    assert accuracies.tolist() == plain
    assert leading_accuracies(counts[:, words], y, splits).tolist() == plain


def test_a_planted_word_is_chosen():
    sites = unrelated_sites(120, width=60)
    planted = sites["label"] == "susceptible"
    sites.loc[planted, "flank"] = "GATAGGATATGATAC" + sites["flank"].str[15:]
    model = bisulfy.SelectedWordsClassifier(k=4, start=20).fit(sites["flank"], sites["label"])
    assert "GATA" in model.words_


@pytest.mark.parametrize(
    ("counts", "cv", "message"),
    [
        (np.full((20, 2), 0.5), 2, "whole numbers"),
        (np.ones((20, 2)), ShuffleSplit(2), "exactly once"),
        (np.ones((15_002, 2)), 2, "at most 15,000 sites"),
    ],
)
def test_the_search_refuses_what_it_cannot_do_exactly(counts, cv, message):
    with pytest.raises(ValueError, match=message):
        bisulfy.BackwardSelector(cv).fit(counts, np.arange(len(counts)) % 2)


def test_the_search_does_not_settle_for_guessing_the_larger_class():
    counts, _ = counts_of(unrelated_sites(200, width=100), k=2)
    search = bisulfy.BackwardSelector(cv=2).fit(counts + 1, np.arange(200) % 10 == 0)
    assert search.accuracies_[0] == 0.5
    assert len(search.selected_) > 2
