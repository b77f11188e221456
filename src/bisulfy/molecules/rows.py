"""Lays each fragment on the reference as one row of columns, and counts its control cytosines.

reference   A C G T T C A G - G C T A C G
read 1      A C G T - T A G G G
read 2                  A G G G T T A T G
row         A C G T - T A G   G T T A T G      the insertion has no column
"""

from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Ints, Records, records
from bisulfy.core.batches import PHRED_OFFSET, Alignments
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import DELETED, N
from bisulfy.core.jit import kernel, step
from bisulfy.molecules.amplicons import assign_amplicons
from bisulfy.molecules.fates import decide_fates, reads_to_use
from bisulfy.options.call import CallOptions
from bisulfy.targets.sites import SiteIndex

_LONG_RUN, _SURE_QUALITY = 4, PHRED_OFFSET + 30
_FIELDS = (
    "sample number fate amplicon only_primer strand reverse start end first_site sites "
    "controls unconverted gpcs gpcs_kept"
)


class Molecules(NamedTuple):
    """A batch of fragments with their mates merged.

    Row `m`, `bases[offsets[m]:offsets[m + 1]]`, has a base of the plus strand, N or `DELETED` for
    each column `start:end` of the panel. One that has no `amplicon` is empty. `records[m]` has:
        `sample`; `number`, the fragment's in its source; and `fate`;
        `only_primer`, if nothing of it lies between an amplicon's primers;
        `strand`, and `reverse`, if read 1 ran against the plus strand;
        `sites`, the number of CpGs in the row, from `first_site` on;
        `controls`, its cytosines outside CpG and GpC, and those `unconverted`; likewise `gpcs`.
    `merged` tells which reads of the batch went into the rows.
    """

    records: Records
    offsets: Ints
    bases: Bytes
    qualities: Bytes
    merged: Bools


def build_molecules(
    alignments: Alignments, samples: Ints, numbers: Ints, index: SiteIndex, options: CallOptions
) -> Molecules:
    """Give every fragment its fate and, if it has an amplicon, its row."""
    about = records(len(samples), _FIELDS)
    about["sample"], about["number"] = samples, numbers
    used = reads_to_use(alignments, options)
    assign_amplicons(alignments, used, index, about)

    offsets = np.concatenate([[0], np.cumsum(about["end"] - about["start"])])
    rows = np.full(offsets[-1], N, np.uint8), np.full(offsets[-1], PHRED_OFFSET, np.uint8)
    molecules = Molecules(about, offsets, *rows, used)
    if options.min_quality or options.ignore_5p or options.ignore_3p:
        alignments = alignments._replace(bases=alignments.bases.copy())
        _mask(alignments, options.min_quality, options.ignore_5p, options.ignore_3p)
    _project(alignments, index, molecules)
    about["fate"] = decide_fates(alignments, about, options)
    return molecules


@kernel
def _mask(alignments: Alignments, min_quality: int, ignore_5p: int, ignore_3p: int) -> None:
    """Hide the telling bases that the user distrusts. A read's 3' end is where its match ends."""
    blocks = alignments.blocks
    for read in range(len(alignments.starts)):
        first, last = alignments.first_block[read], alignments.first_block[read + 1] - 1
        if first > last:
            continue
        start, end = alignments.starts[read], alignments.ends[read]
        left, right = start + ignore_5p, start + blocks[last, 0] + blocks[last, 2] - ignore_3p
        if alignments.reverse[read]:
            left, right = start + blocks[first, 0] + ignore_3p, end - ignore_5p
        kept, converted, _, _ = LETTERS[alignments.strands[read // alignments.mates]]
        for i in range(start, end):
            trusted = left <= i < right and alignments.qualities[i] >= PHRED_OFFSET + min_quality
            if not trusted and alignments.bases[i] in (kept, converted):
                alignments.bases[i] = N


@kernel
def _project(alignments: Alignments, index: SiteIndex, molecules: Molecules) -> None:
    for fragment, molecule in enumerate(molecules.records):
        row_start, row_end = molecules.offsets[fragment], molecules.offsets[fragment + 1]
        if row_start == row_end:
            continue
        row, row_qualities = molecules.bases[row_start:row_end], molecules.qualities[row_start:]
        shift = index.panel.starts[alignments.loci[fragment]] - molecule["start"]
        for mate in range(alignments.mates):
            read = fragment * alignments.mates + mate
            if molecules.merged[read]:
                _project_read(alignments, read, molecule["strand"], shift, row, row_qualities)
                # Where read 1 is not used, it would have run the other way from its mate.
                if not (mate and molecules.merged[read - 1]):
                    molecule["reverse"] = alignments.reverse[read] ^ mate
        reference = index.panel.bases[molecule["start"] - 1 :]
        _count_controls(row, reference, molecules.records, fragment)


@step
def _project_read(
    alignments: Alignments, read: int, bottom: int, shift: int, row: Bytes, row_qualities: Bytes
) -> None:
    """Add one mate to a row, in which its locus starts at `shift`."""
    start, end = alignments.starts[read], alignments.ends[read]
    bases, qualities = alignments.bases[start:end], alignments.qualities[start:end]
    blocks = alignments.blocks[alignments.first_block[read] : alignments.first_block[read + 1]]
    reached = len(row)
    for i in range(len(blocks)):
        left = blocks[i, 1] + shift
        right, to_read = left + blocks[i, 2], blocks[i, 0] - left
        for column in range(max(reached, 0), min(left, len(row))):
            row[column] = DELETED if row[column] == N else row[column]
        reached = right
        if _ends_in_doubtful_cytosine(bases, qualities, blocks, i, bottom):
            left, right = left + bottom, right - 1 + bottom
        left, right = max(left, 0), min(right, len(row))
        if left < right:
            source = left + to_read
            _merge(bases[source:], qualities[source:], row[left:right], row_qualities[left:])


@step
def _ends_in_doubtful_cytosine(
    bases: Bytes, qualities: Bytes, blocks: Ints, i: int, bottom: int
) -> bool:
    """Tell whether a block ends in a C or T that may not be what its column says.

    That is so if the read goes on with unaligned bases other than G, or if it stops after a
    poorly read run of Ts, whose length no later base confirms.

        reference   A C G T      A C - G      T T T T C G
        read        A C a a      A C A G      T T T T T        (one T too many, or a converted C?)
    """
    kept, converted, guanine, _ = LETTERS[bottom]
    last = blocks[i, 0] if bottom else blocks[i, 0] + blocks[i, 2] - 1
    onward = 1 - 2 * bottom
    if bases[last] not in (kept, converted):
        return False
    if not 0 <= last + onward < len(bases):
        run = 0
        while (
            run < min(_LONG_RUN, len(bases) - 1) and bases[last - (run + 1) * onward] == converted
        ):
            run += 1
        return bool(run == _LONG_RUN and qualities[last - onward] < _SURE_QUALITY)
    if not 0 <= i + onward < len(blocks):
        return True
    inserted = not 0 <= last + onward - blocks[i + onward, 0] < blocks[i + onward, 2]
    return bool(inserted and bases[last + onward] != guanine)


@step
def _merge(bases: Bytes, qualities: Bytes, row: Bytes, row_qualities: Bytes) -> None:
    """Add a mate to a row. The better quality wins a disagreement, and a tie leaves N."""
    for i in range(len(row)):
        new, old = bases[i], row[i]
        quality, old_quality = qualities[i], row_qualities[i]
        wins = (new != N) & ((old == N) | (old == DELETED) | (quality > old_quality))
        ties = (new != N) & (new != old) & (quality == old_quality)
        row[i] = new if wins else np.uint8(N) if ties else old
        row_qualities[i] = quality if wins else old_quality


@step
def _count_controls(row: Bytes, reference: Bytes, records: Records, fragment: int) -> None:
    """Count the cytosines outside CpG, in GpC and not. `reference` starts a base before the row.

    One that the read follows with a G, or with nothing, could be a CpG's, and is skipped.
    """
    record = records[fragment]
    bottom = record["strand"]
    kept, converted, guanine, _ = LETTERS[bottom]
    shown, shown_next = row[bottom:], row[1 - bottom :]
    at, onward = 1 + bottom, 1 - 2 * bottom
    before, here, after = reference[at - onward :], reference[at:], reference[at + onward :]
    controls = unconverted = gpcs = gpcs_kept = np.int32(0)
    for i in range(len(row) - 1):
        is_kept, following = shown[i] == kept, shown_next[i]
        counts = (here[i] == kept) & (after[i] != guanine) & (is_kept | (shown[i] == converted))
        counts &= (following != guanine) & (following != N) & (following != DELETED)
        in_gpc = before[i] == guanine
        controls = np.int32(controls + (counts & ~in_gpc))
        unconverted = np.int32(unconverted + (counts & ~in_gpc & is_kept))
        gpcs = np.int32(gpcs + (counts & in_gpc))
        gpcs_kept = np.int32(gpcs_kept + (counts & in_gpc & is_kept))
    record["controls"], record["unconverted"] = controls, unconverted
    record["gpcs"], record["gpcs_kept"] = gpcs, gpcs_kept
