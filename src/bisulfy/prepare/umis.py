"""Finds each fragment's UMI: at the start of its reads, in its name, or in its RX tag.

A UMI is held as a number, a 1 followed by two bits for each base, and 0 stands for none:

    G A T C    ->    1 10 00 11 01

An N counts as an A, and so mostly as a sequencing error, which the grouping of copies allows for.
"""

from typing import NamedTuple

import numpy as np

from bisulfy.core.arrays import Bools, Bytes, Ints
from bisulfy.core.batches import Alignments, Reads, Strings
from bisulfy.core.dna import BASES, CODE, N, as_array
from bisulfy.core.jit import kernel, step
from bisulfy.options.call import NO_UMIS, CallOptions

NO_UMI = 0
IN_NAME, IN_TAG, INLINE = range(3)
# Further bases would not fit the number, and tell no more molecules apart.
_MOST_BASES = 31
_LEAST_BASES = 4
_COLONS_BEFORE_UMI = 7
_COLON, _SPACE, _UNDERSCORE, _R, _X = b": _RX"
# After an underscore, under six bases are more likely a word, such as GATA.
_LEAST_APPENDED = 4**6
# Between the halves of a paired UMI stands + or -. BCL Convert puts r before a reversed half.
_PLUS, _MINUS, _REVERSED = b"+-r"
_NOT_A_BASE = CODE[N]


class Umis(NamedTuple):
    """Each fragment's UMI, the place where it stood, and whether it `fits` its layout."""

    codes: Ints
    places: Bytes
    fits: Bools


def find_umis(content: Reads | Alignments, options: CallOptions) -> tuple[Reads | Alignments, Umis]:
    """Give the fragments without any inline UMIs, and their UMIs."""
    count = len(content.starts) // content.mates
    umis = Umis(np.zeros(count, np.int64), np.full(count, IN_NAME, np.uint8), np.ones(count, bool))
    if options.umi_layouts and isinstance(content, Reads):
        return _cut_inline(content, options.umi_layouts, umis), umis
    if options.umi != NO_UMIS:
        _read_names(content.names, umis)
        if isinstance(content, Alignments):
            _read_tags(content.umis, umis)
    return content, umis


def spell_umis(codes: Ints) -> Strings:
    """Give the bases of each UMI, and none where there is none."""
    longest = int(codes.max(initial=NO_UMI)).bit_length() // 2
    shifted = codes[:, None] >> 2 * np.arange(longest)[::-1]
    ends = longest * np.arange(1, len(codes) + 1)
    text = as_array(as_array(BASES.encode())[shifted & 3].tobytes())
    return Strings(text, ends - (shifted >= 4).sum(axis=1), ends)


def _cut_inline(reads: Reads, layouts: tuple[str, str], umis: Umis) -> Reads:
    starts, umis.places[:] = reads.starts.copy(), INLINE
    for mate, layout in enumerate(layouts[: reads.mates]):
        own = slice(mate, None, reads.mates)
        bounds = Strings(reads.bases, reads.starts[own].copy(), reads.ends[own].copy())
        if layout:
            _read_inline(bounds, as_array(layout.encode()), umis)
        starts[own] = np.minimum(bounds.starts + len(layout), bounds.ends)
    return reads._replace(starts=starts)


@step
def _extended(umi: int, letter: int) -> int:
    return umi if umi >> 2 * _MOST_BASES else max(umi, 1) << 2 | int(CODE[letter] & 3)


@step
def _spelt(text: Bytes) -> int:
    """Read the UMI that starts `text`. Other letters or digits after it show that it is a word."""
    umi, bases = NO_UMI, 0
    for letter in text:
        if CODE[letter] != _NOT_A_BASE or letter == N:
            umi, bases = _extended(umi, letter), bases + 1
        elif letter not in (_PLUS, _MINUS, _REVERSED):
            bases *= not (48 <= letter <= 57 or 97 <= letter | 32 <= 122)
            break
    return umi if bases >= _LEAST_BASES else NO_UMI


@kernel
def _read_inline(reads: Strings, layout: Bytes, umis: Umis) -> None:
    for fragment in range(len(reads.starts)):
        start, misfits = reads.starts[fragment], 0
        for i in range(min(len(layout), reads.ends[fragment] - start)):
            if layout[i] == N:
                umis.codes[fragment] = _extended(umis.codes[fragment], reads.text[start + i])
            else:
                misfits += CODE[reads.text[start + i]] != CODE[layout[i]]
        umis.fits[fragment] &= misfits <= 1


@kernel
def _read_names(names: Strings, umis: Umis) -> None:
    """Take a UMI from a word's eighth field, from after an underscore, or from RX in the comment.

    M1:7:FC:1:1101:19696:1000:TTAGTTGT 1:N:0:1        read7_TTAGTTGT        read7 RX:Z:TTAGTTGT
    """
    for fragment in range(len(names.starts)):
        name, colons = names.text[names.starts[fragment] : names.ends[fragment]], 0
        for i in range(len(name)):
            if name[i] <= _SPACE:
                colons = 0
            elif name[i] == _UNDERSCORE and umis.places[fragment] == IN_NAME:
                # The last one counts, as UMI-tools puts a cell's barcode before the UMI.
                appended = _spelt(name[i + 1 :])
                if appended >= _LEAST_APPENDED:
                    umis.codes[fragment] = appended
            elif name[i] == _COLON:
                colons += 1
                if colons == _COLONS_BEFORE_UMI and umis.codes[fragment] == NO_UMI:
                    umis.codes[fragment] = _spelt(name[i + 1 :])
                elif colons == 2 and i >= 4 and name[i - 4] == _R and name[i - 3] == _X:
                    umis.codes[fragment], umis.places[fragment] = _spelt(name[i + 1 :]), IN_TAG


@kernel
def _read_tags(tags: Strings, umis: Umis) -> None:
    for fragment in range(len(tags.starts)):
        umi = _spelt(tags.text[tags.starts[fragment] : tags.ends[fragment]])
        if umi != NO_UMI:
            umis.codes[fragment], umis.places[fragment] = umi, IN_TAG
