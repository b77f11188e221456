"""The rule that calls cytosines outside CpG. They are so many that each column gets a byte."""

from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bytes, Ints, Records
from bisulfy.core.batches import Alignments
from bisulfy.core.chemistry import LETTERS, METHYLATED, UNMETHYLATED, Chemistry
from bisulfy.core.dna import DELETED, N
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.molecules.records import GAPPED, LEFT_PRIMER, RIGHT_PRIMER, Molecules
from bisulfy.molecules.rows import CLEAR_QUALITY, byte_letters
from bisulfy.targets.contexts import IN_GCH, context_of
from bisulfy.targets.panel import Panel

# A column's byte has a bit for each thing that is counted there. The first two are the state.
#   ALTERED       well-read bases show that the molecule lacks the cytosine, or its context;
#   FACING        the cytosine is the other strand's, and the base that faces it is well read;
#   FACING_T      and shows that it is a T, which its own strand cannot tell from conversion;
#   two bits      the state again, within a primer's length of an end of an amplicon's read;
#   UNDER_PRIMER  and a primer lies at that end.
STATE = METHYLATED | UNMETHYLATED
ALTERED, FACING, FACING_T, UNDER_PRIMER = 4, 8, 16, 128
END_SHIFT = 5
# A context reaches this far from its cytosine.
_REACH = 2
# An instrument miscounts a run by up to this much.
_MOST_MISCOUNT = 2


class CytosineCalls(NamedTuple):
    """A byte for each column of each molecule's row, which is 0 where there is no cytosine."""

    offsets: Ints
    columns: Bytes


def call_cytosines(
    alignments: Alignments, molecules: Molecules, panel: Panel, chemistry: Chemistry, wanted: int
) -> CytosineCalls:
    """Call the `wanted` contexts in every molecule that has an amplicon, whatever its fate."""
    columns = np.empty(len(molecules.bases), np.uint8)
    # Holds one row and its qualities at a time, with room for the context of its ends.
    padded = np.empty((2, np.diff(molecules.offsets).max(initial=0) + 2 * _REACH), np.uint8)
    _call_cytosines(alignments, molecules, panel, chemistry, wanted, padded, columns)
    return CytosineCalls(molecules.offsets, columns)


@kernel
def _call_cytosines(
    alignments: Alignments,
    molecules: Molecules,
    panel: Panel,
    chemistry: Chemistry,
    wanted: int,
    padded: Bytes,
    columns: Bytes,
) -> None:
    row, qualities = padded[0], padded[1]
    for m, molecule in enumerate(molecules.records):
        first, last = molecules.offsets[m], molecules.offsets[m + 1]
        if first == last:
            continue
        _pad(molecules.bases[first:last], row)
        _pad(molecules.qualities[first:last], qualities)
        reference, strand = panel.bases[molecule["start"] - _REACH :], int(molecule["strand"])
        if molecule["gapped"]:
            shift = panel.starts[alignments.loci[m]] - molecule["start"]
            gaps, own = molecules.classes[first:last], row[_REACH : _REACH + last - first]
            _mend_runs(alignments, molecules.records, m, shift, reference[_REACH:], gaps, own)
        calls = columns[first:last]
        _call_own(row, qualities, reference, strand, chemistry, np.uint8(wanted), calls)
        _add_facing(row[_REACH:], qualities[_REACH:], reference, strand, np.uint8(wanted), calls)
        left, right = molecule["left_margin"], len(calls) - molecule["right_margin"]
        _mark_end(calls[: min(left, len(calls))], molecule["ends"] & LEFT_PRIMER != 0)
        _mark_end(calls[max(right, 0) :], molecule["ends"] & RIGHT_PRIMER != 0)


@inlined_step
def _pad(given: Bytes, padded: Bytes) -> None:
    inner = padded[_REACH:]
    for i in range(len(given)):
        inner[i] = given[i]
    for i in range(_REACH):
        padded[i] = inner[len(given) + i] = N


@inlined_step
def _along(bases: Bytes, strand: int) -> tuple[Bytes, Bytes, Bytes, Bytes]:
    """View padded bases from one before each column to two after it, along a strand."""
    onward = 1 - 2 * strand
    return (
        bases[_REACH - onward :],
        bases[_REACH:],
        bases[_REACH + onward :],
        bases[_REACH + 2 * onward :],
    )


@step
def _call_own(
    row: Bytes,
    qualities: Bytes,
    reference: Bytes,
    strand: int,
    chemistry: Chemistry,
    wanted: np.uint8,
    calls: Bytes,
) -> None:
    """Call a cytosine where the molecule has C or T, and its Gs put that in the same context.

        reference   C A G     C A G     C A G     C A G     G C A     G C A
        molecule    T A G     C T G     C G G     C A A     G C N     A C A
        call        converted kept      none      none      kept      none

    Conversion neither makes nor takes a G, so this favours no state.
    """
    cytosine, thymine, guanine, _ = byte_letters(strand)
    kept, converted = np.uint8(chemistry.kept), np.uint8(chemistry.converted)
    before, here, after, third = _along(reference, strand)
    shown_before, shown, shown_after, shown_third = _along(row, strand)
    read_before, read_as, read_after, read_third = _along(qualities, strand)
    for i in range(len(calls)):
        context = context_of(before[i], here[i], after[i], third[i], strand, wanted)
        in_gpc, base = context == IN_GCH, shown[i]
        # Besides the next base, one other decides the context.
        other = shown_before[i] if in_gpc else shown_third[i]
        read_other = read_before[i] if in_gpc else read_third[i]
        moved = (other == guanine) != (in_gpc | (third[i] == guanine))
        moved &= (other != N) & (other != DELETED)
        in_cpg = shown_after[i] == guanine
        lacking = (base != cytosine) & (base != thymine)
        altered = lacking & (read_as[i] >= CLEAR_QUALITY)
        altered |= in_cpg & (read_after[i] >= CLEAR_QUALITY)
        altered |= moved & (read_other >= CLEAR_QUALITY)
        state = kept if base == cytosine else converted
        state = np.uint8(ALTERED * altered) if lacking | in_cpg | moved else state
        calls[i] = state if (context != 0) & (base != N) else np.uint8(0)


@step
def _add_facing(
    row: Bytes, qualities: Bytes, reference: Bytes, strand: int, wanted: np.uint8, calls: Bytes
) -> None:
    """Tell, of the other strand's cytosines, whether the molecule faces them with a G or an A."""
    adenine = byte_letters(strand)[3]
    before, here, after, third = _along(reference, 1 - strand)
    for i in range(len(calls)):
        context = context_of(before[i], here[i], after[i], third[i], 1 - strand, wanted)
        facing = np.uint8(FACING | FACING_T if row[i] == adenine else FACING)
        clear = (context != 0) & (row[i] != N) & (qualities[i] >= CLEAR_QUALITY)
        calls[i] |= facing if clear else np.uint8(0)


@inlined_step
def _mark_end(calls: Bytes, has_primer: bool) -> None:
    for i in range(len(calls)):
        state = calls[i] & STATE
        calls[i] |= state << END_SHIFT | UNDER_PRIMER * (has_primer and state != 0)


@inlined_step
def _mend_runs(
    alignments: Alignments,
    molecules: Records,
    m: int,
    shift: int,
    reference: Bytes,
    classes: Bytes,
    row: Bytes,
) -> None:
    """Go through a molecule's gaps. Its locus starts at `shift` in its `row`."""
    strand = int(molecules[m]["strand"])
    for mate in range(alignments.mates):
        read = m * alignments.mates + mate
        bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
        blocks = alignments.blocks[alignments.first_block[read] : alignments.first_block[read + 1]]
        for i in range(1, len(blocks) * (molecules[m]["mates"] >> mate & 1)):
            # The first base of the read and of the row past the block that the strand begins with.
            place = blocks[i, 0] - 1 if strand else blocks[i - 1, 0] + blocks[i - 1, 2]
            column = (blocks[i, 1] - 1 if strand else blocks[i - 1, 1] + blocks[i - 1, 2]) + shift
            lost = blocks[i, 1] - blocks[i - 1, 1] - blocks[i, 0] + blocks[i - 1, 0]
            if 0 <= column < len(row) and classes[column] & GAPPED and abs(lost) <= _MOST_MISCOUNT:
                _mend_run(bases, place, reference, column, max(lost, 0), strand, row)


@step
def _mend_run(
    bases: Bytes, place: int, reference: Bytes, column: int, lost: int, strand: int, row: Bytes
) -> None:
    """Read a miscounted run of C and T from both its ends, and not in between.

    A gap is put at the start of its run, which suits the CpG at its end and not the GpC there:

        reference   G C T C T C G      G - C T C G
        read        G - C T T T G      G C T T T G
        row         G C N N N T G      G   C N T G
    """
    cytosine, thymine, guanine, _ = LETTERS[strand]
    onward, length = 1 - 2 * strand, 0
    while reference[column + length * onward] in (cytosine, thymine):
        length += 1
        if not 0 <= column + length * onward < len(row):
            break
    if length <= lost or bases[place] not in (cytosine, thymine):
        return
    hidden = row[column + lost * onward] == N
    for i in range(1, length - 1):
        row[column + i * onward] = N
    in_cpg = 0 <= place + onward < len(bases) and bases[place + onward] == guanine
    row[column] = N if hidden or in_cpg else bases[place]
