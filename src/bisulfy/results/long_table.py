"""A table that may be too long for memory, such as the sites of several genomes."""

import io
import os
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator
from copy import copy
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import polars as pl

# The most rows in a piece, and the most that a table keeps in memory.
PIECE_ROWS = 1 << 20


class _Extent(NamedTuple):
    """Where a piece lies in the file."""

    start: int
    size: int


class LongTable:
    """Rows that lie on disk in pieces, filed under keys such as the names of samples.

    Keys keep the order in which they were first used, and a key's rows that of `append`. The
    file has no name, so it goes away with the table, even if the process is killed, and outlives
    the folder `scratch`, which only chooses the disk. A short table never touches the disk.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        self._scratch = scratch
        self._pieces: dict[Any, list[pl.DataFrame | _Extent]] = {}
        self._changes: tuple[Callable[[pl.DataFrame], pl.DataFrame], ...] = ()
        self._file: _NamelessFile | None = None
        self._empty = pl.DataFrame()
        self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def keys(self) -> list[Any]:
        """Give the keys that have rows."""
        return list(self._pieces)

    def append(self, key: Hashable, rows: pl.DataFrame) -> None:
        """Add rows under a key. All must have the same columns, which even no rows will tell."""
        self._empty = rows.clear()
        for piece in rows.iter_slices(PIECE_ROWS):
            self._rows += len(piece)
            kept = piece if self._rows <= PIECE_ROWS else self._store(piece)
            self._pieces.setdefault(key, []).append(kept)

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """Give this finished table with `change`, which keeps all rows, made to each piece read."""
        other = copy(self)
        other._changes = (*self._changes, change)
        return other

    def pieces(self, *keys: Hashable) -> Iterator[pl.DataFrame]:
        """Give the pieces of some keys, or of all."""
        for key in keys or self._pieces:
            for piece in self._pieces.get(key, ()):
                yield self._load(piece)

    def collect(self, *keys: Hashable) -> pl.DataFrame:
        """Give the rows of some keys, or of all, as one frame."""
        return pl.concat(list(self.pieces(*keys)) or [self._load(self._empty)])

    def _store(self, piece: pl.DataFrame) -> _Extent:
        self._file = self._file or _NamelessFile(self._scratch)
        content = io.BytesIO()
        piece.write_ipc(content, compression="lz4")
        return self._file.add(content.getbuffer())

    def _load(self, piece: pl.DataFrame | _Extent) -> pl.DataFrame:
        if isinstance(piece, _Extent):
            assert self._file is not None
            piece = pl.read_ipc(self._file.read(piece))
        for change in self._changes:
            piece = change(piece)
        return piece


class _NamelessFile:
    def __init__(self, folder: Path | None) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, content: memoryview) -> _Extent:
        extent = _Extent(self._file.tell(), self._file.write(content))
        self._file.flush()
        return extent

    def read(self, extent: _Extent) -> bytes:
        return os.pread(self._file.fileno(), extent.size, extent.start)


Rows = pl.DataFrame | LongTable


def whole(rows: Rows) -> pl.DataFrame:
    """Give a table of either kind as one frame."""
    return rows.collect() if isinstance(rows, LongTable) else rows


def in_pieces(rows: Rows) -> Iterator[pl.DataFrame]:
    """Give a table of either kind in one or more pieces."""
    if not len(rows):
        return iter([whole(rows)])
    return rows.pieces() if isinstance(rows, LongTable) else rows.iter_slices(PIECE_ROWS)
