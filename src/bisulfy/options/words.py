"""Options of `words`."""

from dataclasses import dataclass

from bisulfy.options.base import option
from bisulfy.options.evaluate import ScoringOptions


@dataclass(frozen=True, kw_only=True)
class WordsOptions(ScoringOptions):
    """How words are selected, and what is scored beside them."""

    nested: bool = option(
        True, "Repeat the selection inside each training fold, for a score that is not optimistic."
    )
    alignment: bool = option(False, "Also score the best local alignment, the paper's baseline.")
