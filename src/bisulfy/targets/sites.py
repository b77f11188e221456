"""Where the amplicons and their CpGs lie in the panel."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.dna import are_cpgs, find_cpgs
from bisulfy.targets.panel import Panel, Targets

MAX_PATTERN_CPGS = 512
# A block has `1 << BLOCK_BITS` bases, and so few CpGs that they are fetched from memory at once.
BLOCK_BITS = 9
# A panel of up to this size stays in the processor's cache.
CACHED_BASES = 1 << 20
_PIECE_BASES = 1 << 18


class SiteIndex(NamedTuple):
    """Positions here count along `panel.bases`.

    `cpgs` holds the C of every CpG within an amplicon. A site is an index into it. An
    amplicon's insert holds `cpgs` sites from `first_site` on, and so do its patterns unless
    `pattern_cpgs` is 0. Its `reach` is the furthest end of it and those before it, and its
    `strand` is -1 unless its primers tell. `first_in_block` counts the sites before each block of
    the panel, and before its end.
    """

    panel: Panel
    cpgs: Ints
    first_in_block: NDArray[np.int32]
    amplicons: Records
    amplicon_starts: Ints

    @classmethod
    def of(cls, targets: Targets) -> Self:
        panel = Panel.of(targets)
        ranges = "start end insert_start insert_end"
        amplicons = records(
            len(targets.amplicons), f"{ranges} strand reach first_site cpgs pattern_cpgs"
        )
        for name in ranges.split():
            amplicons[name] = panel.locate(targets, name)
        amplicons["strand"] = [-1 if a.strand is None else a.strand for a in targets.amplicons]
        amplicons["reach"] = np.maximum.accumulate(amplicons["end"])

        cpgs = _find_sites(panel.bases, panel.coded_cpgs(targets))
        # A CpG may have its C in one region, and its G in the next.
        for base in () if targets.survey else (0, 1):
            before = np.searchsorted(amplicons["start"], cpgs + base, "right") - 1
            cpgs = cpgs[(before >= 0) & (cpgs + base < amplicons["reach"][before])]

        amplicons["first_site"] = np.searchsorted(cpgs, amplicons["insert_start"])
        last = np.searchsorted(cpgs, amplicons["insert_end"] - 1)
        amplicons["cpgs"] = np.maximum(last - amplicons["first_site"], 0)
        if not targets.survey:
            amplicons["pattern_cpgs"] = amplicons["cpgs"] * (amplicons["cpgs"] <= MAX_PATTERN_CPGS)
        firsts = _count_before_blocks(cpgs, len(panel.bases))
        return cls(panel, cpgs, firsts, amplicons, amplicons["start"].copy())


def _find_sites(bases: Bytes, coded: Ints) -> Ints:
    """Give the CpGs of `bases` with those that are `coded`. They are counted first, to fit."""
    starts = range(0, len(bases), _PIECE_BASES)
    pieces = [bases[start : start + _PIECE_BASES + 1] for start in starts]
    plain = sum(np.count_nonzero(are_cpgs(piece)) for piece in pieces)
    cpgs, filled = np.empty(plain + len(coded), np.int64), 0
    for start, piece in zip(starts, pieces, strict=True):
        found = find_cpgs(piece) + start
        if len(own := coded[slice(*coded.searchsorted([start, start + _PIECE_BASES]))]):
            found = np.sort(np.concatenate([found, own]))
        cpgs[filled : filled + len(found)] = found
        filled += len(found)
    return cpgs


def _count_before_blocks(cpgs: Ints, bases: int) -> NDArray[np.int32]:
    return cpgs.searchsorted(np.arange((bases >> BLOCK_BITS) + 2) << BLOCK_BITS).astype(np.int32)
