"""Gives each aligned fragment its locus, its strand and its fate."""

import numpy as np

from bisulfy.arrays import Bools, Bytes, Ints
from bisulfy.batches import MAX_MATE_DISTANCE, Alignments, Fate
from bisulfy.dna import N, Strand
from bisulfy.formats import hts
from bisulfy.formats.aligned.collate import ABSENT
from bisulfy.formats.aligned.fields import SAME, cigar_blocks, cigar_lengths, unpack_sequences
from bisulfy.formats.aligned.loci import UNKNOWN_STRAND, LocusMap
from bisulfy.formats.aligned.records import DamagedError, Records
from bisulfy.formats.aligned.strands import infer_strands, tagged_strands
from bisulfy.jit import kernel

# The first of these to apply is a record's fate.
_FLAG_FATES = {
    hts.SECONDARY: Fate.SECONDARY,
    hts.SUPPLEMENTARY: Fate.SUPPLEMENTARY,
    hts.UNMAPPED: Fate.UNMAPPED,
    hts.QC_FAILED: Fate.QC_FAILED,
    hts.DUPLICATE: Fate.DUPLICATE,
}


class PlacedRecords:
    """A chunk of records, each with its range on the axis of loci, its strand and its fate."""

    def __init__(self, records: Records, locus_map: LocusMap, min_mapq: int) -> None:
        self._records, self._map = records, locus_map
        contigs = records.fields["contig"]
        read_lengths, spans = cigar_lengths(records)
        has_both = (read_lengths > 0) & (records.lengths > 0) & (records.flags & hts.UNMAPPED == 0)
        if (has_both & (read_lengths != records.lengths)).any():
            raise DamagedError
        if contigs.min() < -1 or contigs.max() >= len(locus_map.origins) - 1:
            raise DamagedError
        self._lefts = locus_map.origins[contigs] + records.fields["position"]
        self._rights = self._lefts + spans
        self._loci = locus_map.nearest(self._lefts, self._rights)
        self._strands, self._reverse = tagged_strands(records)
        rules = {fate: records.flags & bit != 0 for bit, fate in _FLAG_FATES.items()}
        rules[Fate.UNMAPPED] |= read_lengths == 0
        rules[Fate.LOW_MAPQ] = records.fields["mapq"] < min_mapq
        rules[Fate.OFF_TARGET] = locus_map.overlaps(self._loci, self._lefts, self._rights) == 0
        rules[Fate.TOO_SHORT] = records.lengths == 0
        self._fates = np.select(list(rules.values()), list(rules), Fate.USED).astype(np.uint8)

    def batch(self, fragments: Ints) -> Alignments:
        """Lay out some fragments, given as rows of their mates' records."""
        if (fragments[:, 1] == ABSENT).all():
            fragments = fragments[:, :1]
        mates = fragments.shape[1]
        leaders, kept = self._choose(fragments)
        loci = np.where(self._fates[leaders] == Fate.USED, self._loci[leaders], 0)
        reads = np.where(kept, fragments, ABSENT).ravel()
        offsets = self._lefts[reads] - self._map.starts[loci].repeat(mates)
        batch = Alignments(
            *unpack_sequences(self._records, reads),
            (self._reverse[reads] & kept.ravel()).astype(np.uint8),
            *cigar_blocks(self._records, reads, offsets, self._map.lengths[loci].repeat(mates)),
            self._fates[leaders],
            loci,
            self._strands_of(fragments, kept, loci),
            mates,
        )
        # A read may meet its locus with nothing but a deletion.
        blockless = np.diff(batch.first_block[::mates]) == 0
        batch.fates[blockless & (batch.fates == Fate.USED)] = Fate.OFF_TARGET
        if SAME in batch.bases:
            _restore_bases(batch, *self._map.sequence)
            batch.bases[batch.bases == SAME] = N
        infer_strands(batch, self._map)
        return batch

    def _choose(self, fragments: Ints) -> tuple[Ints, Bools]:
        """Give the record that speaks for each fragment, and which of its mates are used."""
        first, second = fragments[:, 0], fragments[:, -1]
        leaders = np.where(self._merit(second, first) > self._merit(first, second), second, first)
        leader = leaders[:, None]
        gaps = np.maximum(
            self._lefts[fragments] - self._rights[leader],
            self._lefts[leader] - self._rights[fragments],
        )
        opposed = self._strands[fragments] + self._strands[leader] == Strand.TOP + Strand.BOTTOM
        near = (self._shared(fragments, leader) > 0) & (gaps <= MAX_MATE_DISTANCE)
        return leaders, near & ~opposed

    def _merit(self, reads: Ints, mates: Ints) -> Ints:
        """Rank reads by their pair's bases on their locus, then by how much their fate tells."""
        fates = self._fates[reads]
        shared = self._shared(reads, reads) + self._shared(mates, reads)
        return np.select(
            [reads == ABSENT, fates == Fate.UNMAPPED, fates != Fate.USED], [-2, -1, 0], shared
        )

    def _shared(self, reads: Ints, leaders: Ints) -> Ints:
        """Give the bases that usable reads have on the loci of their leaders."""
        overlaps = self._map.overlaps(self._loci[leaders], self._lefts[reads], self._rights[reads])
        return np.where((reads != ABSENT) & (self._fates[reads] == Fate.USED), overlaps, 0)

    def _strands_of(self, fragments: Ints, kept: Bools, loci: Ints) -> Bytes:
        tagged = np.where(kept, self._strands[fragments], UNKNOWN_STRAND)
        strands = np.minimum(tagged[:, 0], tagged[:, -1])
        strands[~(kept[:, 0] | kept[:, -1])] = Strand.TOP
        converted = self._map.converted[loci]
        return np.where(converted == UNKNOWN_STRAND, strands, converted)


@kernel
def _restore_bases(batch: Alignments, reference: Bytes, origins: Ints) -> None:
    """Put the reference's base wherever an aligned base is written as `SAME`."""
    for read in range(len(batch.starts)):
        locus = reference[origins[batch.loci[read // batch.mates]] :]
        for block in range(batch.first_block[read], batch.first_block[read + 1]):
            bases = batch.bases[batch.starts[read] + batch.blocks[block, 0] :]
            for place in range(batch.blocks[block, 2]):
                if bases[place] == SAME:
                    bases[place] = locus[batch.blocks[block, 1] + place]
