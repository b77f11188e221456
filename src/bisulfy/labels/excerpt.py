"""The part of a reference that lies around some sites, or all of its cytosines, in one pass."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.formats.contigs import contig_key
from bisulfy.targets.reference import Contig

NOWHERE = -1
_LEAST_BLOCK = 256
_PACKED_AT_ONCE = 1 << 20


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Blocks of a reference, end to end and in its order, with N beyond a contig's ends.

    A place is an index in `bases`. Places sort as sites do, by contig and then position.
    The blocks are numbered through, kept or not. Each contig has one of N on either side:

        contig             chr1              chr2
        block         0  1  2  3  4  5    6  7  8  9     first_blocks  1, 7
        has a site             x             x
        in `bases`          0  1  2       3  4  5        kept          2, 3, 4, 6, 7, 8
    """

    bases: Bytes
    lengths: dict[str, int]
    converted: list[str]
    block: int
    first_blocks: Ints
    kept: Ints

    @property
    def contig_type(self) -> pl.Enum:
        return pl.Enum(list(self.lengths))

    def places(self, sites: pl.DataFrame) -> Ints:
        """Give the place of sites that were wanted, under the reference's names of contigs.

        A site is `NOWHERE` if its contig is missing or ends before it.
        """
        contigs = sites["contig"].cast(self.contig_type, strict=False).to_physical()
        numbers = contigs.cast(pl.Int32).fill_null(-1).to_numpy()
        positions = sites["pos"].to_numpy()
        line = (self.first_blocks * self.block)[numbers] + positions
        # Neighbouring rows mostly share a block, which is then looked up once.
        runs = pl.Series(line // self.block).rle().struct.unnest()
        blocks = runs["value"].to_numpy()
        line -= np.repeat(
            (blocks - self.kept.searchsorted(blocks)) * self.block, runs["len"].to_numpy()
        )
        line[positions >= np.array([*self.lengths.values(), 0])[numbers]] = NOWHERE
        return np.asarray(line)

    def bases_at(self, places: Ints) -> Bytes:
        return self.bases[places]

    def sites(self, places: Ints) -> pl.DataFrame:
        """Give the `contig` and `pos` of places."""
        index, offsets = np.divmod(places, self.block)
        blocks = self.kept[index]
        numbers = self.first_blocks.searchsorted(blocks, "right") - 1
        contigs = pl.Series(list(self.lengths), dtype=self.contig_type).gather(numbers)
        positions = (blocks - self.first_blocks[numbers]) * self.block + offsets
        return pl.DataFrame({"contig": contigs, "pos": positions})

    def flanks(self, places: Ints, width: int) -> pl.Series:
        """Cut `width` bases around each CpG, given the place of its C."""
        windows = sliding_window_view(self.bases, width)[places + 1 - width // 2]
        return pl.Series(windows.view(f"S{width}").ravel()).cast(pl.String)


class CytosineMap:
    """Where a whole reference has C and G, in two bits for each base. All else reads as N.

    It has places as an `Excerpt` does, and takes a quarter of the memory on a genome.
    """

    _LETTERS = np.frombuffer(b"NCGN", np.uint8)
    _CODES = bytes(b"NCG".find(letter) if letter in b"CG" else 0 for letter in range(256))

    def __init__(self, contigs: Iterable[Contig]) -> None:
        # A byte of N lies on each side of every contig.
        packed, starts = bytearray(1), []
        self.lengths: dict[str, int] = {}
        for contig in contigs:
            self.lengths[contig.name] = len(contig.bases)
            starts.append(4 * len(packed))
            for start in range(0, len(contig.bases), _PACKED_AT_ONCE):
                codes = contig.bases[start : start + _PACKED_AT_ONCE].translate(self._CODES)
                a, b, c, d = (
                    np.frombuffer(codes + bytes(-len(codes) % 4), np.uint8).reshape(-1, 4).T
                )
                packed += (a | b << 2 | c << 4 | d << 6).data
            packed.append(0)
        self.contig_type = pl.Enum(list(self.lengths))
        self._packed, self._starts = np.frombuffer(packed, np.uint8), np.array(starts)
        self._lengths = np.array(list(self.lengths.values()))

    def places(self, sites: pl.DataFrame) -> Ints:
        """Give the place of sites on the reference's contigs, or `NOWHERE` past their ends."""
        numbers = sites["contig"].cast(self.contig_type).to_physical().to_numpy()
        positions = sites["pos"].to_numpy()
        within = positions < self._lengths[numbers]
        return np.where(within, self._starts[numbers] + positions, NOWHERE)

    def bases_at(self, places: Ints) -> Bytes:
        shifts = 2 * (places.astype(np.uint8) & 3)
        return self._LETTERS.take(self._packed.take(places >> 2) >> shifts & 3)


class WantedBases:
    """Notes where sites lie, to keep enough of a reference for a flank of `width` at each."""

    def __init__(self, width: int) -> None:
        self._block = max(width, _LEAST_BLOCK)
        # By what the spellings of a contig's name have in common.
        self._blocks: dict[str, Ints] = {}

    def add(self, sites: pl.DataFrame) -> None:
        block = pl.col("pos") // self._block
        contig = pl.col("contig")
        changes = (block != block.shift()) | (contig != contig.shift())
        blocks = sites.select(contig, block=block).filter(
            sites.select(changes.fill_null(True)).to_series()
        )
        for name, found in zip(*blocks.group_by("contig").agg("block"), strict=True):
            key, new = contig_key(name), found.to_numpy()
            both = np.sort(np.r_[self._blocks.get(key, new[:0]), new], kind="stable")
            self._blocks[key] = both[np.diff(both, prepend=-1) > 0]

    def take(self, contigs: Iterable[Contig]) -> Excerpt:
        """Keep each block that holds a site, and its neighbours."""
        size, count = self._block, 1
        bases, lengths, converted = bytearray(b"N" * size), {}, []
        first_blocks, kept = [], [np.zeros(1, np.int64)]
        for contig in contigs:
            lengths[contig.name] = length = len(contig.bases)
            if contig.converted is not None:
                converted.append(contig.name)
            first_blocks.append(count + 1)
            blocks_here = length // size + 3
            if (wanted := self._blocks.get(contig_key(contig.name))) is not None:
                home = wanted[wanted <= length // size] + 1
                chosen = np.zeros(blocks_here, bool)
                chosen[home - 1] = chosen[home] = chosen[home + 1] = True
                # Each run of chosen blocks is copied at once, with N beyond the contig's ends.
                edges = (np.flatnonzero(np.diff(chosen, prepend=False, append=False)) - 1) * size
                view = memoryview(contig.bases)
                for start, end in edges.reshape(-1, 2).tolist():
                    filled = len(bases) + end - start
                    bases += b"N" * -start
                    bases += view[max(start, 0) : end]
                    bases += b"N" * (filled - len(bases))
                kept.append(count + np.flatnonzero(chosen))
            count += blocks_here
        return Excerpt(
            np.frombuffer(bases, np.uint8),
            lengths,
            converted,
            size,
            np.array(first_blocks),
            np.concatenate(kept),
        )


def take_excerpt(contigs: Iterable[Contig], sites: Iterable[pl.DataFrame], width: int) -> Excerpt:
    """Keep enough bases for a flank of `width` at each site of a table in pieces."""
    wanted = WantedBases(width)
    for piece in sites:
        wanted.add(piece)
    return wanted.take(contigs)
