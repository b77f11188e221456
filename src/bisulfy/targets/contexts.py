"""The context of a cytosine outside CpG, as the reference has it along the cytosine's strand.

    CHG   C A G     C C G     C T G
    CHH   C A T     C C A     ...
    GCH   G C A     G C C     G C T       G C G is a CpG, and could be methylated for either reason

A GpC is also in CHG or CHH. It counts as GCH wherever that is called.
"""

from collections.abc import Iterable

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import C, G, N
from bisulfy.core.jit import inlined_step, kernel
from bisulfy.options.call import CONTEXTS

# A set of contexts has a bit for each of `CONTEXTS`.
IN_CHG, IN_CHH, IN_GCH = 1, 2, 4


def context_bits(contexts: Iterable[str]) -> int:
    """Give the set of these contexts."""
    return sum(1 << CONTEXTS.index(context) for context in set(contexts))


def find_contexts(panel: Bytes, positions: Ints, wanted: int) -> Bytes:
    """Give each position's context as a bit, or 0. A G is the bottom strand's cytosine."""
    contexts = np.empty(len(positions), np.uint8)
    _find_contexts(panel, positions, wanted, contexts)
    return contexts


@inlined_step
def context_of(
    bases: tuple[np.uint8, ...], cytosine: np.uint8, guanine: np.uint8, wanted: np.uint8
) -> np.uint8:
    """Give the bit of the second of four bases along a strand, if it is among the `wanted`."""
    # Callers' loops compile to vector instructions only if this compares bytes, and never branches.
    before, here, after, third = bases
    in_gpc = (before == guanine) & (np.uint8(wanted & IN_GCH) != 0)
    by_third = ~in_gpc & (third != N)
    context = np.uint8(
        IN_GCH * in_gpc
        | IN_CHG * (by_third & (third == guanine))
        | IN_CHH * (by_third & (third != guanine))
    )
    return np.uint8((context & wanted) * ((here == cytosine) & (after != guanine) & (after != N)))


@inlined_step
def context_at(panel: Bytes, at: int, wanted: int) -> np.uint8:
    """Give the bit of one position, on the strand that has its cytosine."""
    # Both strands are tried, since a choice between them could not be foreseen.
    near, c, g, bits = panel[at - 2 :], np.uint8(C), np.uint8(G), np.uint8(wanted)
    top = context_of((near[1], near[2], near[3], near[4]), c, g, bits)
    return np.uint8(top | context_of((near[3], near[2], near[1], near[0]), g, c, bits))


@kernel
def _find_contexts(panel: Bytes, positions: Ints, wanted: int, contexts: Bytes) -> None:
    for i, at in enumerate(positions):
        contexts[i] = context_at(panel, at, wanted)
