"""Options of `train`."""

from dataclasses import dataclass

from bisulfy.options.base import option
from bisulfy.options.evaluate import MODEL_NAMES, ScoringOptions

# `alignment` is a baseline: it would align every CpG of a genome to the training flanks.
STORABLE_MODELS = tuple(name for name in MODEL_NAMES if name != "alignment")


@dataclass(frozen=True, kw_only=True)
class TrainOptions(ScoringOptions):
    """Which model is trained, and how it is scored first."""

    model: str = option("boost", "The model to train.", choices=STORABLE_MODELS)
