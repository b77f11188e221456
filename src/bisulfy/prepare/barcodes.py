"""Finds which barcode starts a read, in a time that does not depend on how many there are.

Two sequences within `n` edits become equal when `n` bases are deleted from each. So an index of
the barcodes with every such deletion gives the few candidates, and edit distance picks one.

    barcode  ACGTC  less one base:  CGTC  AGTC  ACTC  ACGC  ACGT
    read     AGTCA  less one base:  GTCA  ATCA  AGCA  AGTA  AGTC    AGTC is in both
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import CODE, COMPLEMENT, as_array
from bisulfy.core.jit import kernel, step

KEY = b"TCAG"
# A barcode may also follow the 454 key, which ends an adapter of 25 bases.
KEY_REACH = 30
MAX_BARCODE_LENGTH = 60
MAX_ERRORS = 2
# What `Hits.barcodes` holds in the place of a barcode's index.
NONE, TIED = -1, -2

# At two bits a base, a word fits in a signed integer.
_WORD_BASES = 30
_KEY_WORD = int(CODE[as_array(KEY)] @ 8 ** np.arange(len(KEY))[::-1])


class BarcodeIndex(NamedTuple):
    """Barcodes, ready to be searched for.

    A word is a barcode's first `width` bases, at two bits each. Each row of `deletions` has the
    masks that take some of them out. The words that are left lie in buckets, with their `owners`.
    `patterns` has each one's `bit_pattern`.
    """

    patterns: Ints
    lengths: Ints
    errors: int
    width: int
    deletions: Ints
    bucket_starts: Ints
    words: Ints
    owners: Ints


class Hits(NamedTuple):
    """For one end of each fragment: the nearest barcode, its errors, and where it lies."""

    barcodes: Ints
    errors: Ints
    starts: Ints
    stops: Ints


def build_index(barcodes: Sequence[bytes], errors: int) -> BarcodeIndex:
    """Index barcodes for a search that allows `errors` substitutions or indels."""
    codes = [CODE[as_array(barcode)].astype(np.int64) for barcode in barcodes]
    lengths = np.array([len(code) for code in codes])
    patterns = np.array([bit_pattern(barcode) for barcode in barcodes])
    width = min(int(lengths.min()), _WORD_BASES)
    whole = np.array([code[:width] for code in codes]) @ 4 ** np.arange(width)
    deletions = _deletion_masks(width, min(errors, width))
    words = np.ravel([_delete(whole, masks) for masks in deletions])
    owners = np.tile(np.arange(len(codes)), len(deletions))
    size = 4 << len(words).bit_length()
    buckets = _bucket(words, size)
    order = buckets.argsort(kind="stable")
    starts = buckets[order].searchsorted(np.arange(size + 1))
    return BarcodeIndex(
        patterns, lengths, errors, width, deletions, starts, words[order], owners[order]
    )


def find_barcodes(
    index: BarcodeIndex, bases: Bytes, starts: Ints, ends: Ints, *, slack: int, backward: bool
) -> Hits:
    """Search the start of each read, or, if `backward`, the start of its reverse complement.

    Failing all else, a barcode may lie behind up to `slack` other bases.
    """
    hits = Hits(*np.empty((4, len(starts)), np.int64))
    origins, stride, coding = read_from(starts, ends, backward)
    window = np.empty(KEY_REACH + index.lengths.max() + index.errors, np.uint8)
    _search(index, bases, origins, ends - starts, stride, coding, slack, window, hits)
    return hits


def bit_pattern(bases: bytes) -> Ints:
    """Give a number for each code, whose bit `i` says whether base `i` has that code."""
    return np.asarray((CODE[as_array(bases)] == np.arange(5)[:, None]) @ 2 ** np.arange(len(bases)))


def read_from(starts: Ints, ends: Ints, backward: bool) -> tuple[Ints, int, Bytes]:
    """Give where one end of each read begins, the step to its next base, and each base's code."""
    return (ends - 1, -1, CODE[COMPLEMENT]) if backward else (starts.copy(), 1, CODE)


def find_lookalikes(barcodes: Sequence[bytes], errors: int) -> Ints:
    """Give for each barcode the first other one with which `errors` could confuse it, or NONE."""
    index = build_index(barcodes, 0)
    padded = b"".join(barcode.ljust(MAX_BARCODE_LENGTH) for barcode in barcodes)
    lookalikes = np.full(len(barcodes), NONE)
    codes = CODE[as_array(padded)].reshape(len(barcodes), -1)
    _mark_lookalikes(index.patterns, index.lengths, codes, 2 * errors, lookalikes)
    return lookalikes


def _deletion_masks(width: int, errors: int) -> Ints:
    """Give, for each choice of bases to delete, where the bases land that move by 0, 1 and 2.

    base      0 1 2 3 4     with 1 and 3 deleted,
    lands at  0 - 1 - 2     masks[0] covers place 0, masks[1] place 1, and masks[2] place 2
    """
    choices = list(combinations(range(width), errors))
    masks = np.zeros((len(choices), MAX_ERRORS + 1), np.int64)
    for row, deleted in zip(masks, choices, strict=True):
        kept = [base for base in range(width) if base not in deleted]
        for place, base in enumerate(kept):
            row[base - place] |= 3 << 2 * place
    return masks


@step
def _delete(word: Any, masks: Ints) -> Any:
    """Take bases out of a word, or out of each word of an array."""
    return word & masks[0] | word >> 2 & masks[1] | word >> 4 & masks[2]


@step
def _bucket(word: Any, size: int) -> Any:
    """Hash a word, or each word of an array, to below `size`, which is a power of two."""
    return (word ^ word >> 29) * 0x2545F4914F6CDD1D >> 32 & size - 1


@step
def edit_distance(pattern: Ints, length: int, codes: Bytes, anchored: bool) -> tuple[int, int, int]:
    """Give a barcode's distance from all of `codes`, and from its nearest prefix, with its length.

    Unless it is `anchored`, the barcode may begin anywhere in `codes` at no cost.

    This is Myers' bit-vector form of edit distance (J. ACM 46:395, 1999). It fills the usual
    table a column at a time. Bit `i` of `up` or `down` says that the column rises or falls by one
    on the way to base `i` of the barcode, which must therefore fit in 63 bits.

           A G T    codes
         0 1 2 3
       A 1 0 1 2
       C 2 1 1 2
       G 3 2 1 2    the last row: 2 from all of AGT, and 1 from its prefix AG, so (2, 1, 2)
    """
    up, down = -1, 0
    distance, least, stop = length, length, 0
    for place in range(len(codes)):
        equal = pattern[codes[place]]
        level = ((equal & up) + up ^ up) | equal | down
        rise, fall = down | ~(level | up), up & level
        distance += (rise >> length - 1 & 1) - (fall >> length - 1 & 1)
        rise, fall = rise << 1 | anchored, fall << 1
        up, down = fall | ~(level | rise), rise & level
        if distance < least or (distance == least and place < length):
            least, stop = distance, place + 1
    return distance, least, stop


@step
def _better_hit(
    index: BarcodeIndex, codes: Bytes, start: int, hit: tuple[int, int, int, int]
) -> tuple[int, int, int, int]:
    """Give the better of `hit` and the nearest barcode that begins at `codes[start]`."""
    best, fewest, best_start, best_stop = hit
    whole = 0
    for place in range(min(index.width, len(codes) - start)):
        whole |= (codes[start + place] & 3) << 2 * place
    tried = NONE
    for row in range(len(index.deletions)):
        word = _delete(whole, index.deletions[row])
        bucket = _bucket(word, len(index.bucket_starts) - 1)
        for entry in range(index.bucket_starts[bucket], index.bucket_starts[bucket + 1]):
            barcode = index.owners[entry]
            if index.words[entry] != word or barcode == tried:
                continue
            tried, length = barcode, index.lengths[barcode]
            stretch = codes[start : start + length + index.errors]
            _, errors, stop = edit_distance(index.patterns[barcode], length, stretch, True)
            if errors < fewest:
                best, fewest, best_start, best_stop = barcode, errors, start, start + stop
            elif errors == fewest <= index.errors and barcode != best:
                best = TIED
    return best, fewest, best_start, best_stop


@kernel
def _search(
    index: BarcodeIndex,
    bases: Bytes,
    origins: Ints,
    lengths: Ints,
    stride: int,
    coding: Bytes,
    slack: int,
    window: Bytes,
    hits: Hits,
) -> None:
    """Try each read at its start and after each key, and failing those after `slack` bases.

        GGCTCAGACGAGTGCGTTTAGG
        ^  key ^barcode  ^stop      tried at 0 and 7; `recent` holds the last four bases

    `window` has room for the longest barcode, with its insertions, at the furthest start. `codes`
    is cut to the read's length, and every stretch is a slice of it, so none passes either end.
    """
    for read in range(len(origins)):
        codes = window[: lengths[read]]
        for place in range(len(codes)):
            codes[place] = coding[bases[origins[read] + stride * place]]
        hit = (NONE, index.errors + 1, 0, 0)
        recent = 0
        for start in range(min(KEY_REACH + 1, len(codes))):
            if start == 0 or recent == _KEY_WORD:
                hit = _better_hit(index, codes, start, hit)
            recent = (recent << 3 | codes[start]) & 0o7777
        for start in range(1, min(slack + 1, len(codes)) if hit[0] == NONE else 0):
            hit = _better_hit(index, codes, start, hit)
        hits.barcodes[read], hits.errors[read], hits.starts[read], hits.stops[read] = hit


@kernel
def _mark_lookalikes(
    patterns: Ints, lengths: Ints, codes: Bytes, limit: int, lookalikes: Ints
) -> None:
    """Compare all pairs. Each row of `codes` is padded to the longest barcode that is allowed."""
    for first in range(len(lengths)):
        for second in range(first):
            # A longer barcode counts only as far as the shorter one, which a read then continues.
            length = min(lengths[first], lengths[second])
            if edit_distance(patterns[first], length, codes[second, :length], True)[0] <= limit:
                if lookalikes[first] == NONE:
                    lookalikes[first] = second
                if lookalikes[second] == NONE:
                    lookalikes[second] = first
