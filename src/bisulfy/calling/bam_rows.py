"""Chooses the reads for a BAM file, and spells their molecules' calls as in Bismark's XM tag."""

import numpy as np

from bisulfy.calling.calls import Calls
from bisulfy.core.arrays import Bytes, Ints, records
from bisulfy.core.batches import Alignments, Fate, Reads, Strings
from bisulfy.core.chemistry import LETTERS, NO_CALL, UNMETHYLATED, Chemistry
from bisulfy.core.dna import CLEAN, N
from bisulfy.core.jit import kernel, step
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.encoding import FRAGMENT_FIELDS, NO_LETTER, BamRows
from bisulfy.molecules.records import Molecules
from bisulfy.prepare.umis import spell_umis
from bisulfy.targets.sites import SiteIndex

# A methylated cytosine's letter, by its context. An unmethylated one's is in lower case.
_CPG, _CHG, _CHH, _UNKNOWN = b"ZXHU"
_LOWER_CASE = 0x20


def complete_pairs(reads: Reads, alignments: Alignments) -> None:
    """Add what our aligner leaves out, as calling needs neither: flags, and unaligned mates."""
    if reads.mates == 2:
        alignments.flags[:] |= hts.PAIRED
        _copy_unaligned(reads, alignments)


def bam_rows(
    alignments: Alignments,
    molecules: Molecules,
    calls: Calls,
    index: SiteIndex,
    chemistry: Chemistry,
    read_groups: Strings,
) -> BamRows:
    """Give the fragments that are used. Some of them may yet prove to be copies."""
    used, panel = np.flatnonzero(molecules.records["fate"] == Fate.USED), index.panel
    letters = np.empty(len(molecules.bases), np.uint8)
    _spell_calls(molecules, used, calls, index, chemistry, letters)
    own, loci = molecules.records.take(used), alignments.loci[used]
    fragments = records(len(used), FRAGMENT_FIELDS)
    for name in ("sample", "number", "mates", "start", "end"):
        fragments[name] = own[name]
    fragments["row"], fragments["letters"] = used, molecules.offsets[used]
    fragments["contig"], fragments["contig_start"] = panel.contigs[loci], panel.contig_starts[loci]
    fragments["origin"] = panel.starts[loci]
    return BamRows(alignments, fragments, spell_umis(own["umi"]), read_groups, letters, panel.bases)


@kernel
def _copy_unaligned(reads: Reads, alignments: Alignments) -> None:
    for read in range(len(reads.starts)):
        if alignments.first_block[read] == alignments.first_block[read + 1]:
            alignments.reverse[read] = 0
            for i in range(reads.ends[read] - reads.starts[read]):
                source, target = reads.starts[read] + i, alignments.starts[read] + i
                alignments.bases[target] = CLEAN[reads.bases[source]]
                alignments.qualities[target] = reads.qualities[source]


@kernel
def _spell_calls(
    molecules: Molecules,
    used: Ints,
    calls: Calls,
    index: SiteIndex,
    chemistry: Chemistry,
    letters: Bytes,
) -> None:
    """Give a letter to each column of the used molecules. CpGs take theirs from the calls."""
    for m in used:
        molecule, left, right = molecules.records[m], molecules.offsets[m], molecules.offsets[m + 1]
        start, strand, own = molecule["start"], molecule["strand"], letters[left:right]
        _spell_outside_cpg(
            molecules.bases[left:right], index.panel.bases, start, strand, chemistry, own
        )
        for call in range(calls.offsets[m], calls.offsets[m + 1]):
            state = calls.states[call]
            letter = NO_LETTER if state == NO_CALL else _CPG + _case(state)
            own[index.cpgs[calls.sites[call]] + strand - start] = letter


@step
def _spell_outside_cpg(
    row: Bytes, panel: Bytes, start: int, strand: int, chemistry: Chemistry, letters: Bytes
) -> None:
    """Go by the next two bases of the reference along the converted strand.

    reference   C A G C T T C G C N
    molecule    C A G T T T C G T A
    letters     X . . h . . . . u .
    """
    own, onward = LETTERS[strand], 1 - 2 * strand
    # The loop compiles to vector instructions only if it compares bytes with bytes.
    cytosine, thymine, guanine = np.uint8(own[0]), np.uint8(own[1]), np.uint8(own[2])
    kept, converted = np.uint8(_case(chemistry.kept)), np.uint8(_case(chemistry.converted))
    here, second, third = panel[start:], panel[start + onward :], panel[start + 2 * onward :]
    for i in range(len(row)):
        base, after, beyond = row[i], second[i], third[i]
        context = np.uint8(_CHG) if beyond == guanine else np.uint8(_CHH)
        context = np.uint8(_UNKNOWN) if (after == N) | (beyond == N) else context
        letter = np.uint8(context + (kept if base == cytosine else converted))
        tells = (here[i] == cytosine) & (after != guanine)
        tells &= (base == cytosine) | (base == thymine)
        letters[i] = letter if tells else np.uint8(NO_LETTER)


@step
def _case(state: int) -> int:
    return _LOWER_CASE * (state == UNMETHYLATED)
