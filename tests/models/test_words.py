from collections import Counter
from importlib import resources

import numpy as np
import pandas as pd
import pytest
from flank_tables import random_bases, unrelated_sites
from scipy.sparse import csr_array
from sklearn.neighbors import KNeighborsClassifier

import bisulfy
from bisulfy.models.words import spell, word_value


@pytest.mark.parametrize("k", [1, 2, 5, 7, 12])
def test_words_are_counted_as_a_plain_loop_counts_them(k):
    rng = np.random.default_rng(k)
    flanks = [random_bases(rng, 30) + "N" + "AC" * 15, "N" * 61, "T" * 61]
    counts = csr_array(bisulfy.WordCounter(k).transform(flanks)).tocoo()
    found = {(row, spell(value, k)): n for row, value, n in zip(*counts.coords, counts.data)}  # noqa: B905
    words = ((row, flank[i : i + k]) for row, flank in enumerate(flanks) for i in range(62 - k))
    assert found == Counter(key for key in words if "N" not in key[1])


def test_a_flank_shorter_than_a_word_has_none():
    assert bisulfy.WordCounter(5).transform(["CG"]).sum() == 0


def test_given_words_are_counted_in_their_order():
    counter = bisulfy.WordCounter(words=["TT", "CG"])
    assert counter.transform(["CGCGTT"]).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="one length"):
        bisulfy.WordCounter(words=["TT", "CNG"]).transform(["CGCGTT"])


def test_table_1_numbers_its_words_as_we_do():
    table = pd.read_csv(resources.files("bisulfy") / "data" / "lu2010_words.tsv", sep="\t")
    assert [word_value(word) + 1 for word in bisulfy.read_words()] == table["index"].tolist()
    assert len(table) == 55


@pytest.mark.parametrize("k", [4, 7])
def test_the_classifier_is_scikit_learns_cosine_nearest_neighbour(k):
    sites = unrelated_sites(300, width=400, signal=0.05)
    counts, y = bisulfy.WordCounter(k).transform(sites["flank"]), sites["label"]
    plain = KNeighborsClassifier(1, metric="cosine").fit(counts[:200], y[:200])
    ours = bisulfy.WordsClassifier(k).fit(sites["flank"][:200], y[:200])
    untied = np.abs(ours.decision_function(sites["flank"][200:])) > 1e-6
    assert untied.mean() > 0.9
    assert (ours.predict(sites["flank"][200:]) == plain.predict(counts[200:]))[untied].all()


@pytest.mark.parametrize("larger", "ab")
def test_a_tie_goes_to_the_larger_class(larger):
    model = bisulfy.CosineNeighbour().fit([[1, 1], [3, 3], [0, 1]], ["a", "b", larger])
    assert model.predict([[2, 2], [0, 0]]).tolist() == [larger, larger]
