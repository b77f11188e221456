"""The seed index of the two converted strands of all loci."""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.align.letters import BLANK, CONVERTED, WORD, ThreeLetters, copy_strand
from bisulfy.core.arrays import Bools, Bytes, Ints
from bisulfy.core.dna import C, G, Strand
from bisulfy.core.indexing import mix, scale_hash
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.targets.panel import Panel, Targets

# How often two unrelated letters agree, given that half of all letters are T.
_CHANCE_MATCH = 0.375
_CHANCE_HITS_PER_SEED = 0.02
MIN_SEED, _MAX_SEED = 12, 3 * WORD
_LEAST_BUCKETS = 1 << 16
_PIECE = 1 << 21


class SeedIndex(NamedTuple):
    """The panel in three letters, then its reverse complement likewise, and where seeds lie.

    A segment, `starts[s]:ends[s]`, is one converted strand of one locus. With n loci, segment
    `i` is the top strand of locus `i`, and segment `2n - 1 - i` is its bottom strand. `edges` are
    the starts and ends of all segments and amplicons, in order.

        reference   ..[top 0]..[top 1]....[bottom 1]..[bottom 0]..
        segment          0        1            2           3

    The seeds that hash to bucket `b` start at `positions[first_in_bucket[b] : ...[b + 1]]`.
    At most one seed starts at each letter, so `positions` is as long as the reference.

    Seeds take a CpG that is written with a code for a CpG, since an island written with YG would
    else have none. `scored` is the same as `reference`, but has such codes as unknown.
    """

    reference: ThreeLetters
    scored: Bytes
    is_decoy: Bools
    starts: Ints
    ends: Ints
    edges: Ints
    seed_length: int
    first_in_bucket: NDArray[np.uint32]
    positions: NDArray[np.uint32]

    @classmethod
    def of(cls, panel: Panel, targets: Targets) -> Self:
        size = 2 * len(panel.bases)
        starts = np.concatenate([panel.starts, size - panel.ends[::-1]])
        ends = np.concatenate([panel.ends, size - panel.starts[::-1]])
        bounds = panel.locate(targets, "start"), panel.locate(targets, "end")
        edges = np.sort(np.concatenate([starts, ends, *bounds, *(size - np.array(bounds))]))
        reference = scored = _three_letters(panel.bases, targets, starts, ends)
        if len(coded := panel.coded_cpgs(targets)):
            bases = panel.bases.copy()
            bases[coded], bases[coded + 1] = C, G
            reference = _three_letters(bases, targets, starts, ends)
        is_decoy = np.ones(len(targets.loci), np.bool_)
        is_decoy[[amplicon.locus for amplicon in targets.amplicons]] = False

        # Decoys are left out, so that they do not make a target's own reads harder to find.
        searched = size - 2 * int((panel.ends - panel.starts)[is_decoy].sum())
        length = math.ceil(math.log(_CHANCE_HITS_PER_SEED / searched, _CHANCE_MATCH))
        firsts = np.zeros(max(size // 2, _LEAST_BUCKETS) + 2, np.uint32)
        length, positions = min(max(length, MIN_SEED), _MAX_SEED), np.empty(size, np.uint32)
        is_decoy = np.concatenate([is_decoy, is_decoy[::-1]])
        index = cls(
            reference, scored.letters, is_decoy, starts, ends, edges, length, firsts, positions
        )
        # A counting sort, in pieces short enough for Ctrl-C to be heard between them.
        pieces = list(pairwise([*range(0, size - length, _PIECE), size - length]))
        for start, end in pieces:
            _sort_seeds(index, start, end, False)
        np.cumsum(firsts, out=firsts)
        for start, end in pieces:
            _sort_seeds(index, start, end, True)
        return index


def _three_letters(bases: Bytes, targets: Targets, starts: Ints, ends: Ints) -> ThreeLetters:
    """Convert both strands, but for those that a converted reference has lost."""
    both = ThreeLetters.blank(2 * len(bases))
    _convert(bases, both.letters)
    for top, locus in enumerate(targets.loci):
        if locus.converted is not None:
            lost = -1 - top if locus.converted is Strand.TOP else top
            both.letters[starts[lost] : ends[lost]] = BLANK
    return both


@inlined_step
def opposite_segment(index: SeedIndex, segment: int) -> int:
    """Give the other converted strand of a segment's locus."""
    return len(index.starts) - 1 - segment


@step
def bucket_of(sequence: ThreeLetters, start: int, length: int, buckets: int) -> int:
    """Hash the seed at `start`, which three words cover."""
    hashed = np.uint64(0)
    for offset in (0, (length - WORD) >> 1, length - WORD):
        hashed = mix(hashed, sequence.words[np.uint64(start + offset)])
    return scale_hash(hashed, buckets)


@kernel
def _convert(bases: Bytes, letters: Bytes) -> None:
    for flip in (False, True):
        copy_strand(bases, letters[flip * len(bases) :], flip, CONVERTED, BLANK)


@kernel
def _sort_seeds(index: SeedIndex, first: int, end: int, placing: bool) -> None:
    """Count the seeds of each bucket or, in a second pass, put them in their places.

    One array holds the counts, then the next free places, and at last the buckets' starts.
    That is why it has two slots more than there are buckets. With buckets of 2, 1 and 3 seeds:

        counted, two slots up       0 0 2 1 3
        summed                      0 0 2 3 6     slot b + 1 is where bucket b starts
        placed, one slot up         0 2 3 6 6     slot b is
    """
    firsts = index.first_in_bucket
    for start in range(first, end):
        if index.reference.letters[start] != BLANK:
            slot = (
                bucket_of(index.reference, start, index.seed_length, len(firsts) - 2) + 2 - placing
            )
            if placing:
                index.positions[firsts[slot]] = start
            firsts[slot] += 1
