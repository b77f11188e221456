"""Draws the alignments of a small run, such as one of clones, for people to read.

reference    41 ACGTCCTAGCGTTCAGGCTA-GTCGA 65
                |M||::|||U|||!|| :|| ||M||
read        112 ACGTTTTAGTGTTCAGATTAAGTCGA 137
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from bisulfy.calling.calls import Calls
from bisulfy.calling.patterns import PATTERN_LETTERS
from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import Alignments
from bisulfy.core.chemistry import LETTERS, METHYLATED, NO_CALL, Chemistry
from bisulfy.core.dna import DELETED, N
from bisulfy.core.messages import percent
from bisulfy.molecules.records import CONTROL, GPC, KEPT, NO_AMPLICON, Molecules
from bisulfy.targets.sites import SiteIndex

_KEY = """\
Reads are drawn along the plus strand of the reference. Between the two rows:
  M, U  a methylated or unmethylated CpG     |  the same base
  :     a converted cytosine                 !  a cytosine outside CpG that reads as methylated
"""
_WIDTH = 80
_GAP = -1
_SAME, _CONVERTED, _KEPT, _OTHER = b"|:! "


def draw_alignments(
    alignments: Alignments,
    molecules: Molecules,
    calls: Calls,
    index: SiteIndex,
    chemistry: Chemistry,
) -> pl.Series:
    """Give the drawing of each fragment's mates, which is empty if it has no amplicon."""
    drawings = []
    for m, molecule in enumerate(molecules.records):
        mates = [mate for mate in range(alignments.mates) if molecule["mates"] >> mate & 1]
        marks = _marks_of(molecules, calls, m, index, chemistry)
        drawings.append(
            "".join(
                rows
                for mate in mates * bool(molecule["amplicon"] != NO_AMPLICON)
                for rows in _draw_read(alignments, m, mate, marks, molecule["start"], index)
            )
        )
    return pl.Series(drawings, dtype=pl.String)


def describe_alignments(rows: pl.DataFrame) -> str:
    """Give the drawings of some rows of molecules.tsv, each under a heading."""
    return "\n".join([_KEY, *map(_describe, rows.iter_rows(named=True))])


def _describe(row: Mapping[str, Any]) -> str:
    note = f", as {row['note']}" if row["note"] else ""
    heading = f"> {row['name']} (sample {row['sample']}): {row['fate'].replace('_', ' ')}{note}\n"
    if row["amplicon"] is None:
        return heading
    facts = [
        f"{row['amplicon']}, {row['strand']} strand",
        f"identity {percent(row['identity'], 1)}",
    ]
    if row["conversion"] is not None:
        facts.append(f"conversion {percent(row['conversion'], 1)}")
    facts.append(
        f"{row['methylated']} of {row['methylated'] + row['unmethylated']} CpGs methylated"
    )
    return f"{heading}{'; '.join(facts)}\n{row['drawing']}"


def _marks_of(
    molecules: Molecules, calls: Calls, m: int, index: SiteIndex, chemistry: Chemistry
) -> Bytes:
    """Give the columns of a molecule's row their calls and faulty controls, and the others 0."""
    molecule, own = molecules.records[m], slice(*calls.offsets[m : m + 2])
    classes = molecules.classes[slice(*molecules.offsets[m : m + 2])]
    methylated = (classes & KEPT != 0) == (chemistry.kept == METHYLATED)
    marks: Bytes = ((classes & (CONTROL | GPC) != 0) & methylated) * np.uint8(_KEPT)
    columns = index.cpgs[calls.sites[own]] + molecule["strand"] - molecule["start"]
    marks[columns] = PATTERN_LETTERS[calls.states[own]] * (calls.states[own] != NO_CALL)
    return marks


def _draw_read(
    alignments: Alignments, m: int, mate: int, own_marks: Bytes, row_start: int, index: SiteIndex
) -> Iterator[str]:
    read, panel = m * alignments.mates + mate, index.panel
    bases = alignments.bases[alignments.starts[read] : alignments.ends[read]]
    in_read, in_locus = _columns(alignments.blocks[slice(*alignments.first_block[read : read + 2])])
    in_panel = in_locus + panel.starts[alignments.loci[m]]
    shown = np.where(in_read == _GAP, np.uint8(DELETED), bases[in_read])
    wanted = np.where(in_locus == _GAP, np.uint8(DELETED), panel.bases[in_panel])
    cytosine, converted, _, _ = LETTERS[alignments.strands[m]]
    marks = np.where((shown == wanted) & (shown != N), np.uint8(_SAME), np.uint8(_OTHER))
    marks[(wanted == cytosine) & (shown == converted)] = _CONVERTED
    columns = in_panel - row_start
    inside = np.flatnonzero((in_locus != _GAP) & (columns >= 0) & (columns < len(own_marks)))
    inside = inside[(own_marks[columns[inside]] > 0) & (marks[inside] != _OTHER)]
    marks[inside] = own_marks[columns[inside]]

    # In a gap, a row's position is that of the base before it.
    contig_start = panel.contig_starts[alignments.loci[m]]
    positions = np.maximum.accumulate(in_locus) + contig_start + 1
    cycles = np.maximum.accumulate(in_read) + 1
    cycles = len(bases) + 1 - cycles if alignments.reverse[read] else cycles
    label, digits = f"read {mate + 1}" if alignments.mates > 1 else "read", 10
    for left in range(0, len(marks), _WIDTH):
        part = slice(left, left + _WIDTH)
        top, middle, bottom = (row[part].tobytes().decode() for row in (wanted, marks, shown))
        yield (
            f"\n{'reference':10}{positions[left]:{digits}} {top} {positions[part][-1]}"
            f"\n{'':{10 + digits}} {middle.rstrip()}"
            f"\n{label:10}{cycles[left]:{digits}} {bottom} {cycles[part][-1]}\n"
        )


def _columns(blocks: Ints) -> tuple[Ints, Ints]:
    """Give each column of an alignment its place in the read and in the locus, or `_GAP`."""
    parts, reached = [], blocks[0, :2]
    for block in blocks:
        for side in (0, 1):
            skipped = np.full((2, block[side] - reached[side]), _GAP)
            skipped[side] = np.arange(reached[side], block[side])
            parts.append(skipped)
        parts.append(block[:2, None] + np.arange(block[2]))
        reached = block[:2] + block[2]
    in_read, in_locus = np.concatenate(parts, axis=1)
    return in_read, in_locus
