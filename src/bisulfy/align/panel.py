"""The loci laid end to end, and the seed index of their two converted strands."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.align.letters import BLANK, WORD, Text, copy_strand
from bisulfy.arrays import Bytes, Ints
from bisulfy.dna import Strand, T, as_array
from bisulfy.jit import kernel, step
from bisulfy.search import mix, scale_hash
from bisulfy.targets import Targets

_SPACER = b"N" * WORD
# How often two unrelated letters agree, given that half of all letters are T.
_CHANCE_MATCH = 0.375
_CHANCE_HITS_PER_SEED = 0.02
MIN_SEED, _MAX_SEED = 12, 3 * WORD


class Panel(NamedTuple):
    """The plus strand of all loci, with spacers. Locus `i` is `bases[starts[i]:ends[i]]`."""

    bases: Bytes
    starts: Ints
    ends: Ints

    @classmethod
    def of(cls, targets: Targets) -> Self:
        sequences = [locus.bases for locus in targets.loci]
        lengths = np.array([len(sequence) for sequence in sequences], np.int64)
        ends = np.cumsum(lengths + len(_SPACER))
        return cls(as_array(_SPACER.join([b"", *sequences, b""])), ends - lengths, ends)


class SeedIndex(NamedTuple):
    """The panel in three letters, then its reverse complement likewise, and where seeds lie.

    A segment, `starts[s]:ends[s]`, is one converted strand of one locus. With n loci, segment
    `i` is the top strand of locus `i`, and segment `2n - 1 - i` is its bottom strand.
    """

    text: Text
    starts: Ints
    ends: Ints
    seed_length: int
    first_in_bucket: NDArray[np.uint32]
    positions: NDArray[np.uint32]

    @classmethod
    def of(cls, panel: Panel, targets: Targets) -> Self:
        size = 2 * len(panel.bases)
        starts = np.concatenate([panel.starts, size - panel.ends[::-1]])
        ends = np.concatenate([panel.ends, size - panel.starts[::-1]])
        converted = [locus.converted for locus in targets.loci]
        wanted = [strand is not Strand.BOTTOM for strand in converted]
        wanted += [strand is not Strand.TOP for strand in reversed(converted)]
        seed_length = math.ceil(math.log(_CHANCE_HITS_PER_SEED / size, _CHANCE_MATCH))
        index = cls(
            Text.blank(size),
            starts,
            ends,
            min(max(seed_length, MIN_SEED), _MAX_SEED),
            np.zeros(max(size // 2, 1 << 16) + 2, np.uint32),
            np.empty(size, np.uint32),
        )
        _fill(index, panel.bases, np.flatnonzero(wanted))
        return index


@step
def bucket_of(text: Text, start: int, length: int, buckets: int) -> int:
    """Hash the seed at `start`, which three words cover."""
    hashed = np.uint64(0)
    for offset in (0, (length - WORD) >> 1, length - WORD):
        hashed = mix(hashed, text.words[np.uint64(start + offset)])
    return scale_hash(hashed, buckets)


@kernel
def _fill(index: SeedIndex, bases: Bytes, segments: Ints) -> None:
    """Convert the panel, and sort the seeds of `segments` into buckets by counting."""
    text, length, firsts = index.text, index.seed_length, index.first_in_bucket
    for flip in (False, True):
        copy_strand(bases, text.letters[flip * len(bases) :], flip, T, BLANK)
    # Counts go two places up, so that placing the seeds leaves each bucket's start behind.
    for placing in (False, True):
        for segment in segments:
            for start in range(index.starts[segment], index.ends[segment] - length + 1):
                if text.letters[start] != BLANK:
                    slot = bucket_of(text, start, length, len(firsts) - 2) + 2 - placing
                    if placing:
                        index.positions[firsts[slot]] = start
                    firsts[slot] += 1
        if not placing:
            for slot in range(1, len(firsts)):
                firsts[slot] += firsts[slot - 1]
