"""Counts words in windows of any size, in one pass over the sequence that they share."""

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Floats32, Ints
from bisulfy.core.jit import kernel
from bisulfy.models.encoding import UNKNOWN
from bisulfy.models.surroundings import Surroundings


def window_counts(sites: Surroundings, columns: Ints, starts: Ints, ends: Ints) -> Floats32:
    """Count the words that lie whole in some windows, in the shape (window, CpG, column).

    `starts` and `ends` count from between the C and the G. `columns` has an entry for each word,
    at its value in base 4.
    """
    k = len(columns).bit_length() // 2
    middles, low, high = sites.cpgs + 1, sites.starts, sites.ends
    firsts = (middles + starts[:, None]).clip(low, high)
    stops = np.maximum((middles + ends[:, None]).clip(low, high) - k + 1, firsts)
    # Each row is in order if the CpGs are, so a stable sort has only to merge them.
    points = np.stack([firsts, stops]).ravel()
    # +1 where a window opens and -1 where it closes, to tell which bases lie in none.
    changes = np.repeat(np.array([1, -1], np.int32), firsts.size)
    counts = np.zeros((firsts.size, columns.max() + 1), np.int32)
    order, running = np.argsort(points, kind="stable"), np.zeros(counts.shape[1], np.int32)
    _count_between(sites.codes, k, columns, points, changes, order, running, counts)
    return counts.astype(np.float32).reshape(*firsts.shape, counts.shape[1])


def known_bases(sites: Surroundings) -> Floats32:
    """Count the bases of each CpG's range that are not N."""
    reach = np.array([(sites.ends - sites.starts).max(initial=0)])
    return window_counts(sites, np.zeros(4, np.int64), -reach, reach)[0, :, 0]


@kernel
def _count_between(
    codes: Bytes,
    k: int,
    columns: Ints,
    points: Ints,
    changes: NDArray[np.int32],
    order: Ints,
    running: NDArray[np.int32],
    counts: NDArray[np.int32],
) -> None:
    """Keep a running count of each word, and take its value at each window's two points.

        codes      A C G C G T A C G A       the word CG
        running    0 0 1 1 2 2 2 2 3 3       those that start before each base
        window       [-------)               2 - 0

    Point `i` opens window `i`, and point `i + len(counts)` closes it. That one lies `k - 1` before
    the window's end, so no word is read past it. Bases that lie in no window are skipped. The
    running counts may overflow, which leaves their differences right.
    """
    mask = np.uint64(len(columns) - 1)
    at = depth = 0
    for point in order:
        if depth and points[point] > at:
            word, known = np.uint64(0), 0
            for code in codes[at : points[point] + k - 1]:
                word = (word << np.uint64(2) | np.uint64(code & 3)) & mask
                known = 0 if code == UNKNOWN else known + 1
                if known >= k:
                    running[np.uint64(columns[word])] += 1
        at, change = points[point], changes[point]
        depth += change
        own = counts[point if change > 0 else point - len(counts)]
        for column in range(len(running)):
            own[column] -= change * running[column]
