"""Folds that keep a site's neighbours out of its training set. This needs no scikit-learn."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from bisulfy.core.arrays import Bools, Ints
from bisulfy.labels import SUSCEPTIBLE
from bisulfy.models.regions import find_regions, has_positions, reach

Split: TypeAlias = tuple[Ints, Ints]


def with_folds(
    sites: pl.DataFrame, folds: int, seed: int, width: int | None = None
) -> pl.DataFrame:
    """Add `region`, `fold` and `buffer` to a table of `contig`, `pos`, `label` and `flank`.

    The folds are the grouped ones of `evaluate`, for a model that sees `width` bases, by default
    the flank. With too few regions, each is a fold. `buffer` marks the sites that are within
    reach of another fold's: without them, no split by `fold` leaks.
    """
    width = width or len(sites["flank"][0])
    regions = find_regions(sites, width)
    count = min(folds, int(regions.max()) + 1)
    truth = (sites["label"] == SUSCEPTIBLE).to_numpy()
    fold = assign_folds(regions, truth, count, seed) if count > 1 else regions
    buffer = np.zeros(len(sites), bool)
    if has_positions(sites):
        line = on_one_line(sites, reach(width))
        for tested in (fold == number for number in range(count)):
            buffer |= _near(line, tested, reach(width)) & ~tested
    return sites.with_columns(region=regions, fold=fold, buffer=buffer)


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


def split_folds(folds: Ints, line: Ints | None = None, gap: int = 0) -> Iterator[Split]:
    """Give each fold's training and test sites. On the `line`, those are over `gap` apart."""
    for fold in range(folds.max() + 1):
        tested = folds == fold
        barred = tested if line is None else _near(line, tested, gap)
        yield np.flatnonzero(~barred), np.flatnonzero(tested)


def on_one_line(sites: pl.DataFrame, gap: int) -> Ints:
    """Give positions as if the contigs lay end to end, with more than `gap` between them."""
    contigs = sites["contig"].cast(pl.String).rank("dense").to_numpy().astype(np.int64)
    positions = sites["pos"].to_numpy()
    return np.asarray(contigs * (int(positions.max()) + 2 * gap) + positions)


def _near(line: Ints, tested: Bools, gap: int) -> Bools:
    """Mark the tested sites, and all within `gap` of one."""
    marks = np.sort(line[tested])
    return np.asarray(marks.searchsorted(line - gap) < marks.searchsorted(line + gap, "right"))
