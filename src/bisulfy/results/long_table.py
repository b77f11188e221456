"""A table that may be too long for memory, such as the sites of several genomes."""

import io
import os
import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from copy import copy
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import polars as pl

PIECE_ROWS = 1 << 20
# A table stays in memory while it takes at most so many bytes for each of `PIECE_ROWS`.
_SHORT_BYTES, _ROOMY_BYTES = 64, 384
_KEY = "filed under"


class _Extent(NamedTuple):
    """Where a piece lies in the file."""

    start: int
    size: int


class LongTable:
    """Rows that lie on disk in pieces, filed under keys such as the names of samples.

    Keys keep the order in which they were first used, and a key's rows that of `append`. The
    file has no name, so it goes away with the table, even if the process is killed, and outlives
    the folder `scratch`, which only chooses the disk. A short table never touches the disk;
    `roomy` lets one of some 400 MB count as short.
    """

    def __init__(self, scratch: Path | None = None, *, roomy: bool = False) -> None:
        self._scratch = scratch
        self._room = PIECE_ROWS * (_ROOMY_BYTES if roomy else _SHORT_BYTES)
        self._pieces: dict[Any, list[pl.DataFrame | _Extent]] = {}
        self._changes: tuple[Callable[[pl.DataFrame], pl.DataFrame], ...] = ()
        self._file: _NamelessFile | None = None
        self._empty = pl.DataFrame()
        self._rows = Counter[Any]()

    def __len__(self) -> int:
        return self._rows.total()

    def keys(self) -> list[Any]:
        """Give the keys that have rows."""
        return list(self._pieces)

    def sort_keys(self) -> None:
        """Put the keys in their own order."""
        self._pieces = dict(sorted(self._pieces.items()))
        self._rows = Counter(dict(sorted(self._rows.items())))

    def size(self, key: Hashable) -> int:
        """Count a key's rows."""
        return self._rows[key]

    def append(self, key: Hashable, rows: pl.DataFrame) -> None:
        """Add rows under a key. All must have the same columns, which even no rows will tell."""
        self._empty = rows.clear()
        self._room -= int(rows.estimated_size())
        if self._room < 0 and self._file is None:
            self._file = _NamelessFile(self._scratch)
            for pieces in self._pieces.values():
                pieces[:] = [self._store(self._read(piece)) for piece in pieces]
        for piece in rows.iter_slices(PIECE_ROWS):
            self._rows[key] += len(piece)
            self._pieces.setdefault(key, []).append(self._store(piece))

    def append_by(self, key: str | pl.Expr, rows: pl.DataFrame) -> None:
        """File each row under its value of a column or expression."""
        self._empty = rows.clear()
        keys = rows.select(key).to_series()
        if len(keys) and keys.eq_missing(keys[0]).all():
            self.append(keys[0], rows)
        else:
            keyed = rows.with_columns(keys.alias(_KEY))
            for (value,), part in keyed.partition_by(_KEY, include_key=False, as_dict=True).items():
                self.append(value, part)

    def changed(self, change: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """Give this finished table with `change` made to each piece as it is read."""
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

    def batches(self) -> Iterator[pl.DataFrame]:
        """Give whole keys, as many together as fit in a piece."""
        return map(self.batch, self.batched_keys())

    def batched_keys(self) -> Iterator[list[Any]]:
        """Give the keys of each of those batches."""
        keys, rows = list[Any](), 0
        for key, size in self._rows.items():
            if keys and rows + size > PIECE_ROWS:
                yield keys
                keys, rows = [], 0
            keys.append(key)
            rows += size
        if keys:
            yield keys

    def batch(self, keys: list[Any]) -> pl.DataFrame:
        """Give the rows of some keys, to be worked on."""
        # Many short keys are quicker to work on in one chunk. A long one is not worth a copy.
        rows = self.collect(*keys)
        return rows.rechunk() if len(keys) > 1 else rows

    def _store(self, piece: pl.DataFrame) -> pl.DataFrame | _Extent:
        if self._file is None:
            return piece
        content = io.BytesIO()
        piece.write_ipc(content, compression="lz4")
        return self._file.add(content.getbuffer())

    def _read(self, piece: pl.DataFrame | _Extent) -> pl.DataFrame:
        if isinstance(piece, pl.DataFrame):
            return piece
        assert self._file is not None
        return pl.read_ipc(self._file.read(piece))

    def _load(self, piece: pl.DataFrame | _Extent) -> pl.DataFrame:
        piece = self._read(piece)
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
    if len(rows) <= PIECE_ROWS:
        return iter([whole(rows).rechunk()])
    return rows.pieces() if isinstance(rows, LongTable) else rows.iter_slices(PIECE_ROWS)
