"""Tells the by-products of PCR among Sanger clones.

    most clones     vector ==================================== vector
    a by-product                             vector =========== vector
    a poor read     vector ==========nnnnnnnn

A poor read is kept. Unmethylated inserts have longer runs of T, and so give more of those.
"""

import re

import numpy as np

from bisulfy.core.arrays import Bools, Records
from bisulfy.core.batches import Alignments

# A file with more molecules than this is not of clones.
_MOST_CLONES = 500
# So many clones whose ends are this near show a product.
_LEAST_CLONES, _END_SLACK = 3, 25
# Beside its insert, a vector has cytosines outside CpG on both strands, which converted DNA lacks.
_FLANK, _LEAST_CYTOSINES = 40, 2
_UNCONVERTED = re.compile(b"C(?=[ACT])"), re.compile(b"(?<=[AGT])G")


def find_products(molecules: Records) -> tuple[tuple[int, int], ...]:
    """Give the stretches of the panel that several of a small file's molecules span."""
    if len(molecules) > _MOST_CLONES:
        return ()
    spans = np.column_stack([molecules["start"], molecules["end"]])
    alike = (abs(spans[:, None] - spans) <= _END_SLACK).all(axis=2).sum(axis=1)
    shared = np.unique(spans[alike >= _LEAST_CLONES], axis=0)
    return tuple((start, end) for start, end in shared.tolist())


def are_by_products(
    alignments: Alignments, molecules: Records, products: tuple[tuple[int, int], ...]
) -> Bools:
    """Tell which molecules are whole inserts, under half of a product and none themselves."""
    found = np.zeros(len(molecules), bool)
    if not products:
        return found
    starts, ends = molecules["start"][:, None], molecules["end"][:, None]
    lefts, rights = np.array(products).T
    within = (starts >= lefts - _END_SLACK) & (ends <= rights + _END_SLACK)
    is_short = (within & (2 * (ends - starts) < rights - lefts)).any(axis=1)
    is_product = ((abs(starts - lefts) <= _END_SLACK) & (abs(ends - rights) <= _END_SLACK)).any(1)
    for m in np.flatnonzero(is_short & ~is_product):
        reads = range(m * alignments.mates, (m + 1) * alignments.mates)
        found[m] = any(_lies_in_vector(alignments, read) for read in reads)
    return found


def _lies_in_vector(alignments: Alignments, read: int) -> bool:
    blocks = alignments.blocks[slice(*alignments.first_block[read : read + 2])]
    if not len(blocks):
        return False
    bases = alignments.bases[alignments.starts[read] : alignments.ends[read]].tobytes()
    flanks = bases[: blocks[0, 0]][-_FLANK:], bases[blocks[-1, 0] + blocks[-1, 2] :][:_FLANK]
    return all(
        len(pattern.findall(flank)) >= _LEAST_CYTOSINES
        for flank in flanks
        for pattern in _UNCONVERTED
    )
