"""Reads and alignments as flat arrays, the form in which they pass between stages.

A fragment is a single read or a pair. Read `m` of fragment `f` has the index `f * mates + m`.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import as_array

MAX_READ_LENGTH = 200_000
# Mates with more than this between them are not taken for one molecule.
MAX_MATE_DISTANCE = 5_000
PHRED_OFFSET = 33
# Stands for each base's quality where the file has none. It passes every quality threshold.
NO_QUALITY = 127


class Fate(IntEnum):
    """What became of a fragment. In lower case, these are columns of samples.tsv."""

    USED = 0
    UNCONVERTED = 1
    AMBIGUOUS = 2
    LOW_IDENTITY = 3
    PRIMER_DIMER = 4
    OFF_TARGET = 5
    TOO_SHORT = 6
    # These come from aligned input alone.
    UNMAPPED = 7
    LOW_MAPQ = 8
    DUPLICATE = 9
    QC_FAILED = 10
    SECONDARY = 11
    SUPPLEMENTARY = 12


FATE_COLUMNS = [fate.name.lower() for fate in Fate]


class Strings(NamedTuple):
    """A piece of text for each fragment, `text[starts[f]:ends[f]]`, or for none at all.

    `text` is read-only, and may be the very chunk of the file in which the pieces stood.
    """

    text: Bytes
    starts: Ints
    ends: Ints


NO_STRINGS = Strings(as_array(b""), np.empty(0, np.int64), np.empty(0, np.int64))


class Reads(NamedTuple):
    """A batch of reads as sequenced. Read `r` is `bases[starts[r]:ends[r]]`.

    `bases` is ASCII in either case, with any letters. `qualities` lies beside it, as Phred+33.
    Both arrays are read-only, as `dna.as_array` makes them. Reads do not share bytes.
    `names` are the header lines of first reads, with their comments and without the `@`.
    """

    bases: Bytes
    qualities: Bytes
    starts: Ints
    ends: Ints
    mates: int
    names: Strings = NO_STRINGS


class Alignments(NamedTuple):
    """A batch of reads laid along the plus strand of their loci, as a BAM file holds them.

    Per read:
        `bases[starts[r]:ends[r]]`, over ACGTN, and its Phred+33 `qualities`, both writable;
        `reverse`, 1 where these are the reverse complement of what was sequenced;
        `blocks[first_block[r]:first_block[r + 1]]`, its gapless stretches from left to right,
        each a row of (offset in the read, offset in the locus, length). An unaligned mate has none.
    Per fragment:
        `fates`, which is `USED` unless the fragment is already ruled out;
        `loci`, an index into `Targets.loci`; and `strands`, a `dna.Strand`.
    """

    bases: Bytes
    qualities: Bytes
    starts: Ints
    ends: Ints
    reverse: Bytes
    first_block: Ints
    blocks: Ints
    fates: Bytes
    loci: Ints
    strands: Bytes
    mates: int
