"""Decides what becomes of each fragment. Other stages give evidence, and only this gives fates."""

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Records
from bisulfy.core.batches import Alignments, Fate, Placement
from bisulfy.formats.bam import hts
from bisulfy.molecules.amplicons import NO_AMPLICON
from bisulfy.options.call import CallOptions

# A read is unconverted if at least this many of its control cytosines, and over a tenth, remain.
_LEAST_UNCONVERTED, _MOST_UNCONVERTED_SHARE = 3, 0.1


def reads_to_use(alignments: Alignments, options: CallOptions) -> Bools:
    """Leave out a mate that differs too much from the reference, if the other does not."""
    similar = alignments.identities >= options.min_identity
    if alignments.mates == 2:
        return similar | ~similar.reshape(-1, 2)[:, ::-1].ravel()
    return np.ones_like(similar)


def decide_fates(alignments: Alignments, molecules: Records, options: CallOptions) -> Bytes:
    """Give each fragment the first fate whose rule it meets."""
    flags, placements = alignments.flags, alignments.placements
    similar = alignments.identities >= options.min_identity
    unconverted = molecules["unconverted"]
    rules = {
        Fate.SECONDARY: flags & hts.SECONDARY != 0,
        Fate.SUPPLEMENTARY: flags & hts.SUPPLEMENTARY != 0,
        Fate.UNMAPPED: flags & hts.UNMAPPED != 0,
        Fate.QC_FAILED: flags & hts.QC_FAILED != 0,
        Fate.DUPLICATE: flags & hts.DUPLICATE != 0,
        Fate.LOW_MAPQ: placements == Placement.UNSURE,
        Fate.TOO_SHORT: placements == Placement.TOO_SHORT,
        Fate.AMBIGUOUS: placements == Placement.TIED,
        Fate.PRIMER_DIMER: molecules["only_primer"] == 1,
        Fate.OFF_TARGET: molecules["amplicon"] == NO_AMPLICON,
        Fate.LOW_IDENTITY: ~(
            similar[:: alignments.mates] | similar[alignments.mates - 1 :: alignments.mates]
        ),
        Fate.UNCONVERTED: options.conversion_check
        & (unconverted >= _LEAST_UNCONVERTED)
        & (unconverted > _MOST_UNCONVERTED_SHARE * molecules["controls"]),
    }
    return np.select(list(rules.values()), list(map(np.uint8, rules)), np.uint8(Fate.USED))
