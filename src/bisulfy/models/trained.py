"""A trained model: its card and its arrays, in memory and in a file."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from bisulfy.core.arrays import Bytes, Floats, StrPath
from bisulfy.core.messages import counted
from bisulfy.formats.model_file import ModelCard, damage_blamed_on, read_model, write_model
from bisulfy.models.boost.regression import KernelRegression
from bisulfy.models.stored import Form, Linear, NearestBases, NearestWords, Network

# By their names in a model file.
FORMS: dict[str, type[Form]] = {
    "kernel": KernelRegression,
    "linear": Linear,
    "network": Network,
    "nearest-bases": NearestBases,
    "nearest-words": NearestWords,
}
MAX_WIDTH = 100_000
# Bounds the tables of features, or of distances to the training flanks, that a form makes.
FLANKS_AT_ONCE = 512


@dataclass(frozen=True)
class TrainedModel:
    """What `train` makes, and `predict` and `serve` use."""

    card: ModelCard
    form: Form = field(repr=False)

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Open a model file, and try it, so that a damaged one is refused before any work."""
        card, arrays = read_model(path)
        with damage_blamed_on(path), np.errstate(over="raise", invalid="raise", divide="raise"):
            if card.width not in range(2, MAX_WIDTH + 1, 2):
                raise ValueError(f"a width of {card.width}")
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("a weight that is not a number")
            model = cls(card, FORMS[card.form](**arrays))
            # No kernel is given the file's arrays, and NumPy refuses those of a wrong shape.
            model.log_odds(np.zeros((3, card.width), np.uint8))
            model.describe()
        return model

    def save(self, path: Path) -> None:
        names = [array.name for array in dataclasses.fields(cast(Any, self.form))]
        write_model(path, self.card, {name: getattr(self.form, name) for name in names})

    def log_odds(self, codes: Bytes) -> Floats:
        """Give the log odds of `susceptible` for rows of base codes of the model's width."""
        odds = np.empty(len(codes))
        for start in range(0, len(codes), FLANKS_AT_ONCE):
            rows = slice(start, start + FLANKS_AT_ONCE)
            odds[rows] = self.form.log_odds(codes[rows])
        return odds

    def describe(self) -> list[str]:
        """Say what the model learned from, and how well it did in regions that it had not seen."""
        card, scores = self.card, self.card.scores
        subject = f" for {card.description}" if card.description else ""
        lines = [
            f"Model {card.model}{subject}, trained on {card.source}: {card.susceptible:,} "
            f"susceptible and {card.resistant:,} resistant CpGs in "
            f"{counted(card.regions, 'region')}, with flanks of {card.width:,} bases."
        ]
        if scores:
            low, high = scores["accuracy_low"], scores["accuracy_high"]
            interval = (
                "too few regions for an interval"
                if low is None
                else f"{100 * low:.1f}-{100 * high:.1f}"
            )
            lines.append(
                f"With grouped folds: accuracy {scores['accuracy']:.1%} ({interval}), "
                f"AUROC {scores['auroc']:.3f}; always guessing the larger class scores "
                f"{scores['majority']:.1%}. This holds for the tissue that it was trained on."
            )
        return [*lines, self.warning] if self.warning else lines

    @property
    def warning(self) -> str | None:
        """Say why not to rely on the model, unless its scores are surely better than guessing."""
        scores = self.card.scores
        if not scores:
            return (
                "This model is untested, and may do no better than guessing. It has no grouped "
                "scores, as its sites lie in too few regions."
            )
        accuracy, majority = scores["accuracy"], scores["majority"]
        evidence = (
            f"It labelled {accuracy:.1%} of unseen CpGs correctly, and always giving the commoner "
            f"label gets {majority:.1%}."
        )
        if accuracy <= majority:
            return f"This model's labels are no better than guessing. {evidence}"
        if scores["accuracy_low"] is None:
            doubt = "Its sites lie in too few regions to tell that from chance."
        elif scores["accuracy_low"] <= majority or scores["auroc_low"] <= 0.5:
            doubt = "Its test was too small to rule out chance."
        else:
            return None
        return f"This model may do no better than guessing. {evidence} {doubt}"
