"""Mixes the reads of several libraries, as one lane does."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np

from bisulfy.core.batches import Reads
from bisulfy.core.dna import as_array
from bisulfy.simulation.library import Batch


def pool(rng: np.random.Generator, libraries: Iterable[Iterable[Batch]]) -> Iterator[Reads]:
    """Take a batch from each library in turn, and give them shuffled together."""
    for batches in zip_longest(*libraries):
        parts = [batch.reads for batch in batches if batch is not None]
        yield parts[0] if len(parts) == 1 else _shuffled(rng, parts)


def _shuffled(rng: np.random.Generator, parts: Sequence[Reads]) -> Reads:
    mates = parts[0].mates
    offsets = np.cumsum([0, *(len(part.bases) for part in parts[:-1])])
    shifts = np.repeat(offsets, [len(part.starts) for part in parts])
    order = rng.permutation(np.arange(len(shifts)).reshape(-1, mates)).ravel()
    return Reads(
        as_array(b"".join(part.bases.data for part in parts)),
        as_array(b"".join(part.qualities.data for part in parts)),
        (np.concatenate([part.starts for part in parts]) + shifts)[order],
        (np.concatenate([part.ends for part in parts]) + shifts)[order],
        mates,
    )
