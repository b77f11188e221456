"""How alike samples are in their CpG levels, and which ones stand apart."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from bisulfy.core.arrays import Floats
from bisulfy.qc.evidence import USEFUL_DEPTH
from bisulfy.qc.matrices import SITE, by_sample, unflagged, with_levels

_MOST_SITES = 20_000
_FEWEST_FOR_OUTLIERS = 5
# An outlier is this many times as far as is usual, and by enough to matter.
_OUTLIER_FACTOR = 1.5
_OUTLIER_GAP = 0.05


class Similarity(NamedTuple):
    """Root-mean-square differences in level beyond sampling noise; NaN where no CpG is shared."""

    samples: list[str]
    distances: Floats

    def without(self, names: Collection[str]) -> "Similarity":
        kept = [index for index, name in enumerate(self.samples) if name not in names]
        return Similarity([self.samples[index] for index in kept], self.distances[kept][:, kept])


def measure_similarity(sites: pl.DataFrame, samples: Sequence[str]) -> Similarity:
    """Compare those of `samples` that have unflagged CpGs of a useful depth."""
    deep = with_levels(sites.filter(unflagged())).filter(pl.col("depth") >= USEFUL_DEPTH)
    present = set(deep["sample"].unique())
    names = [name for name in samples if name in present]
    rows = deep.select(SITE).unique(maintain_order=True)
    rows = rows.gather_every(1 + len(rows) // _MOST_SITES)
    levels, depths = np.nan_to_num(by_sample(deep, rows, names, "level", "depth"))
    known = (depths > 0).astype(float)
    # Left in, this would make an outlier of any shallow sample.
    noise = levels * (1 - levels) / (depths - 1)
    squares = (levels**2 - noise).T @ known
    with np.errstate(invalid="ignore"):
        mean_square = (squares + squares.T - 2 * levels.T @ levels) / (known.T @ known)
    # Rounding hides the last digits, which vary with the linear algebra library's threads.
    return Similarity(names, np.sqrt(mean_square.clip(0).round(10)))


def find_outliers(similarity: Similarity, groups: Sequence[str | None]) -> dict[str, str]:
    """Say how each sample stands apart that is unlike all others, or like another group."""
    if len(similarity.samples) < _FEWEST_FOR_OUTLIERS:
        return {}
    distances = _filled(similarity.distances)
    # In a large plate a few odd samples could vouch for each other, so look past the nearest.
    nearest = np.sort(distances, axis=1)[:, 1 + len(distances) // 50]
    usual = np.median(nearest)
    labels = np.array(groups, dtype=object)
    members = {group: labels == group for group in dict.fromkeys(groups) if group}
    members = {group: member for group, member in members.items() if member.sum() > 1}
    outliers = {}
    for index, name in enumerate(similarity.samples):
        others = np.arange(len(labels)) != index
        gaps = {g: np.median(distances[index, member & others]) for g, member in members.items()}
        closest = min(gaps, key=lambda group: gaps[group], default=None)
        if _much_farther(nearest[index], usual):
            outliers[name] = "is unlike the other samples"
        elif closest and (own := groups[index]) in gaps and _much_farther(gaps[own], gaps[closest]):
            outliers[name] = f"is more like group {closest} than its own, {own}"
    return outliers


def map_samples(similarity: Similarity) -> Floats:
    """Place the samples on a plane, keeping their distances as nearly as can be (classical MDS)."""
    squares = _filled(similarity.distances) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    values, vectors = np.linalg.eigh(-centred / 2)
    places: Floats = (vectors * np.sqrt(values.clip(0)))[:, [-1, -2]]
    # An axis has no direction of its own.
    return np.where(places[0] < 0, -places, places)


def _much_farther(distance: float, usual: float) -> bool:
    return distance > max(_OUTLIER_FACTOR * usual, usual + _OUTLIER_GAP)


def _filled(distances: Floats) -> Floats:
    return np.nan_to_num(distances, nan=np.nanmedian(distances))
