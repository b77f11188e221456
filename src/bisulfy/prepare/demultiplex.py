"""Decides whose a fragment is, from the barcodes at its two ends. In doubt it is no one's."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import comb

import numpy as np

from bisulfy.core.arrays import Bools, Floats, Ints
from bisulfy.core.batches import Reads
from bisulfy.core.dna import reverse_complement
from bisulfy.core.errors import OptionError
from bisulfy.core.messages import name_some
from bisulfy.core.samples import Member
from bisulfy.prepare.barcodes import (
    KEY,
    KEY_REACH,
    MAX_BARCODE_LENGTH,
    NONE,
    TIED,
    Hits,
    build_index,
    find_barcodes,
    find_lookalikes,
)
from bisulfy.prepare.nanopore import (
    LEAST_BARCODE_LENGTH,
    KitIndex,
    find_kit_barcodes,
    learn_kit,
)
from bisulfy.prepare.unlisted import FOLLOWING_BASES, Sighting, find_unlisted

# An end with no barcode can still come close to one. These bound how often random sequence may
# do so, for an inexact match to name a sample from the far end alone, or to veto a better match.
CHANCE_TO_NAME = 1e-2
CHANCE_TO_VETO = 1e-4
# Barcodes too long to be met by chance may follow this many stray bases.
SLACK = 3
# One error can be any of about this many changes to each base, weighted by their likelihood.
_CHANGES_PER_BASE = 8
# So many reads may hold a barcode further in by chance, or as a chimera does.
_STRAY_SHARE = 0.002
# What follows the key is taken for the barcode only if it is at least this long.
_SHORTEST_AFTER_KEY = 6

# What stands in the place of a sample's index.
NO_BARCODE, AMBIGUOUS_BARCODE = -1, -2

# A sample and its barcodes. The second is empty if it has only one.
_SampleBarcodes = tuple[int, bytes, bytes]

log = logging.getLogger(__name__)


class Demultiplexer:
    """Splits the reads of one pool. `names` are those of the samples that its members point to."""

    def __init__(self, members: Sequence[Member], errors: int, names: Sequence[str]) -> None:
        sheet = _sample_barcodes(members, names)
        listed = list(dict.fromkeys(code for _, *codes in sheet for code in codes if code))
        flipped = _flipped(sheet, listed, errors)
        self._barcodes = barcodes = listed + flipped
        self._index = build_index(barcodes, errors)
        self._chances = _chances(self._index.lengths, errors)
        self._slack = SLACK if self._chances[errors] * SLACK <= CHANCE_TO_VETO else 0
        # The last two entries are for TIED and NONE.
        self._allowed = np.full(len(barcodes) + 2, errors)
        self._allowed[_too_alike(listed, errors)] = 0
        self._lookup = _SampleLookup(sheet, listed, flipped)
        self._kit: KitIndex | None = None

    @property
    def could_be_nanopore(self) -> bool:
        return bool(self._index.lengths.min() >= LEAST_BARCODE_LENGTH)

    def look_for_adapter(self, reads: Reads) -> bool:
        """Learn from single reads whether the barcodes follow an adapter, and so must be sought."""
        at_start = int((self._find(reads, 0, backward=False)[0].barcodes != NONE).sum())
        if 2 * at_start >= len(reads.starts):
            return False
        kit = learn_kit(self._barcodes, reads, exact=not self._index.errors)
        hits = find_kit_barcodes(kit, reads.bases, reads.starts, reads.ends, backward=False)
        further_in = np.count_nonzero((hits.barcodes != NONE) & (hits.starts > SLACK))
        if further_in <= max(2 * at_start, _STRAY_SHARE * len(reads.starts)):
            return False
        log.info("The barcodes follow an adapter, as in nanopore reads, and are sought behind it.")
        self._kit = kit
        return True

    def look_for_unlisted(self, sample: Iterable[Reads]) -> None:
        """Learn from a sample of the pool which near matches are other barcodes, and no one's."""
        sightings = Counter(seen for reads in sample for seen in self._sightings(reads))
        if unlisted := find_unlisted(sightings):
            log.warning(
                "Warning: the sheet lacks barcodes that are too common to be errors of its own: "
                "%s. Their reads go to no sample; if they are yours, list them or mend the sheet.",
                name_some([f"{a.decode()} (near {b.decode()})" for a, b in unlisted.items()]),
            )
            self._index = build_index([*self._barcodes, *unlisted], self._index.errors)

    def split(self, reads: Reads) -> tuple[Reads, Ints]:
        """Give the reads without their barcodes, and each fragment's sample or why it has none."""
        paired = reads.mates == 2
        near, near_unlisted = self._find(reads, mate=0, backward=False)
        far, far_unlisted = self._find(reads, mate=reads.mates - 1, backward=not paired)
        together = self._lookup.of_both(near.barcodes, far.barcodes)
        agree = together != NO_BARCODE
        far_convinces = (far.errors == 0) | (self._chances[far.errors] <= CHANCE_TO_NAME)
        use_near = (near.barcodes != NONE) & (agree | ~self._overrules(far, near))
        use_far = (far.barcodes != NONE) & (agree | ~self._overrules(near, far))
        use_far &= use_near | far_convinces

        lone = np.where(use_near, near.barcodes, np.where(use_far, far.barcodes, NONE))
        # A single read may stop short of its far barcode, but a mate starts with its own.
        samples = np.where(
            paired & self._lookup.has_partner[lone], NO_BARCODE, self._lookup.of_one[lone]
        )
        samples[use_near & use_far] = AMBIGUOUS_BARCODE
        samples[agree] = together[agree]
        samples[use_near & near_unlisted | use_far & far_unlisted] = NO_BARCODE
        return _trimmed(reads, near.stops * use_near, far.stops * use_far), samples

    def _find(self, reads: Reads, mate: int, backward: bool) -> tuple[Hits, Bools]:
        """Give the barcodes at one end of the fragments, and which of them the sheet lacks."""
        starts, ends = reads.starts[mate :: reads.mates], reads.ends[mate :: reads.mates]
        if self._kit:
            hits = find_kit_barcodes(self._kit, reads.bases, starts, ends, backward=backward)
            # None of these is a chance match, so each weighs as much as an exact one.
            return hits._replace(errors=np.zeros_like(hits.errors)), np.zeros(len(starts), bool)
        hits = find_barcodes(
            self._index, reads.bases, starts, ends, slack=self._slack, backward=backward
        )
        # An unlisted barcode weighs no more than a poor match, as it may be an amplicon's own end.
        unlisted = hits.barcodes >= len(self._barcodes)
        hits.barcodes[unlisted], hits.errors[unlisted] = TIED, self._index.errors
        hits.barcodes[hits.errors > self._allowed[hits.barcodes]] = NONE
        return hits, unlisted

    def _sightings(self, reads: Reads) -> Iterator[Sighting]:
        text = reads.bases.tobytes()
        reach = KEY_REACH + MAX_BARCODE_LENGTH + FOLLOWING_BASES
        for mate, backward in (0, False), (reads.mates - 1, reads.mates == 1):
            hits, _ = self._find(reads, mate, backward)
            spans = reads.starts[mate :: reads.mates], reads.ends[mate :: reads.mates]
            rows = np.column_stack([*spans, hits.barcodes, hits.starts, hits.stops])
            for left, right, barcode, start, stop in rows[hits.barcodes >= 0].tolist():
                if backward:
                    end = reverse_complement(text[max(left, right - reach) : right])
                else:
                    end = text[left : min(left + reach, right)].upper()
                yield Sighting(
                    self._barcodes[barcode], end[start:stop], end[stop : stop + FOLLOWING_BASES]
                )

    def _overrules(self, hits: Hits, others: Hits) -> Bools:
        """Tell where a barcode that needs no partner outweighs what may be a chance match."""
        overrules: Bools = (
            (hits.barcodes != NONE)
            & ~self._lookup.has_partner[hits.barcodes]
            & (hits.errors < others.errors)
            & (self._chances[others.errors] > CHANCE_TO_VETO)
        )
        return overrules


class _SampleLookup:
    """Gives the sample of one barcode or of two, numbered as in `listed + flipped`.

    Its arrays have two more entries, so that TIED (-2) and NONE (-1) can index them too.
    """

    def __init__(
        self, sheet: list[_SampleBarcodes], listed: list[bytes], flipped: list[bytes]
    ) -> None:
        numbers = {barcode: number for number, barcode in enumerate(listed + flipped)}
        self.has_partner = np.zeros(len(numbers) + 2, bool)
        self.of_one = np.full(len(numbers) + 2, NO_BARCODE)
        self.of_one[TIED] = AMBIGUOUS_BARCODE
        singles, pairs = defaultdict(set), defaultdict(set)
        for sample, first, second in sheet:
            for barcode in filter(None, (first, second)):
                singles[numbers[barcode]].add(sample)
                self.has_partner[numbers[barcode]] |= bool(second)
            partners = [second or first]
            if (other_way := reverse_complement(second)) == first or other_way in flipped:
                partners.append(other_way)
            for partner in partners:
                pairs[int(self._pair_code(numbers[first], numbers[partner]))].add(sample)
        self.of_one[list(singles)] = [_sole_sample(samples) for samples in singles.values()]
        self._pairs = np.array(sorted(pairs))
        self._samples = np.array([_sole_sample(pairs[pair]) for pair in sorted(pairs)])

    def of_both(self, near: Ints, far: Ints) -> Ints:
        """Give the sample that has both barcodes, or why there is none."""
        pairs = self._pair_code(near, far)
        places = self._pairs[:-1].searchsorted(pairs)
        return np.where(self._pairs[places] == pairs, self._samples[places], NO_BARCODE)

    def _pair_code(self, near: Ints | int, far: Ints | int) -> Ints:
        """Give one number for two barcodes, whichever end each is at."""
        return np.asarray(np.minimum(near, far) * len(self.of_one) + np.maximum(near, far))


def _sample_barcodes(members: Sequence[Member], names: Sequence[str]) -> list[_SampleBarcodes]:
    """Give each member's barcodes, having checked that no two samples share them."""
    sheet = [
        (
            member.sample,
            (member.barcode or "").upper().encode(),
            (member.barcode2 or "").upper().encode(),
        )
        for member in members
    ]
    # Some sheets spell the key before every barcode, though the reads may have lost it.
    codes = {code for _, *codes in sheet for code in codes if code}
    if all(code.startswith(KEY) and len(code) >= len(KEY) + _SHORTEST_AFTER_KEY for code in codes):
        sheet = [(sample, first[len(KEY) :], second[len(KEY) :]) for sample, first, second in sheet]

    owners: dict[tuple[bytes, bytes], int] = {}
    for sample, first, second in sheet:
        if max(len(first), len(second)) > MAX_BARCODE_LENGTH:
            problem = f"a barcode of sample {names[sample]!r} is over {MAX_BARCODE_LENGTH} bases"
            raise OptionError(f"{problem}; give it without its adapter and primer")
        if (other := owners.setdefault((first, second), sample)) != sample:
            problem = f"samples {names[other]!r} and {names[sample]!r} have the same barcodes"
            raise OptionError(f"{problem} in one pool; mend the sample sheet")
        if (other := owners.get((second, first), sample)) != sample:
            problem = "Samples %r and %r have the same two barcodes, swapped. Neither gets a read."
            log.warning(problem, names[other], names[sample])
    return sheet


def _flipped(sheet: list[_SampleBarcodes], listed: list[bytes], errors: int) -> list[bytes]:
    """Give the reverse complements of second barcodes, as sheets list them either way round."""
    flipped = list(dict.fromkeys(reverse_complement(second) for _, _, second in sheet if second))
    if not flipped:
        return []
    lookalikes = find_lookalikes(listed + flipped, errors)[len(listed) :]
    return [barcode for barcode, other in zip(flipped, lookalikes, strict=True) if other == NONE]


def _too_alike(barcodes: list[bytes], errors: int) -> Ints:
    lookalikes = find_lookalikes(barcodes, errors)
    alike = np.flatnonzero(lookalikes != NONE)
    if alike.size:
        log.warning(
            "%d of %d barcodes, such as %s and %s, are too alike for --barcode-errors %d. "
            "They are matched exactly.",
            alike.size,
            len(barcodes),
            barcodes[alike[0]].decode(),
            barcodes[lookalikes[alike[0]]].decode(),
            errors,
        )
    return alike


def _chances(lengths: Ints, errors: int) -> Floats:
    """Estimate how often random sequence matches some barcode with 0, 1, ... errors."""
    sizes = lengths.tolist()
    return np.array(
        [sum(comb(n, k) * _CHANGES_PER_BASE**k / 4**n for n in sizes) for k in range(errors + 2)]
    )


def _trimmed(reads: Reads, near: Ints, far: Ints) -> Reads:
    if reads.mates == 2:
        return reads._replace(starts=reads.starts + np.column_stack([near, far]).ravel())
    starts = reads.starts + near
    return reads._replace(starts=starts, ends=np.maximum(reads.ends - far, starts))


def _sole_sample(samples: set[int]) -> int:
    return min(samples) if len(samples) == 1 else AMBIGUOUS_BARCODE
