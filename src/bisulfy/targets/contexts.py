"""The context of a cytosine outside CpG, as the reference has it along the cytosine's strand.

    CHG   C A G     C C G     C T G
    CHH   C A T     C C A     ...
    GCH   G C A     G C C     G C T       G C G is a CpG, and could be methylated for either reason

A GpC is also in CHG or CHH. It counts as GCH wherever that is called.
"""

from collections.abc import Iterable

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import G, N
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
def context_of(before: int, here: int, after: int, third: int, strand: int, wanted: int) -> int:
    """Give the bit of the second of four bases along a strand, if it is among the `wanted`."""
    # Callers' loops compile to vector instructions only if this compares bytes with bytes.
    cytosine, guanine = np.uint8(LETTERS[strand][0]), np.uint8(LETTERS[strand][2])
    context = np.uint8(IN_CHG if third == guanine else IN_CHH)
    context = np.uint8(0) if third == N else context
    context = np.uint8(IN_GCH) if (before == guanine) & (wanted & IN_GCH != 0) else context
    outside_cpg = (here == cytosine) & (after != guanine) & (after != N)
    return np.uint8(context & wanted if outside_cpg else 0)  # type: ignore[return-value]


@kernel
def _find_contexts(panel: Bytes, positions: Ints, wanted: int, contexts: Bytes) -> None:
    for i, at in enumerate(positions):
        strand = int(panel[at] == G)
        onward = 1 - 2 * strand
        before, after, third = panel[at - onward], panel[at + onward], panel[at + 2 * onward]
        contexts[i] = context_of(before, panel[at], after, third, strand, wanted)
