"""Options of `train`."""

from dataclasses import dataclass

from bisulfy.options.base import option
from bisulfy.options.evaluate import MODEL_NAMES, ScoringOptions

# `alignment` is a baseline: it would align every CpG of a genome to the training flanks.
STORABLE_MODELS = tuple(name for name in MODEL_NAMES if name != "alignment")
# A stored model counts every word of its length.
LONGEST_STORED_WORD = 6


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ScoringOptions):
    """Which model is trained, and how it is scored first."""

    word_length: int = option(5, "Bases in a word.", low=1, high=LONGEST_STORED_WORD)
    model: str = option("boost", "The model to train.", choices=STORABLE_MODELS)
