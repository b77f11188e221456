"""Lets a pipe of reads be opened several times, as a file can, for a look at its start.

A thread takes each pipe in, in blocks. So one program may feed two mates' pipes in turn, and never
waits on the one while we wait on the other. Readers share the blocks, each from its own place:

    [0][1][2][3][4][5] ...         all are kept, until a reader has passed `KEPT_BLOCKS`
                 [n][n+1] ...      then only those that the furthest reader has yet to read
"""

import io
import logging
import os
import re
import select
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.guards import after_command

STANDARD_INPUT = Path("/dev/stdin")
BLOCK_BYTES = 1 << 18
# The longest look, for a pool's unlisted barcodes, takes five chunks of 8 MB.
KEPT_BLOCKS = 256
# How far the thread runs ahead while a pipe is open, and while it awaits its turn.
_BLOCKS_AHEAD, _BLOCKS_AHEAD_IDLE = 128, 8
_POLL_SECONDS, _QUIET_SECONDS = 0.2, 10
_ENDING_BYTES = 64
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")

# The pipes of running commands, by their absolute paths.
_pipes: dict[Path, "Pipe"] = {}

log = logging.getLogger(__name__)


def admit_pipes(paths: Iterable[Path]) -> None:
    """Begin to take in those of the running command's files of reads that are pipes."""
    for path in dict.fromkeys(paths):
        if (path == STANDARD_INPUT or path.is_fifo()) and not pipe_at(path):
            pipe = _pipes[path.absolute()] = Pipe(path)
            after_command(_pipes.pop, path.absolute())
            after_command(pipe.close)


def pipe_at(path: StrPath) -> "Pipe | None":
    """Give the pipe that was admitted at a path, if any."""
    return _pipes.get(Path(path).absolute()) if _pipes else None


def is_nameless(path: Path) -> bool:
    """Tell whether a path is a pipe whose name says nothing, as that of `-` or `<(...)`."""
    return _inherited(path) is not None and pipe_at(path) is not None


def _inherited(path: Path) -> int | None:
    match = _DESCRIPTOR.fullmatch(str(path))
    return 0 if path == STANDARD_INPUT else int(match[1]) if match else None


class Pipe:
    """A pipe that is being taken in. Once it has ended, `ending` is its last few bytes."""

    def __init__(self, path: Path) -> None:
        self._path, number = path, _inherited(path)
        if number is not None and os.isatty(number):
            raise InputError(path, "is a terminal; pipe the reads in, or name their file")
        try:
            # A plain open would wait for a named pipe's writer, and could not be called off.
            self._descriptor = (
                os.open(path, os.O_RDONLY | os.O_NONBLOCK) if number is None else os.dup(number)
            )
        except OSError as error:
            raise self._unreadable(error) from error
        self.ending: bytes | None = None
        self._blocks: dict[int, bytes] = {}
        self._taken = self._furthest = self._dropped = self._readers = 0
        self._error: OSError | None = None
        self._closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._take_in, daemon=True)
        self._thread.start()

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        """Read from the start."""
        self._count_readers(1)
        try:
            with io.BufferedReader(_Reader(self)) as file:
                yield file
        finally:
            self._count_readers(-1)

    @contextmanager
    def reopened(self) -> Iterator[str]:
        """Give the name of a new pipe with the same content, for a library that opens files."""
        outlet, inlet = os.pipe()
        errors = []

        def feed() -> None:
            try:
                with suppress(BrokenPipeError), os.fdopen(inlet, "wb") as copy, self.open() as file:
                    shutil.copyfileobj(file, copy)
            except InputError as error:
                errors.append(error)

        threading.Thread(target=feed, daemon=True).start()
        try:
            yield f"/dev/fd/{outlet}"
        finally:
            os.close(outlet)
        if errors:
            raise errors[0]

    def close(self) -> None:
        """Stop reading, and free what is kept."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._blocks.clear()

    def block(self, number: int) -> bytes:
        """Give a block once it has come. The last is short, and those beyond it are empty."""
        with self._changed:
            self._furthest = max(self._furthest, number)
            while KEPT_BLOCKS < self._furthest > self._dropped:
                self._blocks.pop(self._dropped, None)
                self._dropped += 1
            self._changed.notify_all()
            notice: float | None = time.monotonic() + _QUIET_SECONDS
            while number >= self._taken and self.ending is None and not self._closed:
                # Once polars is loaded, Ctrl-C does not end a wait that has no timeout.
                self._changed.wait(_POLL_SECONDS)
                if notice and not self._taken and time.monotonic() > notice:
                    log.info("Waiting for reads from %s.", self._path)
                    notice = None
            if self._error:
                raise self._unreadable(self._error)
            if self.ending == b"":
                raise InputError(self._path, "is an empty pipe; check the command that feeds it")
            if self._closed or number < self._dropped:
                problem = "is a pipe, and too much of it would have to be read twice"
                raise InputError(self._path, f"{problem}; give a file")
            return self._blocks.get(number, b"")

    def _count_readers(self, change: int) -> None:
        with self._changed:
            self._readers += change
            self._changed.notify_all()

    def _is_wanted(self) -> bool:
        ahead = _BLOCKS_AHEAD if self._readers else _BLOCKS_AHEAD_IDLE
        return self._closed or self._taken <= self._furthest + ahead

    def _take_in(self) -> None:
        ending = b""
        try:
            while not self._closed:
                block = self._read_block()
                ending = (ending + block[-_ENDING_BYTES:])[-_ENDING_BYTES:]
                with self._changed:
                    self._blocks[self._taken] = block
                    self._taken += 1
                    if len(block) < BLOCK_BYTES:
                        break
                    self._changed.notify_all()
                    self._changed.wait_for(self._is_wanted)
        except OSError as error:
            self._error = error
        finally:
            os.close(self._descriptor)
            with self._changed:
                self.ending = ending
                self._changed.notify_all()

    def _read_block(self) -> bytes:
        arrivals, pieces, missing = select.poll(), [], BLOCK_BYTES
        arrivals.register(self._descriptor, select.POLLIN)
        while missing and not self._closed:
            if arrivals.poll(1000 * _POLL_SECONDS):
                if not (piece := os.read(self._descriptor, missing)):
                    break
                pieces.append(piece)
                missing -= len(piece)
        return b"".join(pieces)

    def _unreadable(self, error: OSError) -> InputError:
        return InputError(self._path, f"cannot be read ({error.strerror})")


class _Reader(io.RawIOBase):
    def __init__(self, pipe: Pipe) -> None:
        self._pipe, self._place = pipe, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        number, start = divmod(self._place, BLOCK_BYTES)
        piece = memoryview(self._pipe.block(number))[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self._place += len(piece)
        return len(piece)
