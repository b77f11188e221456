"""The models by name, and which of them suit which flanks. Importing this is cheap."""

import importlib
from dataclasses import dataclass
from typing import Any

from bisulfy.options.models import ScoringOptions

KIM_WIDTH = 30
# Lu's flank. `boost` reads this much base by base, and only counts what lies beyond.
FLANK_WIDTH = 1_000
# What `boost` may read of a reference around a CpG.
WIDTHS = (100_000, 10_000, FLANK_WIDTH, 200, KIM_WIDTH)
# Narrower flanks hold too few words for their composition to say much.
WORDS_WIDTH = 100


@dataclass(frozen=True)
class Model:
    """Where a model's estimator is defined, and when it is run."""

    module: str
    estimator: str
    seeded: bool = False
    # `evaluate` runs it unasked on flanks of this width or more.
    default_from: int | None = None


MODELS = {
    "svm": Model("kim", "SvmClassifier", seeded=True, default_from=2),
    "knn": Model("kim", "KnnClassifier", seeded=True, default_from=2),
    "mlp": Model("kim", "MlpClassifier", seeded=True, default_from=2),
    "bayes": Model("kim", "BayesClassifier", seeded=True, default_from=2),
    "words": Model("words", "WordsClassifier", default_from=WORDS_WIDTH),
    "selected-words": Model("selection", "SelectedWordsClassifier", seeded=True),
    "alignment": Model("alignment", "AlignmentClassifier"),
    "boost": Model("boost.classifier", "BoostClassifier", seeded=True, default_from=WORDS_WIDTH),
}
KIM_MODELS = tuple(name for name, model in MODELS.items() if model.module == "kim")


def make_model(name: str, seed: int) -> Any:
    """Give a new, unfitted estimator."""
    model = MODELS[name]
    kind = getattr(importlib.import_module(f"bisulfy.models.{model.module}"), model.estimator)
    return kind(random_state=seed) if model.seeded else kind()


def suited_models(width: int) -> tuple[str, ...]:
    """Name the models that `evaluate` runs unasked on flanks of this width."""
    return tuple(
        name
        for name, model in MODELS.items()
        if model.default_from is not None and width >= model.default_from
    )


def model_for(name: str, options: ScoringOptions) -> Any:
    """Make a model with the seed and the word settings of `options`."""
    settings: dict[str, dict[str, int]] = {
        "words": {"k": options.word_length},
        "boost": {"credit": False},
    }
    settings["selected-words"] = settings["words"] | {
        "start": options.start_words,
        "cv": options.folds,
    }
    return make_model(name, options.seed).set_params(**settings.get(name, {}))
