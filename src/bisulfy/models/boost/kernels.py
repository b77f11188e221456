"""The two loops that visit every base of every flank."""

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes
from bisulfy.core.jit import kernel
from bisulfy.models.encoding import UNKNOWN

Singles = NDArray[np.float32]
Indices = NDArray[np.uint32]

# A motif is scored in four pieces of four bases, each looked up in a table.
MOTIF_LENGTH = 16
PIECE = 4


@kernel
def tally_words(
    codes: Bytes, k: int, columns: Indices, offsets: Indices, weights: Singles, tallies: Singles
) -> None:
    """Add the weight of each word's position to its column, shifted by the position's offset."""
    mask = np.uint32(4**k - 1)
    for row in range(len(codes)):
        word = np.uint32(0)
        known = 0
        for end in range(codes.shape[1]):
            code = codes[row, end]
            word = np.uint32((word << 2 | code & 3) & mask)
            known = 0 if code == UNKNOWN else known + 1
            if known >= k:
                start = np.uint32(end + 1 - k)
                tallies[row, offsets[start] + columns[word]] += weights[start]


@kernel
def sum_odds(codes: Bytes, odds: Singles, weights: Singles, pieces: Indices, sums: Singles) -> None:
    """Add up the odds of each motif at each position, under two rows of weights.

    `odds[piece, word, lane]` is indexed by words in base 5. `pieces` is room for one row's words.
    """
    for row in range(len(codes)):
        bases = codes[row]
        for at in range(len(bases) - PIECE + 1):
            pieces[at] = 125 * bases[at] + 25 * bases[at + 1] + 5 * bases[at + 2] + bases[at + 3]
        near, far = sums[row, 0], sums[row, 1]
        for at in range(len(bases) - MOTIF_LENGTH + 1):
            first, second = odds[0, pieces[at]], odds[1, pieces[at + 4]]
            third, fourth = odds[2, pieces[at + 8]], odds[3, pieces[at + 12]]
            near_weight, far_weight = weights[0, at], weights[1, at]
            for lane in range(len(near)):
                product = first[lane] * second[lane] * (third[lane] * fourth[lane])
                near[lane] += near_weight * product
                far[lane] += far_weight * product
