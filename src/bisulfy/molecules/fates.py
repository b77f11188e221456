"""Decides what becomes of each fragment. Other stages give evidence, and only this gives fates."""

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Records
from bisulfy.core.batches import Alignments, Fate, Placement
from bisulfy.core.profile import LibraryKind, Profile
from bisulfy.formats.bam import hts
from bisulfy.molecules.clones import are_by_products
from bisulfy.molecules.records import NO_AMPLICON
from bisulfy.options.call import CallOptions

# A read is unconverted if at least this many of its control cytosines, and over a tenth, remain.
_LEAST_UNCONVERTED, _MOST_UNCONVERTED_SHARE = 3, 0.1


def mates_to_use(alignments: Alignments, options: CallOptions) -> Bytes:
    """Give a bit for each mate, but not for one that differs too much if the other does not."""
    similar = _similar_mates(alignments, options)
    return np.where(similar, similar, np.uint8(2**alignments.mates - 1))


def decide_fates(
    alignments: Alignments, molecules: Records, profile: Profile, options: CallOptions
) -> Bytes:
    """Give each fragment the first fate whose rule it meets."""
    # Other tools mark duplicates by position, in amplicons too. We go by the kind of library.
    trusts_marks = profile.kind == LibraryKind.UNKNOWN and not (
        profile.umis or options.keep_duplicates
    )
    flags, placements = alignments.flags, alignments.placements
    rules = {
        Fate.SECONDARY: flags & hts.SECONDARY != 0,
        Fate.SUPPLEMENTARY: flags & hts.SUPPLEMENTARY != 0,
        Fate.UNMAPPED: flags & hts.UNMAPPED != 0,
        Fate.QC_FAILED: flags & hts.QC_FAILED != 0,
        Fate.DUPLICATE: trusts_marks & (flags & hts.DUPLICATE != 0),
        Fate.LOW_MAPQ: placements == Placement.UNSURE,
        Fate.TOO_SHORT: (placements == Placement.TOO_SHORT)
        | are_by_products(alignments, molecules, profile.products),
        Fate.AMBIGUOUS: placements == Placement.TIED,
        Fate.PRIMER_DIMER: molecules["only_primer"] == 1,
        Fate.OFF_TARGET: molecules["amplicon"] == NO_AMPLICON,
        Fate.LOW_IDENTITY: _similar_mates(alignments, options) == 0,
        Fate.UNCONVERTED: options.checks_conversion & _are_unconverted(molecules),
    }
    return np.select(list(rules.values()), list(map(np.uint8, rules)), np.uint8(Fate.USED))


def mark_copies(molecules: Records, copies: Bools) -> None:
    """Give their fate to the used molecules that have proved to be copies of others."""
    molecules["fate"][copies] = Fate.DUPLICATE


def _are_unconverted(molecules: Records) -> Bools:
    """Judge by the controls. Where these are too few and all remain, GpCs make up the number."""
    controls, unconverted, gpcs = (molecules[name] for name in ("controls", "unconverted", "gpcs"))
    all_remain = (unconverted == controls) & (molecules["gpcs_kept"] == gpcs)
    are_enough = unconverted + gpcs * all_remain >= _LEAST_UNCONVERTED
    return np.asarray(are_enough & (unconverted > _MOST_UNCONVERTED_SHARE * controls))


def _similar_mates(alignments: Alignments, options: CallOptions) -> Bytes:
    similar = (alignments.identities >= options.min_identity).view(np.uint8)
    bits: Bytes = similar if alignments.mates == 1 else similar[::2] + similar[1::2] * np.uint8(2)
    return bits
