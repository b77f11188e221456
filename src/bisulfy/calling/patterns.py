"""Counts single-molecule patterns exactly, in bounded memory.

A pattern's key is a row of words. The first is its group, `sample * amplicons + amplicon`.
The others hold two bits for each CpG of the amplicon, from the highest bit down.
"""

import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from bisulfy.calling.layout import Layout
from bisulfy.jit import step

Keys: TypeAlias = NDArray[np.uint64]

NOT_READ, METHYLATED, UNMETHYLATED = 0, 1, 2
MAX_PATTERN_CPGS = 512
CPGS_PER_WORD = 32
_BUDGET_WORDS = 1 << 18
_PARTS = 32


@step
def has_patterns(cpgs: int, key_words: int) -> bool:
    """Tell whether an amplicon's CpGs fit in a key."""
    return cpgs <= (key_words - 1) * CPGS_PER_WORD


@step
def set_state(key: Keys, cpg: int, state: int) -> None:
    """Write the state of an amplicon's `cpg`-th CpG into a key."""
    key[1 + cpg // CPGS_PER_WORD] |= np.uint64(state) << np.uint64(62 - 2 * (cpg % CPGS_PER_WORD))


@step
def get_state(key: Keys, cpg: int) -> int:
    """Read what `set_state` wrote."""
    word = key[1 + cpg // CPGS_PER_WORD] >> np.uint64(62 - 2 * (cpg % CPGS_PER_WORD))
    return int(np.int64(word) & 3)


class PatternCounter:
    """Counts keys. What does not fit in memory is spread by hash over files in `scratch`."""

    def __init__(self, key_words: int, scratch: Path, depth: int = 0) -> None:
        self.key_words = key_words
        self._scratch = scratch
        self._depth = depth
        self._names = [f"word{i}" for i in range(key_words)]
        # Each row is a key and its count.
        self._rows: list[Keys] = []
        self._files: list[list[Path]] = [[] for _ in range(_PARTS)]

    @classmethod
    def of(cls, layout: Layout, wanted: bool, scratch: Path) -> Self:
        cpgs = layout.amplicons["cpgs"]
        most = int(cpgs[cpgs <= MAX_PATTERN_CPGS].max(initial=0)) if wanted else 0
        return cls(1 + -(-most // CPGS_PER_WORD), scratch)

    def add(self, keys: Keys) -> None:
        self._add_rows(np.column_stack([keys, np.ones(len(keys), np.uint64)]))

    def absorb(self, other: Self) -> None:
        """Add another counter's counts. Its files must be on storage that we can read."""
        for ours, theirs in zip(self._files, other._files, strict=True):
            ours.extend(theirs)
        for rows in other._rows:
            self._add_rows(rows)

    def totals(self) -> Iterator[Keys]:
        """Give rows of a key and its count, in pieces. Each key comes once."""
        if not any(self._files):
            yield self._combined().to_numpy(order="c")
            return
        self._spill(self._combined())
        width = self.key_words + 1
        for paths in self._files:
            part = PatternCounter(self.key_words, self._scratch, self._depth + 1)
            for path in paths:
                with path.open("rb") as file:
                    while (
                        words := np.fromfile(file, np.uint64, _BUDGET_WORDS // width * width)
                    ).size:
                        part._add_rows(words.reshape(-1, width))
            yield from part.totals()

    def _add_rows(self, rows: Keys) -> None:
        self._rows.append(rows)
        if sum(held.size for held in self._rows) > _BUDGET_WORDS:
            combined = self._combined()
            if 2 * combined.height * combined.width > _BUDGET_WORDS:
                self._spill(combined)
            else:
                self._rows = [combined.to_numpy(order="c")]

    def _combined(self) -> pl.DataFrame:
        """Take the rows out of memory, with equal keys summed."""
        rows = np.concatenate([np.empty((0, self.key_words + 1), np.uint64), *self._rows])
        self._rows = []
        frame = pl.DataFrame(rows, schema=[*self._names, "count"], orient="row")
        return frame.group_by(self._names).sum()

    def _spill(self, combined: pl.DataFrame) -> None:
        parts = (combined.select(self._names).hash_rows(self._depth) % _PARTS).to_numpy()
        rows = combined.to_numpy(order="c")
        for part, paths in enumerate(self._files):
            if not paths:
                paths.append(self._scratch / f"{uuid.uuid4().hex}.part")
            with paths[0].open("ab") as file:
                file.write(rows[parts == part].data)
