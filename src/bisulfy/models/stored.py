"""The forms in which models are stored: arrays that predict without scikit-learn.

Each gives, for rows of base codes, the log odds that the CpG is susceptible.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bools, Bytes, Floats, Ints
from bisulfy.models.boost.counting import word_counts
from bisulfy.models.boost.kernels import Singles
from bisulfy.models.boost.scorer import Scorer
from bisulfy.models.encoding import one_hot
from bisulfy.options.models import LONGEST_STORED_WORD

# Log odds that settle a tie, and show in no probability.
_SLIGHTLY = 1e-300


class Form(Protocol):
    """A dataclass whose fields are all arrays."""

    def log_odds(self, codes: Bytes) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Linear:
    """A weight for each base at each position: `svm` and `bayes`."""

    weights: Floats
    bias: Floats

    def log_odds(self, codes: Bytes) -> Floats:
        return one_hot(codes) @ self.weights + self.bias


@dataclass(frozen=True)
class Network:
    """One hidden layer of sigmoids: `mlp`."""

    hidden_weights: Floats
    hidden_bias: Floats
    weights: Floats
    bias: Floats

    def log_odds(self, codes: Bytes) -> Floats:
        hidden = sigmoid((2 * one_hot(codes) - 1) @ self.hidden_weights + self.hidden_bias)
        return np.ravel(hidden @ self.weights + self.bias)


@dataclass(frozen=True)
class NearestBases:
    """The training flanks with the most bases in common vote: `knn`."""

    bases: Singles
    susceptible: Bools

    def log_odds(self, codes: Bytes) -> Floats:
        matches = one_hot(codes) @ self.bases.T
        nearest = matches == matches.max(axis=1, keepdims=True)
        votes = (nearest & self.susceptible).sum(axis=1)
        prior = 1 / len(self.bases)
        log_odds = np.log((votes + prior) / (nearest.sum(axis=1) - votes + prior))
        return np.where(log_odds == 0, _SLIGHTLY, log_odds)


@dataclass(frozen=True)
class NearestWords:
    """How much nearer, by cosine, is the nearest susceptible flank: `words`, `selected-words`."""

    word_length: Ints
    words: Ints
    resistant: NDArray[np.unsignedinteger[Any]]
    susceptible: NDArray[np.unsignedinteger[Any]]
    slope: Floats

    def __post_init__(self) -> None:
        # The counting kernel checks no bounds.
        if self.word_length.item() not in range(1, LONGEST_STORED_WORD + 1):
            raise ValueError(f"words of {self.word_length} bases")

    def log_odds(self, codes: Bytes) -> Floats:
        counts = word_counts(codes, self.word_length.item())[:, self.words]
        # Products of whole numbers are exact, so that equal cosines come out equal.
        resistant, susceptible = (
            np.sqrt((np.square(counts @ members.T, dtype=float) / squares).max(axis=1))
            for members, squares in self._classes
        )
        margins = (susceptible - resistant) / np.sqrt(_squared_norms(counts))
        to_larger_class = _SLIGHTLY if len(self.susceptible) > len(self.resistant) else -_SLIGHTLY
        return np.asarray(self.slope * np.where(margins == 0, to_larger_class, margins))

    @cached_property
    def _classes(self) -> list[tuple[Singles, Floats]]:
        classes = (self.resistant.astype(np.float32), self.susceptible.astype(np.float32))
        return [(members, _squared_norms(members)) for members in classes]


FORMS: dict[str, type[Form]] = {
    "kernel": Scorer,
    "linear": Linear,
    "network": Network,
    "nearest-bases": NearestBases,
    "nearest-words": NearestWords,
}


def sigmoid(log_odds: NDArray[Any]) -> Floats:
    """Give probabilities. SciPy has this too, but takes longer to import than a small job."""
    return np.asarray(np.exp(-np.logaddexp(0, -log_odds.astype(float))))


def _squared_norms(counts: Singles) -> Floats:
    return np.asarray(np.maximum(np.einsum("ij,ij->i", counts, counts, dtype=float), 1))
