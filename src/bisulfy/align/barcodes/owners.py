"""Which sample each barcode names, alone and together with another."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bisulfy.align.barcodes.search import KEY, MAX_BARCODE_LENGTH, TIED
from bisulfy.arrays import Ints
from bisulfy.dna import reverse_complement
from bisulfy.errors import OptionError
from bisulfy.samples import Member

NO_BARCODE = -1
AMBIGUOUS_BARCODE = -2
# What follows the key is taken for the barcode only if it is at least this long.
_SHORTEST_AFTER_KEY = 6

# A sample and its barcodes. The second is empty if it has only one.
Label = tuple[int, bytes, bytes]

log = logging.getLogger(__name__)


class Owners:
    """Look-up tables over the barcodes `listed + flipped`, which TIED and NONE can index too."""

    def __init__(self, labels: list[Label], listed: list[bytes], flipped: list[bytes]) -> None:
        numbers = {barcode: number for number, barcode in enumerate(listed + flipped)}
        self.has_partner = np.zeros(len(numbers) + 2, bool)
        self.of_one = np.full(len(numbers) + 2, NO_BARCODE)
        self.of_one[TIED] = AMBIGUOUS_BARCODE
        singles, couples = defaultdict(set), defaultdict(set)
        for sample, first, second in labels:
            for barcode in filter(None, (first, second)):
                singles[numbers[barcode]].add(sample)
                self.has_partner[numbers[barcode]] |= bool(second)
            partners = [second or first]
            if (other_way := reverse_complement(second)) == first or other_way in flipped:
                partners.append(other_way)
            for partner in partners:
                couples[int(self._couple(numbers[first], numbers[partner]))].add(sample)
        self.of_one[list(singles)] = [_only(samples) for samples in singles.values()]
        self._couples = np.array(sorted(couples))
        self._samples = np.array([_only(couples[couple]) for couple in sorted(couples)])

    def of_both(self, near: Ints, far: Ints) -> Ints:
        """Give the sample that has both barcodes, or why there is none."""
        couples = self._couple(near, far)
        places = self._couples[:-1].searchsorted(couples)
        return np.where(self._couples[places] == couples, self._samples[places], NO_BARCODE)

    def _couple(self, near: Ints | int, far: Ints | int) -> Ints:
        """Give one number for two barcodes, whichever end each is at."""
        return np.asarray(np.minimum(near, far) * len(self.of_one) + np.maximum(near, far))


def read_labels(members: Sequence[Member], names: Sequence[str]) -> list[Label]:
    """Give each member's label, having checked that no two samples share one."""
    labels = [
        (
            member.sample,
            (member.barcode or "").upper().encode(),
            (member.barcode2 or "").upper().encode(),
        )
        for member in members
    ]
    # Some sheets spell the key before every barcode, though the reads may have lost it.
    codes = {code for _, *codes in labels for code in codes if code}
    if all(code.startswith(KEY) and len(code) >= len(KEY) + _SHORTEST_AFTER_KEY for code in codes):
        labels = [
            (sample, first[len(KEY) :], second[len(KEY) :]) for sample, first, second in labels
        ]

    owners: dict[tuple[bytes, bytes], int] = {}
    for sample, first, second in labels:
        if max(len(first), len(second)) > MAX_BARCODE_LENGTH:
            problem = f"a barcode of sample {names[sample]!r} is over {MAX_BARCODE_LENGTH} bases"
            raise OptionError(f"{problem}; give it without its adapter and primer")
        if (other := owners.setdefault((first, second), sample)) != sample:
            problem = f"samples {names[other]!r} and {names[sample]!r} have the same barcodes"
            raise OptionError(f"{problem} in one pool; mend the sample sheet")
        if (other := owners.get((second, first), sample)) != sample:
            problem = "Samples %r and %r have the same two barcodes, swapped. Neither gets a read."
            log.warning(problem, names[other], names[sample])
    return labels


def _only(samples: set[int]) -> int:
    return min(samples) if len(samples) == 1 else AMBIGUOUS_BARCODE
