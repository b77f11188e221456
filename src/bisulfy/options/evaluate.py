"""Options of `evaluate`."""

from dataclasses import dataclass

from bisulfy.options.base import DEFAULT_SEED, Options, option

MODEL_NAMES = ("svm", "knn", "mlp", "bayes", "words", "selected-words", "alignment", "boost")


@dataclass(frozen=True, kw_only=True)
class ScoringOptions(Options):
    """Which sites are scored, and how they are split."""

    folds: int = option(10, "Folds of cross-validation.", low=2, high=100)
    max_identity: float | None = option(
        None,
        "First drop flanks more identical than this to an earlier one; Lu et al. used 0.8.",
        low=0.75,
        high=1,
    )
    seed: int = option(DEFAULT_SEED, "Seed of every random choice.", low=0, high=2**32 - 1)


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(ScoringOptions):
    """Which models are scored, and how."""

    model: tuple[str, ...] = option(
        (),
        "A model to score; repeat for several.  [default: those that suit the flanks' width]",
        choices=MODEL_NAMES,
    )
    flank_lengths: bool = option(
        False, "Also score Kim's classifiers on flanks cut from 30 bases down to 2."
    )
