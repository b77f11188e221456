"""Recognises a reference sequence that is already bisulfite-converted."""

import re

from bisulfy.core.dna import CLEAN, Strand

# A contig is judged by this much of its beginning.
JUDGED_BASES = 100_000
# How likely, at most, ordinary DNA is to pass for converted.
CHANCE = 1e-4
# The share of C among the pyrimidines of ordinary DNA that is poor in C.
C_SHARE = 0.25
# The share of Cs that a G follows, in ordinary DNA that is rich in CpGs.
G_SHARE = 0.5
# Further CpGs are no further evidence, as a repeat such as (CGG)n has any number.
TELLING_CPGS = 5

_COMPLEMENT = bytes.maketrans(b"ACGTRY", b"TGCAYR")
_BASES = {
    None: CLEAN.tobytes(),
    Strand.TOP: bytes.maketrans(b"Y", b"C").translate(CLEAN.tobytes()),
    Strand.BOTTOM: bytes.maketrans(b"R", b"G").translate(CLEAN.tobytes()),
}


def converted_strand(letters: bytes) -> Strand | None:
    """Name the converted strand of a contig in IUPAC letters, if it has one."""
    letters = letters[:JUDGED_BASES]
    if _is_converted(letters):
        return Strand.TOP
    return Strand.BOTTOM if _is_converted(letters.translate(_COMPLEMENT)[::-1]) else None


def to_bases(letters: bytes, converted: Strand | None) -> bytes:
    """Turn IUPAC letters into A, C, G, T and N, restoring the CpGs of a converted strand."""
    return letters.translate(_BASES[converted])


def _is_converted(letters: bytes) -> bool:
    """Tell whether C stands only in CpGs, in a sequence too long for that to be chance."""
    if re.search(rb"[CY][ACTY]", letters):
        return False
    if b"YG" in letters:
        return True
    cpgs, thymines = letters.count(b"CG"), letters.count(b"T")
    if not cpgs:
        return False
    no_c_among_t = (1 - C_SHARE) ** thymines
    # DNA that is rich in A and T may lack C too, but then it has few G as well.
    no_c_beside_g = (1 - thymines / len(letters)) ** (letters.count(b"G") - cpgs)
    return max(no_c_among_t, no_c_beside_g) * G_SHARE ** min(cpgs, TELLING_CPGS) < CHANCE
