"""Cross-validation folds that keep a site's neighbours out of its training set."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator

from bisulfy.core.arrays import Bools, Ints
from bisulfy.models.encoding import Flanks, as_strings
from bisulfy.models.regions import find_regions, reach, regions_by_sequence
from bisulfy.options.base import DEFAULT_SEED

Split: TypeAlias = tuple[Ints, Ints]


class RegionKFold(BaseCrossValidator):  # type: ignore[misc]
    """Splits flanks so that each region is tested whole, by a model that saw none of it.

    The regions are the `groups` given to `split`. Without those they come from `sites`, a table
    with the `contig` and `pos` of each row of X, or else from the sequence that flanks share.
    With `sites`, training sites within 1 kb or one flank's width of a test site are left out.
    """

    def __init__(
        self, n_splits: int = 10, *, sites: Any = None, random_state: int | None = DEFAULT_SEED
    ) -> None:
        self.n_splits = n_splits
        self.sites = sites
        self.random_state = random_state

    def get_n_splits(self, X: Flanks = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(
        self, X: Flanks, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Iterator[Split]:
        """Give the indices of each fold's training and test sites."""
        sites = None if self.sites is None else _placed(self.sites, X)
        if groups is None:
            groups = regions_by_sequence(X) if sites is None else find_regions(sites)
        folds = assign_folds(groups, y, self.n_splits, self.random_state)
        for fold in range(self.n_splits):
            tested = folds == fold
            barred = tested if sites is None else _near(sites, tested)
            yield np.flatnonzero(~barred), np.flatnonzero(tested)


def assign_folds(groups: ArrayLike, y: ArrayLike | None, n_splits: int, seed: int | None) -> Ints:
    """Give each site's fold, keeping groups whole and each class spread as evenly as they allow.

    scikit-learn's StratifiedGroupKFold does the same, but takes seconds on thousands of groups.
    """
    regions = np.unique(groups, return_inverse=True)[1]
    classes = np.zeros_like(regions) if y is None else np.unique(y, return_inverse=True)[1]
    shares = np.zeros((regions.max() + 1, classes.max() + 1))
    if not 2 <= n_splits <= len(shares):
        raise ValueError(f"cannot make {n_splits} folds of {len(shares)} regions")
    np.add.at(shares, (regions, classes), 1)
    shares /= shares.sum(axis=0)

    # Roughly the largest first, so that the small ones can even out the folds.
    jitter = np.random.default_rng(seed).uniform(1, 2, len(shares))
    filled = np.zeros((n_splits, shares.shape[1]))
    fold_of_region = np.empty(len(shares), np.int64)
    for turn, region in enumerate(np.argsort(-shares.sum(axis=1) * jitter)):
        fold = turn if turn < n_splits else np.argmin(filled @ shares[region])
        fold_of_region[region] = fold
        filled[fold] += shares[region]
    return fold_of_region[regions]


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


def _near(sites: pl.DataFrame, tested: Bools) -> Bools:
    """Mark the tested sites, and all within reach of one."""
    distance = reach(len(sites["flank"][0]))
    contigs = sites["contig"].rank("dense").to_numpy().astype(np.int64)
    positions = sites["pos"].to_numpy()
    line = contigs * (positions.max() + 2 * distance) + positions
    marks = np.sort(line[tested])
    first, end = marks.searchsorted(line - distance), marks.searchsorted(line + distance, "right")
    return np.asarray(first < end)


def inner_splits(y: Bools, regions: ArrayLike, n_splits: int, seed: int | None) -> list[Split]:
    """Split a training set for tuning: by region if each class has several, or else by site."""
    regions = np.asarray(regions)
    if min(len(np.unique(regions[members])) for members in (y, ~y)) < 2:
        regions = np.arange(len(y))
    splitter = RegionKFold(min(n_splits, len(np.unique(regions))), random_state=seed)
    return list(splitter.split(None, y, regions))
