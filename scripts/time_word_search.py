"""Times the backward search beside scikit-learn's SequentialFeatureSelector, in CPU seconds.

    python scripts/time_word_search.py FLANKS

scikit-learn would take hours. Its step from m words is m cross-validations of m - 1 words, so a
few of those are timed at several sizes, and the rest are interpolated.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from threadpoolctl import threadpool_limits

import bisulfy
from bisulfy.formats.flanks import read_flanks

SITES, WORDS, REPEATS = 3_579, 500, 3


def cpu_seconds(work: Callable[..., object], *arguments: object, **settings: object) -> float:
    """Time one call."""
    start = time.process_time()
    work(*arguments, **settings)
    return time.process_time() - start


def main() -> None:
    """Print both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flanks", help="a table with `label` and `flank` columns")
    sites = read_flanks(parser.parse_args().flanks)
    sites = sites.sample(min(SITES, len(sites)), seed=0)
    y = sites["label"].to_numpy()
    counts = bisulfy.WordCounter().transform(sites["flank"])
    counts = counts[:, bisulfy.MrmrSelector(WORDS).fit(counts, y).selected_]
    folds = StratifiedKFold(10, shuffle=True, random_state=0)

    search = bisulfy.BackwardSelector(folds)
    search.fit(counts[:, :2], y)  # Loads the compiled kernels.
    ours = cpu_seconds(search.fit, counts, y)

    nearest = KNeighborsClassifier(1, metric="cosine")
    sizes = np.linspace(1, WORDS - 1, 4, dtype=int)
    timed = [
        min(
            cpu_seconds(cross_val_score, nearest, counts[:, :size], y, cv=folds)
            for _ in range(REPEATS)
        )
        for size in sizes
    ]
    steps = np.arange(2, WORDS + 1)
    theirs = steps @ np.interp(steps - 1, sizes, timed)
    print(f"{len(y):,} sites: bisulfy {ours:.1f} s; scikit-learn about {theirs:,.0f} s")
    print(f"{theirs / ours:,.0f} times as fast")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
