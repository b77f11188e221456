"""Says when there are too few labelled sites to learn from. Importing this is cheap."""

import polars as pl

from bisulfy.core.errors import BisulfyError
from bisulfy.labels import CLASSES


class NotEnoughData(BisulfyError):  # noqa: N818
    """Too few labelled sites to score a model. The message says what is missing."""


def require_sites(flanks: pl.DataFrame, folds: int) -> None:
    """Refuse a table that cannot put a site of each class into every fold."""
    sizes = {label: int((flanks["label"] == label).sum()) for label in CLASSES}
    fewest = min(sizes.values())
    if fewest < folds:
        found = " and ".join(f"{size:,} {label}" for label, size in sizes.items())
        remedy = f", or use --folds {fewest}" if fewest >= 2 else ""
        raise NotEnoughData(
            f"{folds} folds need at least {folds} sites of each label, and there are {found}; "
            f"label more sites{remedy}"
        )
