"""The label of the best seeded local hit, which stands for the BLAST baseline of Lu et al. 2010."""

from typing import Self

import numpy as np
import parasail
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bisulfy.core.arrays import Bytes, Floats
from bisulfy.models.base import TakesFlanks, TwoClassClassifier, break_ties
from bisulfy.models.encoding import Flanks, encode
from bisulfy.models.extension import (
    MATCH,
    MISMATCH,
    index_seeds,
    ungapped_scores,
    without_simple_repeats,
)
from bisulfy.models.seeds import SEED_LENGTH, decode, other_strand
from bisulfy.models.words import word_values

_MATRIX = parasail.matrix_create("ACGT", MATCH, MISMATCH)
# blastn's gap of n bases costs 5 + 2n.
_GAP_OPEN, _GAP_EXTEND = 7, 2


class AlignmentClassifier(TakesFlanks, TwoClassClassifier):
    """Gives each flank the class of the training flank that it aligns to best, on either strand.

    For each class and strand, the `candidates` flanks with the best ungapped hits are aligned.
    The decision is the second class's best score less the first's; the larger class wins a tie.
    """

    def __init__(self, candidates: int = 3) -> None:
        self.candidates = candidates

    def fit(self, X: Flanks, y: ArrayLike) -> Self:
        self.second_ = self._learn_classes(X, y)
        self.index_ = index_seeds(encode(X))
        return self

    def decision_function(self, X: Flanks) -> Floats:
        check_is_fitted(self)
        codes = encode(X)
        best = np.maximum(self._best_scores(codes), self._best_scores(other_strand(codes)))
        return break_ties(best[:, 1] - best[:, 0], self.second_.mean() > 0.5)

    def _best_scores(self, codes: Bytes) -> Floats:
        """Give each flank's best score in each class, or 0 where it has no hit."""
        best = np.zeros((len(codes), 2))
        seeds = word_values(without_simple_repeats(codes), SEED_LENGTH)
        for row, query in enumerate(decode(codes)):
            ungapped = ungapped_scores(codes[row], seeds[row], self.index_)
            hits = np.flatnonzero(ungapped)
            hits = hits[np.argsort(-ungapped[hits], kind="stable")]
            for label in (0, 1):
                chosen = hits[self.second_[hits] == label][: self.candidates]
                subjects = decode(self.index_.subjects[chosen])
                best[row, label] = max((_local_score(query, s) for s in subjects), default=0)
        return best


def _local_score(query: bytes, subject: bytes) -> int:
    return int(parasail.sw_striped_sat(query, subject, _GAP_OPEN, _GAP_EXTEND, _MATRIX).score)
