"""Counts single-molecule patterns exactly, in bounded memory.

A pattern's key is a row of words. The first is its group, `sample * amplicons + amplicon`.
The others hold two bits for each CpG of the amplicon, from the highest bit down:

    M U . M    ->    group | 01 10 00 01 00 ... 00
"""

import math
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from bisulfy.calling.calls import PRIMED, Calls
from bisulfy.core.arrays import Bools, Bytes, Ints, Records
from bisulfy.core.batches import Fate
from bisulfy.core.chemistry import NO_CALL
from bisulfy.core.indexing import mix, scale_hash
from bisulfy.core.jit import kernel, step
from bisulfy.targets.sites import SiteIndex

Keys: TypeAlias = NDArray[np.uint64]

CPGS_PER_WORD = 32
# Stands in a pattern for a CpG that is flagged in its sample.
FLAGGED = 3
# Indexed by state.
PATTERN_LETTERS = np.frombuffer(b".MU.", np.uint8)
_BUDGET_WORDS = 1 << 20
_PARTS = 32
_FREE = -1


def pattern_keys(molecules: Records, calls: Calls, index: SiteIndex, key_words: int) -> Keys:
    """Give the key of each used molecule that has a call in its amplicon."""
    keys = np.zeros((len(molecules), key_words), np.uint64)
    return keys[: _write_keys(molecules, calls, index.amplicons, keys)]


@kernel
def _write_keys(molecules: Records, calls: Calls, amplicons: Records, keys: Keys) -> int:
    count = 0
    for m, molecule in enumerate(molecules):
        if molecule["fate"] != Fate.USED:
            continue
        amplicon, seen = amplicons[molecule["amplicon"]], NO_CALL
        for call in range(calls.offsets[m], calls.offsets[m + 1]):
            cpg = calls.sites[call] - amplicon["first_site"]
            if 0 <= cpg < amplicon["pattern_cpgs"] and not calls.evidence[call] & PRIMED:
                word, shift = _place_of(cpg)
                keys[count, word] |= np.uint64(calls.states[call]) << shift
                seen |= calls.states[call]
        if seen != NO_CALL:
            keys[count, 0] = molecule["sample"] * len(amplicons) + molecule["amplicon"]
            count += 1
    return count


@step
def _place_of(cpg: int) -> tuple[int, np.uint64]:
    return 1 + cpg // CPGS_PER_WORD, np.uint64(62 - 2 * (cpg % CPGS_PER_WORD))


@step
def get_state(key: Keys, cpg: int) -> int:
    """Give the state of an amplicon's `cpg`-th CpG."""
    word, shift = _place_of(cpg)
    return int(np.int64(key[word] >> shift) & 3)


def lots_of(rows: Keys) -> Keys:
    """Give each row of a key and its count a hash of its pattern, which favours neither state."""
    lots = np.zeros(len(rows), np.uint64)
    for word in (*rows.T[1:-1], np.uint64(1), np.uint64(1)):
        lots = mix(lots, word)
    return lots


def count_calls(rows: Keys, cpgs: Ints) -> Ints:
    """Count the calls among the first so many CpGs, in each row of a key and its count."""
    words = rows[:, 1:-1]
    # The two bits of a call differ, and those of no call or of a flagged CpG do not.
    calls = (words ^ words >> np.uint64(1)) & np.uint64(0x5555_5555_5555_5555)
    within = (cpgs[:, None] - CPGS_PER_WORD * np.arange(words.shape[1])).clip(0, CPGS_PER_WORD)
    counts: Ints = np.bitwise_count(calls >> (64 - 2 * within).astype(np.uint64)).sum(1, np.int64)
    return counts


def without_flagged(
    counter: "PatternCounter", index: SiteIndex, flagged: Bools
) -> "PatternCounter":
    """Count the patterns anew, without the sites that are `flagged`, by sample and site."""
    if not flagged.any():
        return counter
    recounted = PatternCounter(counter.key_words, counter.scratch)
    for rows in counter.totals():
        _mark_flagged(rows, index.amplicons, flagged)
        recounted.add_counted(rows[rows[:, -1] > 0])
    return recounted


@kernel
def _mark_flagged(rows: Keys, amplicons: Records, flagged: Bools) -> None:
    for row in rows:
        sample, number = divmod(np.int64(row[0]), len(amplicons))
        amplicon, seen = amplicons[number], NO_CALL
        for cpg in range(amplicon["pattern_cpgs"]):
            word, shift = _place_of(cpg)
            if flagged[sample, amplicon["first_site"] + cpg]:
                row[word] |= np.uint64(FLAGGED) << shift
            else:
                seen |= get_state(row, cpg)
        if seen == NO_CALL:
            row[-1] = 0


class PatternCounter:
    """Counts keys. What does not fit in memory is spread by hash over files in `scratch`."""

    def __init__(self, key_words: int, scratch: Path, depth: int = 0) -> None:
        self.key_words = key_words
        self.scratch = scratch
        self._depth = depth
        # The first `_held` rows are each a key and its count.
        self._rows = np.empty((_BUDGET_WORDS // (key_words + 1), key_words + 1), np.uint64)
        self._held = 0
        self._files: list[list[Path]] = [[] for _ in range(_PARTS)]

    @classmethod
    def of(cls, index: SiteIndex, scratch: Path) -> Self:
        most = int(index.amplicons["pattern_cpgs"].max(initial=0))
        return cls(1 + math.ceil(most / CPGS_PER_WORD), scratch)

    def add(self, keys: Keys) -> None:
        self.add_counted(np.column_stack([keys, np.ones(len(keys), np.uint64)]))

    def absorb(self, other: Self) -> None:
        """Add another counter's counts. Its files must be on storage that we can read."""
        for ours, theirs in zip(self._files, other._files, strict=True):
            ours.extend(theirs)
        self.add_counted(other._rows[: other._held])

    def totals(self) -> Iterator[Keys]:
        """Give rows of a key and its count, in pieces. Each key comes once."""
        parts = self._combine()
        if not any(self._files):
            yield self._rows[: self._held]
            return
        self._spill(parts)
        for paths in self._files:
            part = PatternCounter(self.key_words, self.scratch, self._depth + 1)
            for path in paths:
                with path.open("rb") as file:
                    while (words := np.fromfile(file, np.uint64, self._rows.size)).size:
                        part.add_counted(words.reshape(-1, self.key_words + 1))
                path.unlink()
            yield from part.totals()

    def add_counted(self, rows: Keys) -> None:
        """Add rows of a key and its count."""
        while len(rows):
            if self._held == len(self._rows):
                parts = self._combine()
                if 2 * self._held > len(self._rows):
                    self._spill(parts)
            fitting, rows = np.split(rows, [len(self._rows) - self._held])
            self._rows[self._held :][: len(fitting)] = fitting
            self._held += len(fitting)

    def _combine(self) -> Bytes:
        """Sum the rows of equal keys, and give the part to which each remaining row belongs."""
        # With over twice as many slots as keys, a search always ends at a free one.
        slots = np.full(2 * self._held + 1, _FREE, np.int32)
        parts = np.empty(self._held, np.uint8)
        self._held = _sum_equal_keys(self._rows[: self._held], self._depth, slots, parts)
        return parts[: self._held]

    def _spill(self, parts: Bytes) -> None:
        for part, paths in enumerate(self._files):
            if not paths:
                paths.append(self.scratch / f"{uuid.uuid4().hex}.part")
            with paths[0].open("ab") as file:
                file.write(self._rows[np.flatnonzero(parts == part)].data)
        self._held = 0


@kernel
def _sum_equal_keys(rows: Keys, salt: int, slots: NDArray[np.int32], parts: Bytes) -> int:
    """Move each key's total to the front of `rows`, by open addressing. Give their number."""
    distinct, width = 0, rows.shape[1] - 1
    for row in rows:
        hashed = np.uint64(salt)
        for word in row[:width]:
            hashed = mix(hashed, word)
        slot = scale_hash(hashed, len(slots))
        while slots[slot] != _FREE and not _same_key(rows[slots[slot]], row, width):
            slot = (slot + 1) % len(slots)
        if slots[slot] == _FREE:
            for i in range(width + 1):
                rows[distinct, i] = row[i]
            slots[slot], parts[distinct] = distinct, scale_hash(mix(hashed, np.uint64(1)), _PARTS)
            distinct += 1
        else:
            rows[slots[slot], width] += row[width]
    return distinct


@step
def _same_key(first: Keys, second: Keys, width: int) -> bool:
    difference = np.uint64(0)
    for i in range(width):
        difference |= first[i] ^ second[i]
    return bool(difference == 0)
