"""Statistics that several commands share, and that must not cost them the import of SciPy."""

import numpy as np

from bisulfy.core.arrays import Floats


def benjamini_hochberg(p: Floats) -> Floats:
    """Give the q-value of each p-value. A NaN stays one, and is not counted as a test."""
    tests = np.count_nonzero(~np.isnan(p))
    order = np.argsort(p)[:tests][::-1]
    q = np.full_like(p, np.nan)
    q[order] = np.minimum.accumulate(p[order] * tests / np.arange(tests, 0, -1))
    return q
