"""The plain, slow aligner that the fast one is held to."""

from typing import NamedTuple

import parasail
from molecules import reverse_complement

from bisulfy.align.parasail import GAP_EXTEND, GAP_OPEN, MATCH, MISMATCH

MATRIX = parasail.matrix_create("AGTN", MATCH, -MISMATCH)


class Hit(NamedTuple):
    score: int
    locus: int
    bottom: bool
    read: str
    reference: str


def best_hit(read, references):
    """Align the whole read to every strand of every reference, in three letters."""
    hits = []
    for locus, reference in enumerate(references):
        for bottom, strand in enumerate((reference, reverse_complement(reference))):
            for oriented in (read, reverse_complement(read)):
                score = _align(parasail.sw_scan_16, oriented, strand).score
                hits.append(Hit(score, locus, bool(bottom), oriented, strand))
    return max(hits)


def columns_of(hit):
    """Map each aligned place of the converted strand to the place in the read."""
    result = _align(parasail.sw_trace, hit.read, hit.reference)
    traceback = result.get_traceback()
    row, column, aligned = result.end_query, result.end_ref, {}
    for ours, theirs in zip(traceback.query[::-1], traceback.ref[::-1], strict=True):
        if "-" not in (ours, theirs):
            aligned[column] = row
        row, column = row - (ours != "-"), column - (theirs != "-")
    return aligned


def _align(function, read, reference):
    read, reference = read.replace("C", "T"), reference.replace("C", "T")
    return function(read, reference, GAP_OPEN, GAP_EXTEND, MATRIX)


def fast_columns(alignments, read, locus_length):
    """Give one of our alignments in the form of `columns_of`."""
    blocks = alignments.blocks[alignments.first_block[read] : alignments.first_block[read + 1]]
    pairs = [(column + i, row + i) for row, column, length in blocks for i in range(length)]
    if not alignments.strands[read]:
        return dict(pairs)
    last = alignments.ends[read] - alignments.starts[read] - 1
    return {locus_length - 1 - column: last - row for column, row in pairs}
