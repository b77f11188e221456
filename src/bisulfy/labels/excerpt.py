"""The part of a reference that lies around some sites, gathered in one pass over its contigs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.dna import N, as_array
from bisulfy.formats.contigs import contig_key
from bisulfy.targets.reference import Contig

NOWHERE = -1
_LEAST_BLOCK = 64


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Stretches of a reference, end to end and in its order, with N beyond a contig's ends.

    A place is an index in `bases`. Places sort as sites do, by contig and then position.
    """

    bases: Bytes
    lengths: dict[str, int]
    converted: list[str]

    def flanks(self, places: Ints, width: int) -> pl.Series:
        """Cut `width` bases around each CpG, given the place of its C."""
        windows = sliding_window_view(self.bases, width)[places + 1 - width // 2]
        return pl.Series(windows.view(f"S{width}").ravel()).cast(pl.String)


def take_excerpt(
    contigs: Iterable[Contig], sites: pl.DataFrame, width: int
) -> tuple[Excerpt, Ints]:
    """Keep enough bases for a flank of `width` at each site, and give each site's place.

    A site is `NOWHERE` if its contig is missing or ends before it.
    """
    positions = sites["pos"].to_numpy()
    places = np.full(len(sites), NOWHERE)
    waiting = _rows_by_contig(sites)
    block = max(width, _LEAST_BLOCK)
    bases, lengths, converted = bytearray(b"N" * block), {}, []
    for contig in contigs:
        lengths[contig.name] = len(contig.bases)
        if contig.converted is not None:
            converted.append(contig.name)
        if spellings := waiting.get(contig_key(contig.name)):
            rows = np.concatenate(list(spellings.values()))
            # Another spelling keeps waiting, as a later contig may bear that very name.
            spellings.pop(contig.name, None)
            places[rows] = NOWHERE
            rows = rows[positions[rows] < len(contig.bases)]
            kept, offsets = _blocks_around(as_array(contig.bases), positions[rows], block)
            places[rows] = len(bases) + offsets
            bases += kept.data
    return Excerpt(np.frombuffer(bases, np.uint8), lengths, converted), places


def _rows_by_contig(sites: pl.DataFrame) -> dict[str, dict[str, Ints]]:
    """Give the rows of each contig name, under what its spellings have in common."""
    rows: dict[str, dict[str, Ints]] = defaultdict(dict)
    groups = sites.select("contig").with_row_index().group_by("contig").agg("index")
    for name, indices in zip(groups["contig"], groups["index"], strict=True):
        rows[contig_key(name)][name] = indices.to_numpy().astype(np.int64)
    return rows


def _blocks_around(bases: Bytes, positions: Ints, size: int) -> tuple[Bytes, Ints]:
    """Keep each block that holds a position, and its neighbours. Give the positions in those."""
    blocks = np.full((len(bases) // size + 3, size), N, np.uint8)
    blocks.ravel()[size : size + len(bases)] = bases
    home = positions // size + 1
    kept = np.zeros(len(blocks), bool)
    kept[home - 1] = kept[home] = kept[home + 1] = True
    dropped = np.cumsum(~kept)
    return blocks.compress(kept, axis=0).ravel(), positions + (1 - dropped[home]) * size
