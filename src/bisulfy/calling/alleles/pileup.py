"""Counts, at each column of a stretch, the molecules that are read there and those that differ."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.calling.alleles.haplotypes import GAP, SUBSTITUTION, UNKNOWN, Haplotypes
from bisulfy.calling.alleles.store import Stretch
from bisulfy.core.arrays import Bools, Ints, Records
from bisulfy.core.jit import inlined_step, kernel
from bisulfy.targets.panel import Panel

# A variant's molecules reach beyond its stretch, and so the pileup goes this much further.
_OVERHANG = 1_000
_DEPTH = 2
SEEN = np.dtype(
    [(name, np.int64) for name in ("column", "kind", "strand", "growth", "bases", "count")]
)


class Pileup(NamedTuple):
    """Counts by strand and column, from the panel's column `start` on."""

    start: int
    substitutions: NDArray[np.int32]
    gaps: NDArray[np.int32]
    depth: NDArray[np.int32]

    @classmethod
    def of(cls, stretch: Stretch, panel: Panel) -> Self:
        start = max(stretch.start - _OVERHANG, 0)
        width = min(stretch.end + _OVERHANG, len(panel.bases)) - start
        counts = np.zeros((3, 2, width), np.int32)
        for piece in stretch:
            _pile_up(piece, start, counts)
        np.cumsum(counts[_DEPTH], axis=1, out=counts[_DEPTH])
        return cls(start, counts[SUBSTITUTION], counts[GAP], counts[_DEPTH])

    def common(self, counts: NDArray[np.int32], molecules: int, share: float) -> Ints:
        """Give the columns where so many molecules differ, and such a share of one strand's."""
        columns = np.flatnonzero(counts[0] + counts[1] >= molecules)
        own = counts[:, columns]
        reached = (own > 0) & (own >= share * self.depth[:, columns])
        return columns[reached.any(axis=0)] + self.start

    def depth_at(self, columns: Ints) -> Ints:
        """Give each strand's depth at columns of the panel, which is 0 outside the pileup."""
        inside = (columns - self.start).clip(0, self.depth.shape[1] - 1)
        return np.where(inside == columns - self.start, self.depth[:, inside].astype(np.int64), 0)

    def seen_at(self, stretch: Stretch, substituted: Ints, gapped: Ints) -> Records:
        """Give the distinct differences that start at those columns, each with its count."""
        wanted = np.zeros((2, self.depth.shape[1]), bool)
        wanted[SUBSTITUTION, substituted - self.start] = wanted[GAP, gapped - self.start] = True
        found = []
        for piece in stretch:
            keys = np.empty((len(piece.differences), 2), np.int64)
            keys = keys[: _write_keys(piece, self.start, wanted, keys)]
            found.append(_added_up(keys, np.ones(len(keys), np.int64)))
        keys, counts = _added_up(*map(np.concatenate, zip(*found, strict=True)))
        seen = np.empty(len(counts), SEEN)
        places, changes = keys.T
        seen["column"], seen["kind"], seen["strand"] = places >> 2, places >> 1 & 1, places & 1
        seen["growth"], seen["bases"], seen["count"] = changes >> 32, changes % (1 << 32), counts
        return seen


def _added_up(keys: Ints, counts: Ints) -> tuple[Ints, Ints]:
    order = np.lexsort(keys.T[::-1])
    keys = keys[order]
    firsts = np.flatnonzero(np.diff(keys, axis=0, prepend=-1).any(axis=1))
    return keys[firsts], np.add.reduceat(counts[order], firsts)


@kernel
def _pile_up(haplotypes: Haplotypes, origin: int, counts: NDArray[np.int32]) -> None:
    """Count the differences where they start. The depth is counted as its change at each column."""
    first, width = 0, counts.shape[2]
    for span in haplotypes.spans:
        start, strand = span["start"] - origin, span["strand"]
        own, first = (
            haplotypes.differences[first:][: span["differences"]],
            first + span["differences"],
        )
        if not span["length"]:
            continue
        _cover(counts[_DEPTH, strand], start, start + span["length"], 1)
        for difference in own:
            column = start + difference["start"]
            if difference["kind"] == UNKNOWN:
                _cover(counts[_DEPTH, strand], column, start + difference["end"], -1)
            elif 0 <= column < width:
                counts[difference["kind"], strand, column] += 1


@inlined_step
def _cover(changes: NDArray[np.int32], start: int, end: int, molecules: int) -> None:
    if start < len(changes):
        changes[max(start, 0)] += molecules
    if end < len(changes):
        changes[max(end, 0)] -= molecules


@kernel
def _write_keys(haplotypes: Haplotypes, origin: int, wanted: Bools, keys: Ints) -> int:
    count = first = 0
    for span in haplotypes.spans:
        own, first = (
            haplotypes.differences[first:][: span["differences"]],
            first + span["differences"],
        )
        for difference in own[: len(own) * (span["length"] > 0)]:
            column, kind = span["start"] + difference["start"], difference["kind"]
            if (
                kind != UNKNOWN
                and 0 <= column - origin < wanted.shape[1]
                and wanted[kind, column - origin]
            ):
                keys[count, 0] = column << 2 | kind << 1 | span["strand"]
                keys[count, 1] = (np.int64(difference["growth"]) << 32) + difference["bases"]
                count += 1
    return count
