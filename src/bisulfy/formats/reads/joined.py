"""Notices a file of first reads and a file of second reads that were joined end to end.

The names of the file's first few reads are looked for among all the rest. A name that recurs
proves nothing, as runs are often renumbered before they are joined. So the later read must either
be marked as the other mate, or look like it: where one mate has lost its Cs, the other lacks Gs.

    read     1  2  3  4 ... 1  2  3  4
    lacks    C  C  G  C     G  G  C  G      mates
    lacks    C  C  G  C     C  G  G  C      another run
"""

import threading
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import Reads
from bisulfy.core.dna import CLEAN, C, G
from bisulfy.core.errors import InputError
from bisulfy.core.jit import kernel, step
from bisulfy.formats.keys import text_keys

# Unmarked reads are judged in blocks. Of two unrelated runs, one block in a million has so many
# opposites by chance.
_BLOCK = 32
_OPPOSITES_OF_MATES = 29
_SPACE, _SLASH, _DOT, _COLON, _ZERO, _ONE, _TWO, _NINE, _NO, _YES = b" /.:0129NY"


class JoinedMates:
    """Checks the batches of a file that begins with `head`, in any order and from any thread."""

    def __init__(self, head: Reads, path: Path) -> None:
        keys, self._marks = _identify(head)
        # The head of a small file may reach into its second half.
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        distinct = firsts[firsts == np.arange(len(firsts))]
        self._order = keys[distinct].argsort()
        self._keys = keys[self._order]
        skews = _skews(head, distinct)
        self._skews = skews * (np.count_nonzero(skews) >= _OPPOSITES_OF_MATES)
        self._blocks = (np.cumsum(skews != 0) - 1) // _BLOCK
        self._opposites: Counter[int] = Counter()
        self._path, self._lock = path, threading.Lock()

    def checked(self, parse: Callable[[], Reads], before: int) -> Reads:
        """Parse a batch that follows `before` reads, and refuse it if it has mates of the first."""
        reads = parse()
        keys, marks = _identify(reads)
        places = self._keys[:-1].searchsorted(keys)
        later = np.flatnonzero(self._keys[places] == keys)
        earlier = self._order[places[later]]
        opposed = _skews(reads, later) * self._skews[earlier] < 0
        # Mates lie the same distance apart, so each run that was joined is judged by itself.
        groups = (before + later - earlier) * len(self._blocks) + self._blocks[earlier]
        found, counts = (a.tolist() for a in np.unique(groups[opposed], return_counts=True))
        with self._lock:
            self._opposites.update(dict(zip(found, counts, strict=True)))
            look_like_mates = any(self._opposites[group] >= _OPPOSITES_OF_MATES for group in found)
        if look_like_mates or (marks[later] + self._marks[earlier] == _ONE + _TWO).any():
            problem = "has first and second reads joined end to end, which would count twice"
            raise InputError(self._path, f"{problem}; give the two mates' files apart")
        return reads


def _identify(reads: Reads) -> tuple[Ints, Ints]:
    """Give a key that mates share, and the digit that marks each read as a mate, or 0."""
    ends, marks = np.zeros((2, len(reads.starts)), np.int64)
    _find_marks(*reads.names, ends, marks)
    return text_keys(reads.names._replace(ends=ends)), marks


def _skews(reads: Reads, chosen: Ints) -> Ints:
    skews = np.zeros(len(chosen), np.int64)
    _compare_c_with_g(reads.bases, reads.starts[chosen], reads.ends[chosen], skews)
    return skews


@kernel
def _find_marks(text: Bytes, starts: Ints, ends: Ints, id_ends: Ints, marks: Ints) -> None:
    """Find where the part of each name that mates share ends, and the digit that they do not.

    r7/2        SRR7.5.2 len=99        r7 2:N:0:ACGT        SRR7.2
    -- ^        ------ ^               -- ^                 ------  has no mark
    """
    for read in range(len(starts)):
        name, end = text[starts[read] : ends[read]], 0
        while end < len(name) and name[end] > _SPACE:
            end += 1
        if end > 2 and name[end - 1] in (_ONE, _TWO) and _is_before_mark(name[: end - 1]):
            marks[read], end = name[end - 1], end - 2
        elif _is_illumina_comment(name[end + 1 :]):
            marks[read] = name[end + 1]
        id_ends[read] = starts[read] + end


@step
def _is_illumina_comment(text: Bytes) -> bool:
    return (
        len(text) > 2 and text[0] in (_ONE, _TWO) and text[1] == _COLON and text[2] in (_NO, _YES)
    )


@step
def _is_before_mark(name: Bytes) -> bool:
    """Tell whether a name ends in a slash, or in a number between dots."""
    at = len(name) - 2
    while at > 0 and _ZERO <= name[at] <= _NINE:
        at -= 1
    return bool(
        name[-1] == _SLASH or (name[-1] == _DOT and name[at] == _DOT and at < len(name) - 2)
    )


@kernel
def _compare_c_with_g(bases: Bytes, starts: Ints, ends: Ints, skews: Ints) -> None:
    """Give 1 to a read with far more Cs than Gs, and -1 to one with far fewer."""
    for read in range(len(starts)):
        cytosines = guanines = 0
        for base in bases[starts[read] : ends[read]]:
            cytosines += CLEAN[base] == C
            guanines += CLEAN[base] == G
        skews[read] = int(2 * cytosines > 3 * guanines) - int(2 * guanines > 3 * cytosines)
