"""The one rule that calls a CpG, and the arrays of calls that every output takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import Alignments, Fate
from bisulfy.core.chemistry import LETTERS, NO_CALL, Chemistry
from bisulfy.core.dna import DELETED, N
from bisulfy.core.jit import kernel, step
from bisulfy.molecules.records import GAPPED, LEFT_PRIMER, RIGHT_PRIMER, Molecules
from bisulfy.molecules.rows import CLEAR_QUALITY
from bisulfy.targets.sites import SiteIndex

# Bits of a call's evidence on whether the sample has a CpG there at all:
#   CLEAR       both columns are well read;
#   DESTROYED   and a substitution or a gap has destroyed the CpG;
#   TRANSITION  by a change that the other strand cannot tell from conversion;
#   RESIZED     the run of Ts that ends at the CpG has a gap, so its last T may be no converted C;
#   NEAR_END    it lies within a primer's length of an end of an amplicon's read;
#   PRIMED      and a primer lies at that end.
CLEAR, DESTROYED, TRANSITION, RESIZED, NEAR_END, PRIMED = (1 << bit for bit in range(6))
MAX_CYCLE = 1_000


class Calls(NamedTuple):
    """What each molecule shows at each CpG that it spans, in the order of the panel.

    Molecule `m` has the calls `offsets[m]:offsets[m + 1]`. A call has a site, which is an index
    into `SiteIndex.cpgs`; a state of `chemistry`, which may be `NO_CALL`; and its evidence.
    """

    offsets: Ints
    sites: NDArray[np.int32]
    states: Bytes
    evidence: Bytes


class CycleCalls(NamedTuple):
    """The calls of each mate alone: `mate * MAX_CYCLE + cycle`, with its sample and state."""

    samples: NDArray[np.int32]
    cycles: NDArray[np.int32]
    states: Bytes


def call_molecules(molecules: Molecules, index: SiteIndex, chemistry: Chemistry) -> Calls:
    """Call every molecule that has an amplicon, whatever its fate."""
    offsets = np.concatenate([[0], np.cumsum(molecules.records["sites"], dtype=np.int64)])
    calls = Calls(offsets, np.empty(offsets[-1], np.int32), *np.empty((2, offsets[-1]), np.uint8))
    _call_molecules(molecules, index.cpgs, chemistry, calls)
    return calls


def call_cycles(
    alignments: Alignments, molecules: Molecules, index: SiteIndex, chemistry: Chemistry
) -> CycleCalls:
    """Call each mate of the used molecules as it was sequenced, hidden bases and all."""
    # A mate meets each of its molecule's sites once at most.
    room = alignments.mates * molecules.records["sites"].sum()
    calls = CycleCalls(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room, np.uint8))
    count = _call_cycles(alignments, molecules, index, chemistry, calls)
    return CycleCalls(calls.samples[:count], calls.cycles[:count], calls.states[:count])


@step
def _state(bases: Bytes, column: int, strand: int, chemistry: Chemistry) -> int:
    """Call the CpG at `column` only if its converted strand reads CG or TG, or ends at the C.

        reference   C G G     C G G     C G G     C G G     C G G
        molecule    C G G     T G G     T A G     C - G     C N N
        call        kept      converted none      kept      kept

    A G lost from CGG leaves the CpG whole, though the gap is put in its column.
    """
    letters = LETTERS[strand]
    shown, partner, onward = bases[column + strand], column + 1 - strand, 1 - 2 * strand
    while bases[partner] == DELETED and 0 <= partner + onward < len(bases):
        partner += onward
    state = chemistry.kept * (shown == letters.cytosine)
    state += chemistry.converted * (shown == letters.converted)
    return int(state if bases[partner] in (letters.guanine, N) else NO_CALL)


@step
def _evidence(
    row: Bytes, qualities: Bytes, classes: Bytes, column: int, strand: int, state: int
) -> int:
    clear = min(qualities[column], qualities[column + 1]) >= CLEAR_QUALITY
    if state != NO_CALL:
        return CLEAR if clear else 0
    shown, partner = row[column + strand], row[column + 1 - strand]
    parted = classes[column] & classes[column + 1] & GAPPED
    if not clear or (N in (shown, partner) and not parted):
        return 0
    return int(CLEAR | DESTROYED | TRANSITION * (partner == LETTERS[strand].adenine))


@step
def _gap_in_run(row: Bytes, qualities: Bytes, classes: Bytes, cytosine: int, strand: int) -> int:
    """Give the quality of a gap in the run of Ts that ends at `cytosine`, or 0 if it has none.

        reference   A G T C G
        molecule    A G - T G        an unmethylated CpG that lost a T, or an allele without the C

    A gap is put at the start of its run, and the run is as well read as its worst base.
    """
    letters, column, worst = LETTERS[strand], cytosine, qualities[cytosine]
    while 0 <= column < len(row):
        worst = min(worst, qualities[column])
        if classes[column] & GAPPED:
            return int(worst)
        if column != cytosine and row[column] != letters.converted:
            break
        column += 2 * strand - 1
    return 0


@kernel
def _call_molecules(molecules: Molecules, cpgs: Ints, chemistry: Chemistry, calls: Calls) -> None:
    for m, molecule in enumerate(molecules.records):
        left, right, strand = molecules.offsets[m], molecules.offsets[m + 1], molecule["strand"]
        row, qualities = molecules.bases[left:right], molecules.qualities[left:right]
        classes = molecules.classes[left:right]
        for i in range(molecule["sites"]):
            call, site = calls.offsets[m] + i, molecule["first_site"] + i
            column = cpgs[site] - molecule["start"]
            state = _state(row, column, strand, chemistry)
            evidence = _evidence(row, qualities, classes, column, strand, state)
            if molecule["gapped"] and state != NO_CALL:
                quality = _gap_in_run(row, qualities, classes, column + strand, strand)
                if quality:
                    evidence = RESIZED | evidence * (quality >= CLEAR_QUALITY)
            if column + strand < molecule["left_margin"]:
                evidence |= NEAR_END | PRIMED * (molecule["ends"] & LEFT_PRIMER != 0)
            if column + strand >= len(row) - molecule["right_margin"]:
                evidence |= NEAR_END | PRIMED * (molecule["ends"] & RIGHT_PRIMER != 0)
            calls.sites[call], calls.states[call], calls.evidence[call] = site, state, evidence


@kernel
def _call_cycles(
    alignments: Alignments,
    molecules: Molecules,
    index: SiteIndex,
    chemistry: Chemistry,
    calls: CycleCalls,
) -> int:
    count = 0
    for read in range(len(alignments.starts)):
        fragment, mate = divmod(read, alignments.mates)
        molecule = molecules.records[fragment]
        if molecule["fate"] != Fate.USED or not molecule["mates"] >> mate & 1:
            continue
        bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
        cpgs = index.cpgs[molecule["first_site"] :][: molecule["sites"]]
        origin, strand, i = index.panel.starts[alignments.loci[fragment]], molecule["strand"], 0
        for block in range(alignments.first_block[read], alignments.first_block[read + 1]):
            left = alignments.blocks[block, 1] + origin
            while i < len(cpgs) and cpgs[i] + 1 < left + alignments.blocks[block, 2]:
                place = alignments.blocks[block, 0] + cpgs[i] - left
                cycle = place + strand
                cycle = len(bases) - 1 - cycle if alignments.reverse[read] else cycle
                if cpgs[i] >= left and cycle < MAX_CYCLE:
                    calls.samples[count] = molecule["sample"]
                    calls.cycles[count] = mate * MAX_CYCLE + cycle
                    calls.states[count] = _state(bases, place, strand, chemistry)
                    count += 1
                i += 1
    return count
