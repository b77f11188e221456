"""What is kept of a molecule until its sample's variants are known: its calls and its differences.

    reference   A C G T T C A G - - G C T A C G A T
    molecule    A T G T A T A G T A G N N A C - A T
    differences         A       +2    ???     -1        a converted C is no difference

Everywhere else in its span, a molecule has the reference's base, as far as its strand can tell.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bisulfy.calling.calls import PRIMED, Calls
from bisulfy.core.arrays import Bytes, Ints, Records
from bisulfy.core.batches import Alignments, Fate
from bisulfy.core.bits import WORD_BITS, equal_bytes, take_lowest
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import CODE, DELETED, N
from bisulfy.core.indexing import take_rows
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.core.variant_bases import PACKED_BASES
from bisulfy.molecules.records import LEFT_PRIMER, RIGHT_PRIMER, Molecules
from bisulfy.molecules.rows import CLEAR_QUALITY
from bisulfy.targets.panel import Panel

# The kinds of difference. The other two values only mark columns.
SUBSTITUTION, GAP, UNKNOWN, _SAME, _PAST_END = range(5)
# The longest gap whose length is kept.
MAX_GROWTH = 2**12 - 1
# This near to its end, a read may show adapter, or a gap as substitutions or not at all.
READ_EDGE = 6
# A primer that was not given may reach this far past its margin.
_PRIMER_EXCESS = 12
# Only cytosines are hidden at a biased end. The bases between them must go too, or else one
# allele of a variant would be seen there, and not the other.
_HIDDEN_BETWEEN = 4
# A base under Q20 is doubtful if its molecule's best is this much better.
_DOUBTFUL_DROP = 10
_VECTOR_BYTES, _USUAL_DIFFERENCES = 64, 8

DIFFERENCE = np.dtype(
    [
        # The columns that it replaces, counted from the start of the molecule's span.
        ("start", np.int32),
        ("end", np.int32),
        # The new bases as read, in the form of `pack_bases`.
        ("bases", np.uint32),
        # How many bases the molecule gains by it.
        ("growth", np.int16),
        ("kind", np.int8),
        # Whether it is well read and well inside a read, and so may reveal a variant.
        ("firm", np.int8),
    ]
)
SPAN = np.dtype(
    [
        ("start", np.int64),
        ("length", np.int32),
        ("sample", np.int32),
        ("first_site", np.int32),
        ("sites", np.int32),
        ("differences", np.int32),
        ("strand", np.int16),
        ("reverse", np.int16),
    ]
)


class Differences(NamedTuple):
    """Molecule `m` has the `DIFFERENCE`s `records[offsets[m]:offsets[m + 1]]`."""

    offsets: Ints
    records: Records


class Haplotypes(NamedTuple):
    """A `SPAN` for each molecule, and the states of their calls and their differences, in turn.

    The span of a molecule that is not used has no length.
    """

    spans: Records
    states: Bytes
    differences: Records

    @classmethod
    def of(cls, molecules: Records, calls: Calls, differences: Differences) -> Self:
        spans = np.empty(len(molecules), SPAN)
        _write_spans(molecules, differences.offsets, spans)
        return cls(spans, calls.states * (calls.evidence & PRIMED == 0), differences.records)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        # As bytes, since NumPy would copy records field by field.
        return cls._make(
            np.concatenate([array.view(np.uint8) for array in arrays]).view(arrays[0].dtype)
            for arrays in zip(*parts, strict=True)
        )

    def offsets(self) -> tuple[Ints, Ints]:
        """Give where each molecule's states and differences start, and where the last ones end."""
        states, differences = (
            np.append(0, self.spans[n].cumsum()) for n in ("sites", "differences")
        )
        return states, differences

    def take(self, chosen: Ints) -> Self:
        states, differences = (
            take_rows(offsets, [array], chosen)[1]
            for offsets, array in zip(self.offsets(), self[1:], strict=True)
        )
        return type(self)(self.spans.take(chosen), states, differences)


def find_differences(alignments: Alignments, molecules: Molecules, panel: Panel) -> Differences:
    """Give the differences of each used molecule from the reference, outside its primers."""
    offsets, room = np.zeros_like(molecules.offsets), _USUAL_DIFFERENCES * len(molecules.records)
    longest = np.diff(molecules.offsets).max(initial=0)
    marks = np.empty(longest + _VECTOR_BYTES + WORD_BITS, np.uint8)
    while True:
        found = Differences(offsets, np.empty(room + 2 * longest, DIFFERENCE))
        if _find_differences(alignments, molecules, panel, marks, found):
            found.records.resize(offsets[-1], refcheck=False)
            return found
        room *= _USUAL_DIFFERENCES


@inlined_step
def _span_of(molecules: Records, m: int) -> tuple[int, int]:
    """Give the part of a used molecule that is the sample's DNA, and no primer's."""
    molecule = molecules[m]
    start = molecule["start"] + molecule["left_margin"] * (molecule["ends"] & LEFT_PRIMER != 0)
    end = molecule["end"] - molecule["right_margin"] * (molecule["ends"] & RIGHT_PRIMER != 0)
    return start, max(start, end) if molecule["fate"] == Fate.USED else start


@kernel
def _write_spans(molecules: Records, offsets: Ints, spans: Records) -> None:
    for m, molecule in enumerate(molecules):
        span, (start, end) = spans[m], _span_of(molecules, m)
        span["start"], span["length"], span["sample"] = start, end - start, molecule["sample"]
        span["first_site"], span["sites"] = molecule["first_site"], molecule["sites"]
        span["strand"], span["reverse"] = molecule["strand"], molecule["reverse"]
        span["differences"] = offsets[m + 1] - offsets[m]


@kernel
def _find_differences(
    alignments: Alignments, molecules: Molecules, panel: Panel, marks: Bytes, found: Differences
) -> bool:
    """Tell whether there was room. A column starts one difference at most, as does a block."""
    for m, molecule in enumerate(molecules.records):
        own, count = found.records[found.offsets[m] :], 0
        start, end = _span_of(molecules.records, m)
        blocks = alignments.first_block[m * alignments.mates :]
        if len(own) < end - start + blocks[alignments.mates] - blocks[0]:
            return False
        if start < end:
            first = molecules.offsets[m] + start - molecule["start"]
            row = molecules.bases[first : first + end - start]
            # Whole vectors are quicker than a loop that stops at the row's very end.
            width = min(len(row) + -len(row) % _VECTOR_BYTES, len(panel.bases) - start)
            _mark_columns(
                molecules.bases[first:][:width], panel.bases[start:], molecule["strand"], marks
            )
            marks[len(row)] = _PAST_END
            count = _add_marked(row, molecules.qualities[first:][: len(row)], marks, own)
            shift = panel.starts[alignments.loci[m]] - start
            if molecule["gapped"]:
                count = _add_gaps(alignments, m, molecule["mates"], shift, len(row), own, count)
            if count:
                _doubt_read_edges(alignments, m, molecule["mates"], shift, own[:count])
                _doubt_primers(molecules.records, m, len(row), own[:count])
        found.offsets[m + 1] = found.offsets[m] + count
    return True


@inlined_step
def _mark_columns(row: Bytes, reference: Bytes, strand: int, marks: Bytes) -> None:
    cytosine, converted = np.uint8(LETTERS[strand].cytosine), np.uint8(LETTERS[strand].converted)
    for i in range(len(row)):
        base, expected = row[i], reference[i]
        alike = ((base == cytosine) | (base == converted)) & (
            (expected == cytosine) | (expected == converted)
        )
        alike |= (base == expected) | (base == np.uint8(DELETED))
        mark = np.uint8(_SAME) if alike else np.uint8(SUBSTITUTION)
        marks[i] = np.uint8(UNKNOWN) if base == np.uint8(N) else mark


@inlined_step
def _end_of_run(marks: Bytes, column: int, mark: int) -> int:
    while True:
        others = ~equal_bytes(marks, column, mark)
        if others:
            return column + take_lowest(others)[0]
        column += WORD_BITS


@inlined_step
def _add_marked(row: Bytes, qualities: Bytes, marks: Bytes, own: Records) -> int:
    """Write a row's substitutions and runs of unknown bases, and count them."""
    count, unknown = 0, -1
    column = _end_of_run(marks, 0, _SAME)
    while column < len(row):
        if marks[column] == SUBSTITUTION:
            end = column + 1
            _write(own, count, SUBSTITUTION, (column, end), 0, CODE[row[column]])
            own[count]["firm"] = _is_well_read(qualities, column)
        else:
            end = _end_of_run(marks, column, UNKNOWN)
            if unknown >= 0 and column - own[unknown]["end"] <= _HIDDEN_BETWEEN:
                count, column = unknown, own[unknown]["start"]
            unknown = count
            _write(own, count, UNKNOWN, (column, end), 0, 0)
        count, column = count + 1, _end_of_run(marks, end, _SAME)
    return count


@inlined_step
def _is_well_read(qualities: Bytes, column: int) -> bool:
    if qualities[column] >= CLEAR_QUALITY:
        return True
    best = np.uint8(0)
    for quality in qualities[max(column - WORD_BITS, 0) : column + WORD_BITS]:
        best = max(best, quality)
    return bool(qualities[column] + _DOUBTFUL_DROP > best)


@inlined_step
def _add_gaps(
    alignments: Alignments, m: int, mates: int, shift: int, width: int, own: Records, count: int
) -> int:
    """Add the gaps of a molecule's `mates`, whose locus starts at the column `shift`."""
    blocks, first_gap = alignments.blocks, count
    for mate in range(alignments.mates):
        read, of_first_mate = m * alignments.mates + mate, own[first_gap:count]
        if not mates >> mate & 1:
            continue
        bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
        for i in range(alignments.first_block[read] + 1, alignments.first_block[read + 1]):
            start, end = blocks[i - 1, 1] + blocks[i - 1, 2] + shift, blocks[i, 1] + shift
            inserted = bases[blocks[i - 1, 0] + blocks[i - 1, 2] : blocks[i, 0]]
            growth = min(max(len(inserted) - (end - start), -MAX_GROWTH), MAX_GROWTH)
            if end <= 0 or start >= width or _has_gap(of_first_mate, start, growth):
                continue
            packed = 0
            for place, base in enumerate(inserted[:PACKED_BASES]):
                packed |= (CODE[base] & 3) << 2 * place
            _write(own, count, GAP, (max(start, 0), min(end, width)), growth, packed)
            count += 1
    return count


@step
def _has_gap(gaps: Records, start: int, growth: int) -> bool:
    found = False
    for gap in gaps:
        found |= gap["growth"] == growth and abs(gap["start"] - start) <= READ_EDGE
    return found


@inlined_step
def _doubt_read_edges(alignments: Alignments, m: int, mates: int, shift: int, own: Records) -> None:
    for difference in own:
        inside = False
        for mate in range(alignments.mates):
            if mates >> mate & 1:
                read = m * alignments.mates + mate
                first, last = alignments.first_block[read], alignments.first_block[read + 1] - 1
                left = alignments.blocks[first, 1] + shift + READ_EDGE
                right = alignments.blocks[last, 1] + alignments.blocks[last, 2] + shift - READ_EDGE
                inside |= left <= difference["start"] and difference["end"] <= right
        difference["firm"] &= inside


@inlined_step
def _doubt_primers(molecules: Records, m: int, width: int, own: Records) -> None:
    first = _PRIMER_EXCESS * (molecules[m]["ends"] & LEFT_PRIMER != 0)
    end = width - _PRIMER_EXCESS * (molecules[m]["ends"] & RIGHT_PRIMER != 0)
    for difference in own:
        difference["firm"] &= first <= difference["start"] and difference["end"] <= end


@inlined_step
def _write(
    own: Records, i: int, kind: int, columns: tuple[int, int], growth: int, bases: int
) -> None:
    difference = own[i]
    difference["start"], difference["end"] = columns
    difference["kind"], difference["growth"], difference["bases"] = kind, growth, bases
    difference["firm"] = True
