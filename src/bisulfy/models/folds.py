"""The grouped folds as a scikit-learn splitter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator

from bisulfy.core.arrays import Bools
from bisulfy.models.encoding import Flanks, as_strings
from bisulfy.models.regions import find_regions, reach, regions_by_sequence
from bisulfy.models.splits import Split, assign_folds, on_one_line, split_folds
from bisulfy.options.base import DEFAULT_SEED


class RegionKFold(BaseCrossValidator):  # type: ignore[misc]
    """Splits flanks so that each region is tested whole, by a model that saw none of it.

    The regions are the `groups` given to `split`. Without those they come from `sites`, a table
    with the `contig` and `pos` of each row of X, or else from the sequence that flanks share.
    With `sites`, training sites within 1 kb or one flank's width of a test site are left out.
    For a model that sees more than the flank, give its `width`.
    """

    def __init__(
        self,
        n_splits: int = 10,
        *,
        sites: Any = None,
        width: int | None = None,
        random_state: int | None = DEFAULT_SEED,
    ) -> None:
        self.n_splits = n_splits
        self.sites = sites
        self.width = width
        self.random_state = random_state

    def get_n_splits(self, X: Flanks = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Flanks, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Split]:
        """Give the indices of each fold's training and test sites."""
        if self.sites is None:
            groups = regions_by_sequence(X) if groups is None else groups
            return split_folds(assign_folds(groups, y, self.n_splits, self.random_state))
        sites = _placed(self.sites, X)
        width = self.width or len(sites["flank"][0])
        groups = find_regions(sites, width) if groups is None else groups
        folds = assign_folds(groups, y, self.n_splits, self.random_state)
        return split_folds(folds, on_one_line(sites, reach(width)), reach(width))


def inner_splits(y: Bools, regions: ArrayLike, n_splits: int, seed: int | None) -> list[Split]:
    """Split a training set for tuning: by region if each class has several, or else by site."""
    regions = np.asarray(regions)
    if min(len(np.unique(regions[members])) for members in (y, ~y)) < 2:
        regions = np.arange(len(y))
    count = min(n_splits, len(np.unique(regions)))
    return list(split_folds(assign_folds(regions, y, count, seed)))


def _placed(sites: Any, flanks: Flanks) -> pl.DataFrame:
    if len(sites["pos"]) != len(flanks):
        raise ValueError(f"sites has {len(sites['pos'])} rows, and X has {len(flanks)}")
    return pl.DataFrame(
        {
            "contig": [str(contig) for contig in sites["contig"]],
            "pos": np.asarray(sites["pos"], np.int64),
            "flank": as_strings(flanks).tolist(),
        }
    )
