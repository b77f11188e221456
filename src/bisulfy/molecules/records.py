"""Molecules as arrays: a record for each, and a row of columns along the reference.

reference   A C G T T C A G - G C T A C G
read 1    a a C G T - T A G G G
read 2                  A G G G T T A T G
row           C G T - T A G   G T T A T G        the insertion has no column
          ^   ^                           ^
       left   start                   end = right
"""

from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bytes, Ints, Records

NO_AMPLICON = -1

# Bits of `ends`: a read starts at this end, which is then the molecule's own; a primer lies here.
LEFT_START, RIGHT_START, LEFT_PRIMER, RIGHT_PRIMER = 1, 2, 4, 8

# Bits of a column's class, on the converted strand. The first four say what the reference has: a
# cytosine outside CpG and GpC; one in GpC; T; A or G. KEPT is for a cytosine in the molecule,
# MISREAD for a substitution, MISMATCH for a well-read one, and GAPPED
# for a column deleted or beside an insertion.
CONTROL, GPC, THYMINE, PURINE, KEPT, MISREAD, MISMATCH, GAPPED = (1 << bit for bit in range(8))

MOLECULE = np.dtype(
    [
        # The fragment's number in the run, and its UMI as `prepare.umis` packs it.
        ("number", np.int64),
        ("umi", np.int64),
        # In the panel: the row's columns, and the molecule's ends with any unaligned read starts.
        ("start", np.int64),
        ("end", np.int64),
        ("left", np.int64),
        ("right", np.int64),
        ("sample", np.int32),
        ("amplicon", np.int32),
        # The row holds this many CpGs, from `first_site` on.
        ("sites", np.int32),
        ("first_site", np.int32),
        # The row's CONTROL and GPC columns, those of each that read as methylated, and its
        # mismatches. Where only one of CHG and CHH is asked for, its columns are not counted.
        ("controls", np.int32),
        ("unconverted", np.int32),
        ("gpcs", np.int32),
        ("gpcs_kept", np.int32),
        ("mismatches", np.int32),
        # The columns at each end of the row that may lie under a primer that was not given.
        ("left_margin", np.int8),
        ("right_margin", np.int8),
        ("fate", np.int8),
        ("strand", np.int8),
        # Whether read 1 ran against the plus strand, and a bit for each mate that is in the row.
        ("reverse", np.int8),
        ("mates", np.int8),
        ("ends", np.int8),
        ("gapped", np.int8),
        # Whether nothing of it lies between an amplicon's primers.
        ("only_primer", np.int8),
        # Its library's `LibraryKind`.
        ("library", np.int8),
    ],
    align=True,
)


class Molecules(NamedTuple):
    """A batch of fragments with their mates merged, and a `MOLECULE` record for each.

    Row `m` is `offsets[m]:offsets[m + 1]` of the other arrays, and is empty without an amplicon.
    A column has a base of the plus strand, N or `DELETED`; a Phred+33 quality; and a class.
    """

    records: Records
    offsets: Ints
    bases: Bytes
    qualities: Bytes
    classes: Bytes
