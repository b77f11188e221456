"""Recognises the quality encodings of Solexa and of Illumina before version 1.8."""

from collections.abc import Iterable

import numpy as np
from dnaio import SequenceRecord

from bisulfy.core.arrays import Bytes
from bisulfy.core.batches import PHRED_OFFSET

OLD_OFFSET = 64
LOWEST_OLD_CODE = OLD_OFFSET - 5
# In the old encodings the best base of a run scores within this range. As Phred+33 these codes
# would be Q56 to Q74: above any short-read instrument, and below the best bases of PacBio HiFi.
BEST_OLD_SCORES = range(25, 44)


def old_encoding(records: Iterable[SequenceRecord]) -> Bytes | None:
    """Give a table from these records' quality codes to Phred+33, unless they are that already."""
    codes = np.frombuffer("".join(record.qualities or "" for record in records).encode(), np.uint8)
    if not codes.size or codes.min() < LOWEST_OLD_CODE:
        return None
    if int(codes.max()) - OLD_OFFSET not in BEST_OLD_SCORES:
        return None
    scores = np.arange(256.0) - OLD_OFFSET
    if codes.min() < OLD_OFFSET:
        # Solexa scored the odds of an error, not its probability.
        scores = 10 * np.log10(1 + 10 ** (scores / 10))
    table: Bytes = (scores.round().clip(0) + PHRED_OFFSET).astype(np.uint8)
    table[:LOWEST_OLD_CODE] = 0
    return table
