"""The label of the best seeded local hit, which stands for the BLAST baseline of Lu et al. 2010."""

from typing import Self

import numpy as np
import parasail
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bisulfy.arrays import Bytes, Floats
from bisulfy.models.base import TakesFlanks, TwoClassClassifier, break_ties, row_batches
from bisulfy.models.encoding import Flanks, encode
from bisulfy.models.seeds import decode, other_strand, seeds_of

# blastn's defaults. Its gap of n bases costs 5 + 2n.
_MATRIX = parasail.matrix_create("ACGT", 2, -3)
_GAP_OPEN, _GAP_EXTEND = 7, 2
# A seed in more flanks than this is part of a repeat, and would make the time quadratic.
_MOST_FLANKS_TO_A_SEED = 100


class AlignmentClassifier(TakesFlanks, TwoClassClassifier):
    """Gives each flank the class of the training flank that it aligns to best, on either strand.

    For each class and strand, the `candidates` flanks that share most seeds are aligned. The
    decision is the second class's best score less the first's; a tie goes to the larger class.
    """

    def __init__(self, candidates: int = 3) -> None:
        self.candidates = candidates

    def fit(self, X: Flanks, y: ArrayLike) -> Self:
        self.second_ = self._learn_classes(X, y)
        codes = encode(X)
        self.subjects_ = decode(codes)
        self.index_ = seeds_of(codes).T.tocsr()
        flanks_with_seed = np.diff(self.index_.indptr)
        self.index_.data *= np.repeat(flanks_with_seed <= _MOST_FLANKS_TO_A_SEED, flanks_with_seed)
        self.index_.eliminate_zeros()
        return self

    def decision_function(self, X: Flanks) -> Floats:
        check_is_fitted(self)
        codes = encode(X)
        best = np.maximum(self._best_scores(codes), self._best_scores(other_strand(codes)))
        return break_ties(best[:, 1] - best[:, 0], self.second_.mean() > 0.5)

    def _best_scores(self, codes: Bytes) -> Floats:
        """Give each flank's best score in each class, or 0 where it has no hit."""
        best = np.zeros((len(codes), 2))
        for rows in row_batches(len(codes), len(self.subjects_)):
            shared = seeds_of(codes[rows]) @ self.index_
            for row, (query, hits) in enumerate(zip(decode(codes[rows]), shared, strict=True)):
                subjects = hits.indices[np.argsort(-hits.data, kind="stable")]
                for label in (0, 1):
                    chosen = subjects[self.second_[subjects] == label][: self.candidates]
                    scores = (_local_score(query, self.subjects_[subject]) for subject in chosen)
                    best[rows.start + row, label] = max(scores, default=0)
        return best


def _local_score(query: bytes, subject: bytes) -> int:
    return int(parasail.sw_striped_sat(query, subject, _GAP_OPEN, _GAP_EXTEND, _MATRIX).score)
