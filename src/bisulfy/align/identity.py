"""Holds other aligners' reads to our identity filter, which also shows up a wrong reference."""

import numpy as np

from bisulfy.core.arrays import Floats
from bisulfy.core.batches import Alignments, Fate
from bisulfy.core.dna import A, C, G, T
from bisulfy.core.jit import kernel
from bisulfy.targets.panel import Panel


def filter_by_identity(alignments: Alignments, panel: Panel, min_identity: float) -> Alignments:
    """Drop each read under `min_identity`. A fragment with no other is `LOW_IDENTITY`."""
    identities = np.full(len(alignments.starts), np.nan)
    _measure_identities(alignments, panel, identities)
    by_fragment = identities.reshape(-1, alignments.mates)
    poor = by_fragment < min_identity
    if not poor.any():
        return alignments
    has_good = (by_fragment >= min_identity).any(axis=1, keepdims=True)
    lost = (poor & ~has_good).any(axis=1) & (alignments.fates == Fate.USED)
    kept, counts = ~(poor & has_good).ravel(), np.diff(alignments.first_block)
    return alignments._replace(
        fates=np.where(lost, np.uint8(Fate.LOW_IDENTITY), alignments.fates),
        first_block=np.concatenate([[0], np.cumsum(counts * kept)]),
        blocks=alignments.blocks[: counts.sum()][np.repeat(kept, counts)],
    )


@kernel
def _measure_identities(alignments: Alignments, panel: Panel, identities: Floats) -> None:
    for read in range(len(identities)):
        fragment = read // alignments.mates
        blocks = alignments.blocks[alignments.first_block[read] : alignments.first_block[read + 1]]
        kept, converted = (G, A) if alignments.strands[fragment] else (C, T)
        matches, columns = 0, len(blocks) - 1
        for block in blocks:
            ours = alignments.bases[alignments.starts[read] + block[0] :][: block[2]]
            theirs = panel.bases[panel.starts[alignments.loci[fragment]] + block[1] :]
            for i in range(len(ours)):
                alike = (ours[i] == kept) | (ours[i] == converted)
                alike &= (theirs[i] == kept) | (theirs[i] == converted)
                matches += alike | (ours[i] == theirs[i])
            columns += len(ours)
        if len(blocks):
            identities[read] = matches / columns
