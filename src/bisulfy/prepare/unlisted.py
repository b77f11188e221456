"""Tells the barcodes that a sheet lacks from misread ones that it has.

Errors scatter over many sequences, and each stays rare beside the barcode itself. A slip, which
gains or loses a base, may be common, but it shifts the primer that follows:

    listed      ACGAGTGCTT GGTTAGGA
    a slip      ACGAGTGCTG GTTAGGA       one T is lost, so the primer comes early
    unlisted    ACGAGTGCTG GGTTAGGA      the primer is in its place
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from statistics import median
from typing import NamedTuple

from bisulfy.prepare.barcodes import MAX_ERRORS

FOLLOWING_BASES = 12

# The greatest share that one misreading has of its own reads and the exact ones together.
_MOST_SUBSTITUTED = 0.05
_MOST_IN_A_BAD_CYCLE = 0.3
_MOST_SLIPPED = 0.4
# 454 and Ion Torrent may get a run of three or more wrong more often than right.
_MOST_SLIPPED_IN_A_RUN = 0.75
# How far beyond that share a count must lie, in standard deviations, and how large it must be.
_LEAST_DEVIATIONS = 4
_LEAST_READS = 10


class Sighting(NamedTuple):
    """A listed `barcode`, as one end of a read has it `spelt`, and the bases `following` it."""

    barcode: bytes
    spelt: bytes
    following: bytes


def find_unlisted(sightings: Mapping[Sighting, int]) -> dict[bytes, bytes]:
    """Give each unlisted barcode, the commonest first, with the listed one that it is near."""
    reads: dict[tuple[bytes, bytes], Counter[bytes]] = defaultdict(Counter)
    for (barcode, spelt, following), count in sightings.items():
        reads[barcode, spelt][spelt + following] += count
    counts = Counter({key: ends.total() for key, ends in reads.items()})
    primers = {_primer(seen.following, 0) for seen in sightings if seen.spelt == seen.barcode}
    unlisted = {}
    for (barcode, spelt), count in counts.most_common():
        if count < _LEAST_READS or spelt == barcode:
            continue
        length = _true_length(reads[barcode, spelt], len(spelt), primers)
        other = reads[barcode, spelt].most_common(1)[0][0][:length]
        if not _could_be_another(barcode, other):
            continue
        if length == len(barcode):
            usual = _usual_share(counts, barcode, _first_difference(barcode, spelt))
            limit = max(_MOST_SUBSTITUTED, min(2 * usual, _MOST_IN_A_BAD_CYCLE))
        else:
            limit = _MOST_SLIPPED_IN_A_RUN if re.search(rb"(.)\1\1", barcode) else _MOST_SLIPPED
        total = count + counts[barcode, barcode]
        if count - total * limit > _LEAST_DEVIATIONS * math.sqrt(total * limit * (1 - limit)):
            unlisted[other] = barcode
    return unlisted


def _could_be_another(barcode: bytes, other: bytes) -> bool:
    """Rule out what a trimmer or a stray base may make of every read, and an unread base."""
    is_cut = barcode.startswith(other) or barcode.endswith(other)
    return not (is_cut or other.endswith(barcode) or other.strip(b"ACGT"))


def _primer(bases: bytes, start: int) -> bytes:
    return bases[start : start + FOLLOWING_BASES - MAX_ERRORS]


def _true_length(ends: Counter[bytes], matched: int, primers: set[bytes]) -> int:
    """Give the place at which most of these ends go on as exact matches do, or else `matched`."""
    lengths = sorted(
        range(matched - MAX_ERRORS, matched + MAX_ERRORS + 1), key=lambda n: abs(n - matched)
    )
    for length in lengths:
        if 2 * sum(n for end, n in ends.items() if _primer(end, length) in primers) > ends.total():
            return length
    return matched


def _first_difference(barcode: bytes, spelt: bytes) -> int:
    pairs = enumerate(zip(barcode, spelt, strict=False))
    return next((place for place, (one, other) in pairs if one != other), len(barcode))


def _usual_share(counts: Counter[tuple[bytes, bytes]], barcode: bytes, place: int) -> float:
    """Give the share of other barcodes' reads that are wrong at this place, as in a bad cycle."""
    wrong: Counter[bytes] = Counter()
    for (other, spelt), count in counts.items():
        wrong[other] += count * (_first_difference(other, spelt) == place)
    shares = [
        count / (count + counts[other, other])
        for other, count in wrong.items()
        if other != barcode and counts[other, other] >= _LEAST_READS
    ]
    return median(shares or [0])
