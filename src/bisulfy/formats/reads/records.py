"""What the readers of all formats share."""

import numpy as np
from dnaio import SequenceRecord
from numpy.typing import ArrayLike

from bisulfy.core.batches import PHRED_OFFSET
from bisulfy.formats.bam.hts import MAX_PHRED


def make_record(name: str, bases: str, qualities: str | None = None) -> SequenceRecord:
    """Make a record, whose name dnaio wants in ASCII."""
    return SequenceRecord(name.strip().encode("ascii", "replace").decode(), bases, qualities)


def phred_text(scores: ArrayLike) -> str:
    """Spell quality scores as FASTQ does."""
    codes = np.minimum(np.asarray(scores, np.uint8), MAX_PHRED) + PHRED_OFFSET
    return codes.tobytes().decode()
