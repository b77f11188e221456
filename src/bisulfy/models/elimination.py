"""Lu's backward search: drops one word at a time, the one whose loss costs least accuracy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.models.folds import Split
from bisulfy.models.neighbour_search import NeighbourSearch


class Elimination(NamedTuple):
    """Columns with the last to be dropped first, and the accuracy of each leading part of them."""

    words: Ints
    accuracies: Floats

    @property
    def best(self) -> Ints:
        """The fewest words that reach the highest accuracy."""
        return self.words[: np.argmax(self.accuracies) + 1]


def eliminate(
    counts: NDArray[Any], y: Bools, splits: Sequence[Split], seed: int | None
) -> Elimination:
    """Search from all columns of `counts` down to one. Ties are broken at random, as Lu does."""
    rng = np.random.default_rng(seed)
    search = NeighbourSearch(counts, y, splits)
    left = list(range(counts.shape[1]))
    dropped, accuracies = [], [search.accuracy()]
    while len(left) > 1:
        without = search.accuracies_without()
        word = rng.choice(np.flatnonzero(without == without.max()))
        search.drop(word)
        dropped.append(left.pop(word))
        accuracies.append(without[word])
    return Elimination(np.array(left + dropped[::-1]), np.array(accuracies[::-1]))


def leading_accuracies(counts: NDArray[Any], y: Bools, splits: Sequence[Split]) -> Floats:
    """Give the accuracy of the first column, of the first two, and so on."""
    search = NeighbourSearch(counts, y, splits)
    accuracies = np.empty(counts.shape[1])
    for last in reversed(range(counts.shape[1])):
        accuracies[last] = search.accuracy()
        search.drop(last)
    return accuracies
