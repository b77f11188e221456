"""Finds a barcode that lies some way into a noisy read, as in the nanopore kits.

    ..ACTTCGTTCAGTTACGTATTGCTAAGGTTAA CACAAAGACACCGACAACTTTCTT CAGCACCT GGTTTAGG...
      adapter, ragged    ^^^^^^^^^^^^ barcode                           amplicon
                         flank

No kit is known by name: the flank is learnt from the reads. A good match stands alone, and a poor
one only behind the flank. So the amplicon's bases, which depend on its methylation, have no say.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.batches import Reads
from bisulfy.core.dna import CODE, as_array, reverse_complement
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.prepare.barcodes import NONE, TIED, Hits, bit_pattern, edit_distance, read_from

# A shorter barcode would be met by chance in so long a stretch.
LEAST_BARCODE_LENGTH = 16
# A barcode starts within so many bases of its end of the read.
REACH = 150

# The kits' 24 bases may have 4 errors behind the flank, 2 elsewhere, and 3 if there is no flank.
# With 5, some of their barcodes pass for others, and with 3, converted DNA now and then does.
_BASES_PER_ERROR_AT_FLANK, _BASES_PER_ERROR_OFF_FLANK, _BASES_PER_ERROR = 6, 12, 8
# Bases beyond this length are most likely a flank that the sheet spells out, and earn no errors.
_KIT_LENGTH = 24
# A match counts only if every other barcode has this many more errors.
_MARGIN = 2
_SHORTEST_FLANK, _LONGEST_FLANK, _BASES_PER_FLANK_ERROR = 6, 12, 4
# A flank is the same in this share of the reads, even at one error in six bases.
_LEAST_FLANK_SHARE = 0.1
# A barcode is aligned once seeds cover so many of its bases, within `_DRIFT` of one diagonal.
_SEED_BASES, _LEAST_COVERED, _DRIFT = 6, 8, 3
_SEEDS = 4**_SEED_BASES
_ALIGNED = -REACH


class KitIndex(NamedTuple):
    """Barcodes, the errors of a good and of a poor match, and the flank before them.

    Row `b` of `patterns` spells barcode `numbers[b]`. The seeds of one sequence are the entries
    `seed_starts[word]:seed_starts[word + 1]` of `owners`, which are rows, and of `offsets`.
    """

    patterns: Ints
    lengths: Ints
    numbers: Ints
    seed_starts: Ints
    owners: Ints
    offsets: Ints
    good_errors: int
    poor_errors: int
    flank: Ints
    flank_length: int


def learn_kit(barcodes: Sequence[bytes], reads: Reads, exact: bool) -> KitIndex:
    """Index barcodes the way round that these reads have them, and with their flank."""
    spellings = {barcode: number for number, barcode in enumerate(barcodes)}
    # Lists of one kit's barcodes give them either way round.
    spellings = {reverse_complement(barcode): n for barcode, n in spellings.items()} | spellings
    either_way = _build_index(spellings, b"", exact=True)
    hits = find_kit_barcodes(either_way, reads.bases, reads.starts, reads.ends, backward=False)
    seen, flanks = set[bytes](), Counter[bytes]()
    for first, start, stop in np.column_stack([reads.starts, *hits[2:]])[hits.barcodes >= 0]:
        head = reads.bases[first : first + stop].tobytes().upper()
        seen.add(head[start:])
        if start >= _SHORTEST_FLANK:
            flanks[head[:start][-_LONGEST_FLANK:]] += 1
    if seen.isdisjoint(turned := set(map(reverse_complement, seen))):
        spellings = {
            spelt: number
            for spelt, number in spellings.items()
            if spelt not in turned or spellings[reverse_complement(spelt)] != number
        }
    flank, count = (flanks.most_common(1) or [(b"", 0)])[0]
    is_shared = count >= max(_LEAST_FLANK_SHARE * flanks.total(), 2)
    return _build_index(spellings, flank if is_shared else b"", exact)


def find_kit_barcodes(
    index: KitIndex, bases: Bytes, starts: Ints, ends: Ints, *, backward: bool
) -> Hits:
    """Search the start of each read, or, if `backward`, the start of its reverse complement."""
    hits = Hits(*np.empty((4, len(starts)), np.int64))
    window = np.empty(REACH + index.lengths.max() + index.poor_errors, np.uint8)
    chains = np.empty((len(index.lengths), 3), np.int64)
    _search(index, bases, *read_from(starts, ends, backward), ends - starts, window, chains, hits)
    return hits


def _build_index(spellings: Mapping[bytes, int], flank: bytes, exact: bool) -> KitIndex:
    place_values = 4 ** np.arange(_SEED_BASES)[::-1]
    seeds = [
        sliding_window_view(CODE[as_array(spelt)], _SEED_BASES) @ place_values
        for spelt in spellings
    ]
    words, counts = np.concatenate(seeds), list(map(len, seeds))
    order = words.argsort(kind="stable")
    lengths = np.array(list(map(len, spellings)))
    length = 0 if exact else min(_KIT_LENGTH, int(lengths.min()))
    alone = length // (_BASES_PER_ERROR_OFF_FLANK if flank else _BASES_PER_ERROR)
    return KitIndex(
        np.array([bit_pattern(spelt) for spelt in spellings]),
        lengths,
        np.array(list(spellings.values())),
        words[order].searchsorted(np.arange(_SEEDS + 1)),
        np.repeat(np.arange(len(counts)), counts)[order],
        np.concatenate(list(map(np.arange, counts)))[order],
        alone,
        length // _BASES_PER_ERROR_AT_FLANK,
        bit_pattern(flank),
        len(flank),
    )


@inlined_step
def _extend(chain: Ints, diagonal: int, place: int) -> bool:
    """Add the seed at `place` to a barcode's chain, and tell whether it is now worth aligning.

    A chain is its diagonal, the place of its last seed, and the bases that its seeds cover.

        barcode   CACAAAGACACCGACAACTTTCTT
        read      CACAAATAC-CCGACATCTTTGTT
        seeds     ------    ------            on neighbouring diagonals, they cover 12 bases
    """
    if abs(diagonal - chain[0]) <= _DRIFT:
        chain[2] += min(place - chain[1], _SEED_BASES)
    else:
        chain[2] = _SEED_BASES
    chain[0], chain[1] = diagonal, place
    if chain[2] < _LEAST_COVERED:
        return False
    chain[2] = _ALIGNED
    return True


@step
def _follows_flank(flank: Ints, length: int, codes: Bytes, start: int) -> bool:
    """Tell whether the flank, or as much of it as the read has, ends at about `start`."""
    before = codes[max(start - length - _DRIFT, 0) : max(start + _DRIFT, 0)]
    shown = min(length, max(start, 0))
    allowed = length - shown + shown // _BASES_PER_FLANK_ERROR
    return length > 0 and edit_distance(flank, length, before, False)[1] <= allowed


@kernel
def _search(
    index: KitIndex,
    bases: Bytes,
    origins: Ints,
    stride: int,
    coding: Bytes,
    lengths: Ints,
    window: Bytes,
    chains: Ints,
    hits: Hits,
) -> None:
    """Chain each barcode's seeds along a read, and align those that have enough.

    `codes` is cut to the read's length, and every stretch is a slice of it. An N seeds as an A,
    but aligns with nothing. `chains` has a row for each pattern.
    """
    slack = index.poor_errors + _MARGIN
    for read in range(len(origins)):
        codes = window[: lengths[read]]
        for place in range(len(codes)):
            codes[place] = coding[bases[origins[read] + stride * place]]
        chains[:, 0] = -REACH
        # The other half of a short read holds the barcode of its other end.
        reach = min(REACH, lengths[read] // 2)
        best, fewest, second, best_start, best_stop, word = NONE, slack, slack, 0, 0, 0
        for last in range(len(codes)):
            word = (word << 2 | codes[last] & 3) & _SEEDS - 1
            place = last + 1 - _SEED_BASES
            for seed in range(index.seed_starts[word], index.seed_starts[word + 1] * (place >= 0)):
                row, diagonal = index.owners[seed], place - index.offsets[seed]
                if diagonal > reach or not _extend(chains[row], diagonal, place):
                    continue
                length, number = index.lengths[row], index.numbers[row]
                left = max(diagonal - _DRIFT, 0)
                stretch = codes[left : diagonal + length + _DRIFT]
                _, errors, stop = edit_distance(index.patterns[row], length, stretch, False)
                start = left + stop - length
                if errors > index.good_errors and (
                    errors >= slack
                    or not _follows_flank(index.flank, index.flank_length, codes, start)
                ):
                    continue
                if number != best:
                    second = min(second, max(errors, fewest))
                if errors < fewest:
                    best, fewest, best_start, best_stop = number, errors, start, left + stop
        if fewest > index.poor_errors:
            best = NONE
        hits.barcodes[read] = TIED if best != NONE and second - fewest < _MARGIN else best
        hits.errors[read], hits.starts[read], hits.stops[read] = fewest, best_start, best_stop
