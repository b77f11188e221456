"""Scores a primer at each place of a sequence, from its 3' end backwards for as long as that pays.

sequence   G A G T T A G G A T A G T G A G T T A G|A T G ...
primer     c t c g g A G G A T A G T G A G T T A G|                a tail costs nothing
                     ^ outer                      ^ inner
"""

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import as_array
from bisulfy.core.jit import kernel
from bisulfy.formats.tables.amplicons import MIN_PRIMER_BASES

# A matching base scores 1, which in three letters is about the natural log of its odds.
_MISMATCH_SCORE = -2
_MIN_SCORE = MIN_PRIMER_BASES
# Up to this many mismatches still belong to the primer, and are not the start of a tail.
_MAX_MISMATCHES = 2


def primer_sites(text: bytes, letters: bytes, rightward: bool, edges: Ints) -> Ints:
    """Give three rows: the `edges` at which a primer's 3' end fits, its outer edges, its scores."""
    sites = np.empty((3, len(edges)), np.int64)
    from_3p = letters[::-1] if rightward else letters
    count = _write_sites(as_array(text), as_array(from_3p), rightward, edges, sites)
    return sites[:, :count]


@kernel
def _write_sites(text: Bytes, letters: Bytes, rightward: bool, edges: Ints, sites: Ints) -> int:
    count, direction = 0, -1 if rightward else 1
    for edge in edges:
        score = best = length = mismatches = 0
        for i in range(len(letters)):
            place = edge - rightward + direction * i
            differs = not 0 <= place < len(text) or text[place] != letters[i]
            score, mismatches = score + (_MISMATCH_SCORE if differs else 1), mismatches + differs
            if score > best:
                best, length = score, i + 1
            if max(best, score + len(letters) - i - 1) < _MIN_SCORE:
                break
        if best >= _MIN_SCORE:
            length = len(letters) if mismatches <= _MAX_MISMATCHES else length
            sites[0, count], sites[1, count] = edge, edge + direction * length
            sites[2, count], count = best, count + 1
    return count
