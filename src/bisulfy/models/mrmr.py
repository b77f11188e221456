"""Ranks words by mutual information: MaxRel and mRMR (Lu et al. 2010, section 4.3)."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from bisulfy.core.arrays import Bools, Floats, Ints

# For each variable and each of its states, the set of sites in that state, one bit to a site.
States = NDArray[np.uint64]
# Scores that differ only by rounding are tied, and the earlier word wins.
_DIGITS = 12


class Ranking(NamedTuple):
    """Columns of a table of counts from best to worst, with the score of each in bits."""

    words: Ints
    scores: Floats


def rank_words(counts: NDArray[Any], y: Bools, limit: int) -> dict[str, Ranking]:
    """Give the first `limit` words by relevance alone ("maxrel") and by equation 4 ("mrmr")."""
    states = _three_states(counts)
    relevance = _mutual_information(states, _packed(np.stack([~y, y])))
    limit = min(limit, len(relevance))
    by_relevance = np.argsort(-relevance.round(_DIGITS), kind="stable")[:limit]

    words, scores = np.empty(limit, np.int64), np.empty(limit)
    redundancy = np.zeros(len(relevance))
    for rank in range(limit):
        merit = relevance - redundancy / max(rank, 1)
        merit[words[:rank]] = -np.inf
        words[rank] = word = np.argmax(merit.round(_DIGITS))
        scores[rank] = merit[word]
        redundancy += _mutual_information(states, states[word])
    return {
        "maxrel": Ranking(by_relevance, relevance[by_relevance]),
        "mrmr": Ranking(words, scores),
    }


def _three_states(counts: NDArray[Any]) -> States:
    """Cut each word's counts at their mean plus and minus one standard deviation."""
    mean, deviation = counts.mean(axis=0, dtype=float), counts.std(axis=0, dtype=float)
    low, high = (counts < mean - deviation).T, (counts > mean + deviation).T
    return np.stack([_packed(members) for members in (low, ~(low | high), high)], axis=1)


def _packed(members: Bools) -> States:
    padded = np.pad(members, [(0, 0), (0, -members.shape[1] % 64)])
    return np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)


def _mutual_information(variables: States, other: States) -> Floats:
    """Give the information, in bits, that each of many variables shares with one other."""
    joint = np.stack([np.bitwise_count(variables & sites).sum(axis=2) for sites in other], axis=2)
    shares = joint / joint[0].sum()
    apart = entr(shares.sum(axis=2)).sum(axis=1) + entr(shares[0].sum(axis=0)).sum()
    return np.asarray(np.maximum(apart - entr(shares).sum(axis=(1, 2)), 0) / np.log(2))
