"""Three-letter sequence, in which methylated and unmethylated reads look the same."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import A, C, G, N, Strand, T
from bisulfy.core.jit import step, trailing_zeros

# The aligner lays everything along the converted strand, where conversion reads as on the top one.
CYTOSINE, CONVERTED, _GUANINE, _ = LETTERS[Strand.TOP]
WORD = 8
# Unknown in a reference. It differs from a read's N, so that the two never match.
BLANK = ord("O")
_U = ord("U")
_UPPER_CASE = 0xDF


class ThreeLetters(NamedTuple):
    """Letters, and the same memory as the eight-letter word that starts at each of them."""

    letters: Bytes
    words: NDArray[np.uint64]

    @classmethod
    def blank(cls, length: int) -> Self:
        return cls.over(np.full(length + WORD, BLANK, np.uint8))

    @classmethod
    def over(cls, letters: Bytes) -> Self:
        """View letters whose last `WORD` are padding."""
        return cls(letters, np.ndarray(len(letters) - WORD + 1, np.uint64, letters, strides=(1,)))


@step
def copy_strand(source: Bytes, copy: Bytes, flip: bool, cytosine: int, unknown: int) -> None:
    """Copy bases, or their reverse complement, in upper case and with `cytosine` for each C."""
    # Comparisons, unlike a look-up table, compile to vector instructions.
    a, c, g, t = (T, G, cytosine, A) if flip else (A, cytosine, G, T)
    last = len(source) - 1
    for i in range(len(source)):
        base = np.uint8(source[np.uint64(last - i if flip else i)] & _UPPER_CASE)
        letter = np.uint8(a if base == A else unknown)
        letter = np.uint8(c) if base == C else letter
        letter = np.uint8(g) if base == G else letter
        copy[i] = np.uint8(t) if (base == T) | (base == _U) else letter


@step
def convert_read(source: Bytes, copy: Bytes, flip: bool) -> None:
    """Write a read in three letters, ended by a letter that matches nothing."""
    copy_strand(source, copy, flip, CONVERTED, N)
    copy[len(source)] = N


@step
def stray_cytosines(read: Bytes) -> tuple[int, int]:
    """Count the cytosines outside CpG in a read, and in its reverse complement."""
    forward = backward = np.int32(0)
    following = read[1:]
    for i in range(len(following)):
        is_c = (read[i] & _UPPER_CASE) == CYTOSINE
        then_g = (following[i] & _UPPER_CASE) == _GUANINE
        forward = np.int32(forward + (is_c & ~then_g))
        backward = np.int32(backward + (then_g & ~is_c))
    return int(forward), int(backward)


@step
def match_end(read: ThreeLetters, start: int, reference: ThreeLetters, shift: int) -> int:
    """Give the first place from `start` at which the read differs from the shifted reference.

    The letter that ends a read matches nothing, so no word is read past the padding.
    """
    while read.words[start] == reference.words[start + shift]:
        start += WORD
    # Words are little-endian, so the first letter is the lowest byte.
    difference = np.int64(read.words[start] ^ reference.words[start + shift])
    return start + int(trailing_zeros(difference)) // 8
