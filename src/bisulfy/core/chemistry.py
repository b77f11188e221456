"""What conversion does to a base, and what a converted base means.

Reads lie along the plus strand, so the bottom strand's C to T shows there as G to A:

    top strand      C G   ->   T G        on the plus strand:  CG -> TG
    bottom strand   G C   ->   G T        on the plus strand:  CG -> CA
"""

from typing import NamedTuple

from bisulfy.core.dna import A, C, G, T

# The states of a call. A molecule that has both shows METHYLATED | UNMETHYLATED.
NO_CALL, METHYLATED, UNMETHYLATED = 0, 1, 2


class Letters(NamedTuple):
    """How the bases of one converted strand read on the plus strand."""

    cytosine: int
    converted: int
    guanine: int
    adenine: int


# Indexed by `dna.Strand`. Alignment needs only these, which every chemistry shares.
LETTERS = (Letters(C, T, G, A), Letters(G, A, C, T))


class Chemistry(NamedTuple):
    """The state of a cytosine that a treatment has kept, and of one that it has converted."""

    kept: int
    converted: int


BISULFITE = Chemistry(kept=METHYLATED, converted=UNMETHYLATED)
# TAPS and Illumina's 5-base convert the methylated cytosines, and leave all others.
TAPS = Chemistry(kept=UNMETHYLATED, converted=METHYLATED)
# By the values of `--chemistry`.
CHEMISTRIES = {"bisulfite": BISULFITE, "taps": TAPS}
