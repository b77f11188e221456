"""The three lists of Lu's Figure 1, with the accuracy of every leading part of each."""

import numpy as np
import polars as pl

from bisulfy.models.elimination import eliminate, leading_accuracies
from bisulfy.models.encoding import encode
from bisulfy.models.mrmr import rank_words
from bisulfy.models.scoring import Mapper
from bisulfy.models.study import Study
from bisulfy.models.words import count_words, spell

METHODS = ("backward", "mrmr", "maxrel")


def trace_lists(study: Study, k: int, start: int, mapper: Mapper = map) -> pl.DataFrame:
    """Give the rows of word_ranks.tsv: each method's list, on each kind of folds."""
    counts, y = count_words(encode(study.flanks), k), study.susceptible
    rankings = rank_words(counts, y, start)

    def trace(task: tuple[str, str]) -> pl.DataFrame:
        method, folds = task
        if method == "backward":
            words = rankings["mrmr"].words
            order, accuracies = eliminate(counts[:, words], y, study.splits[folds], study.seed)
            words, scores = words[order], np.full(len(words), np.nan)
        else:
            words, scores = rankings[method]
            accuracies = leading_accuracies(counts[:, words], y, study.splits[folds])
        columns = {
            "method": method,
            "folds": folds,
            "rank": np.arange(len(words)) + 1,
            "index": words + 1,
            "word": [spell(value, k) for value in words],
            "accuracy": accuracies,
            "score": scores,
        }
        return pl.DataFrame(columns)

    tasks = [(method, folds) for method in METHODS for folds in study.splits]
    lists: list[pl.DataFrame] = list(mapper(trace, tasks))
    return pl.concat(lists)


def chosen_words(ranks: pl.DataFrame, folds: str) -> pl.DataFrame:
    """Give the rows of the fewest words that reach the backward search's highest accuracy."""
    search = ranks.filter(method="backward", folds=folds)
    return search.filter(pl.col("rank") <= pl.col("accuracy").arg_max() + 1)
