"""Tells which strand bisulfite converted: from the aligner's tags, or else from the bases."""

import numpy as np

from bisulfy.arrays import Bools, Bytes, Ints
from bisulfy.batches import Alignments
from bisulfy.dna import A, C, G, Strand, T
from bisulfy.formats import hts
from bisulfy.formats.aligned.fields import tag_initials
from bisulfy.formats.aligned.loci import UNKNOWN_STRAND, LocusMap
from bisulfy.formats.aligned.records import Records
from bisulfy.jit import kernel

# How each tag begins for the top and the bottom strand, in BISCUIT's order of precedence.
_STRAND_TAGS = {b"YD": b"fr", b"ZS": b"+-", b"XG": b"CG"}


def tagged_strands(records: Records) -> tuple[Bytes, Bools]:
    """Give each record's strand or `UNKNOWN_STRAND`, and whether its bases were reversed."""
    *initials, read_conversion = tag_initials(records, (*_STRAND_TAGS, b"XR"))
    strands = np.full(len(records), UNKNOWN_STRAND, np.uint8)
    for found, (top, bottom) in reversed(list(zip(initials, _STRAND_TAGS.values(), strict=True))):
        strands[found == top] = Strand.TOP
        strands[found == bottom] = Strand.BOTTOM
    # Bismark's flag gives the bisulfite strand, not the direction, for complementary reads.
    genome_conversion = initials[-1]
    has_both = (read_conversion != 0) & (genome_conversion != 0)
    flagged = records.flags & hts.REVERSE != 0
    return strands, np.where(has_both, read_conversion != genome_conversion, flagged)


def infer_strands(batch: Alignments, locus_map: LocusMap) -> None:
    """Fill in unknown strands by whichever is commoner outside CpG, C read as T or G as A."""
    unknown = np.flatnonzero(batch.strands == UNKNOWN_STRAND)
    if not len(unknown):
        return
    reference, origins = locus_map.sequence
    votes = np.zeros(len(unknown), np.int64)
    _vote(batch, unknown, reference, origins, votes)
    # With no conversion to go by, take the library to be directional.
    first = unknown * batch.mates
    has_first = batch.first_block[first + 1] > batch.first_block[first]
    directional = np.where(
        has_first, batch.reverse[first], 1 - batch.reverse[first + batch.mates - 1]
    )
    batch.strands[unknown] = np.where(votes == 0, directional, votes < 0)


@kernel
def _vote(batch: Alignments, fragments: Ints, reference: Bytes, origins: Ints, votes: Ints) -> None:
    for number, fragment in enumerate(fragments):
        for read in range(fragment * batch.mates, (fragment + 1) * batch.mates):
            for block in range(batch.first_block[read], batch.first_block[read + 1]):
                bases = batch.bases[batch.starts[read] + batch.blocks[block, 0] :]
                around = reference[origins[batch.loci[fragment]] + batch.blocks[block, 1] - 1 :]
                vote = 0
                for place in range(batch.blocks[block, 2]):
                    before, here, after = around[place], around[place + 1], around[place + 2]
                    vote += (here == C) & (bases[place] == T) & (after != G)
                    vote -= (here == G) & (bases[place] == A) & (before != C)
                votes[number] += vote
