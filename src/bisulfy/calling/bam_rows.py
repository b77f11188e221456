"""Lays out used molecules for a BAM file, with their calls spelt as in Bismark's XM tag."""

import numpy as np

from bisulfy.calling.calls import Calls
from bisulfy.core.arrays import Bytes
from bisulfy.core.batches import Fate
from bisulfy.core.chemistry import LETTERS, NO_CALL, UNMETHYLATED, Chemistry
from bisulfy.core.dna import N
from bisulfy.core.jit import kernel, step
from bisulfy.formats.bam.writer import BamRows
from bisulfy.molecules.records import Molecules
from bisulfy.targets.sites import SiteIndex

# A methylated cytosine's letter, by its context. An unmethylated one's is in lower case.
_CPG, _CHG, _CHH, _UNKNOWN, _NO_LETTER = b"ZXHU."
_LOWER_CASE = 0x20


def bam_rows(molecules: Molecules, calls: Calls, index: SiteIndex, chemistry: Chemistry) -> BamRows:
    """Give the molecules that are used."""
    reference, letters = np.empty((2, len(molecules.bases)), np.uint8)
    _annotate(molecules, calls, index, chemistry, reference, letters)
    used = np.flatnonzero(molecules.records["fate"] == Fate.USED)
    records = molecules.records[used]
    contigs, positions = index.panel.in_contigs(records["start"])
    return BamRows(
        molecules.bases,
        molecules.qualities,
        reference,
        letters,
        molecules.offsets[used],
        molecules.offsets[used + 1],
        contigs,
        positions,
        *(records[name].astype(np.int64) for name in ("strand", "reverse", "sample", "number")),
    )


@kernel
def _annotate(
    molecules: Molecules,
    calls: Calls,
    index: SiteIndex,
    chemistry: Chemistry,
    reference: Bytes,
    letters: Bytes,
) -> None:
    """Give each column the reference's base and its letter.

    CpGs take theirs from the calls, and their base too, which a family's call may have changed.
    """
    panel = index.panel.bases
    for m, molecule in enumerate(molecules.records):
        left, strand = molecules.offsets[m], molecule["strand"]
        to_panel, own = molecule["start"] - left, LETTERS[strand]
        for column in range(left, molecules.offsets[m + 1]):
            reference[column], letters[column] = panel[column + to_panel], _NO_LETTER
            base = molecules.bases[column]
            if reference[column] == own.cytosine and base in (own.cytosine, own.converted):
                context = _context(panel, column + to_panel, strand)
                state = chemistry.kept if base == own.cytosine else chemistry.converted
                letters[column] = _NO_LETTER if context == _CPG else _letter(context, state)
        for call in range(calls.offsets[m], calls.offsets[m + 1]):
            column = index.cpgs[calls.sites[call]] + strand - to_panel
            state, base = calls.states[call], molecules.bases[column]
            letters[column] = _letter(_CPG, state)
            if state != NO_CALL:
                molecules.bases[column] = own.cytosine if state == chemistry.kept else own.converted
            elif (
                base in (own.cytosine, own.converted)
                and molecules.bases[column + 1 - 2 * strand] == own.guanine
            ):
                molecules.bases[column] = N


@step
def _context(panel: Bytes, cytosine: int, strand: int) -> int:
    onward, guanine = 1 - 2 * strand, LETTERS[strand].guanine
    second, third = panel[cytosine + onward], panel[cytosine + 2 * onward]
    if second == guanine:
        return _CPG
    if second == N or third == N:
        return _UNKNOWN
    return _CHG if third == guanine else _CHH


@step
def _letter(context: int, state: int) -> int:
    return _NO_LETTER if state == NO_CALL else context + _LOWER_CASE * (state == UNMETHYLATED)
