"""Opens input files, whatever their compression and encoding."""

import io
import math
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import charset_normalizer
from xopen import xopen

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.core.guards import file_state, refuse_if_changed, watch_inputs
from bisulfy.formats.pipes import pipe_at

BUFFER_BYTES = 1 << 16

# The rest turns off judging by language, which misreads DNA, qualities and names like β-actin.
_FIRST_THAT_FITS: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "cp1252"],
    "preemptive_behaviour": False,
    "steps": 1,
    "chunk_size": 1,
    "threshold": math.inf,
}
_NOT_ASCII = bytes(range(128, 256))
_OFFICE_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_binary(path: StrPath) -> Iterator[io.BufferedReader]:
    """Open a file, decompressed if its content is compressed.

    Damage raises an `InputError` from the very read that meets it, so that of several open
    files the right one is named.
    """
    check_file(path)
    # Only a command's own thread watches its inputs, and others may find files in a folder.
    state = file_state(path)
    with ExitStack() as stack:
        with _blamed_on(path):
            if pipe := pipe_at(path):
                nameless = stack.enter_context(pipe.open())
            else:
                named = stack.enter_context(Path(path).open("rb"))
                # Given a name, xopen would trust its extension.
                nameless = stack.enter_context(open(named.fileno(), "rb", closefd=False))
            content = stack.enter_context(xopen(nameless, "rb", threads=0))
        yield stack.enter_context(io.BufferedReader(_Blaming(content, path), BUFFER_BYTES))
    refuse_if_changed(path, state)


@contextmanager
def open_text(path: StrPath) -> Iterator[io.TextIOWrapper]:
    """Open a file of any size as text whose lines end in a line feed."""
    with open_binary(path) as file:
        yield as_text(file, path)


def as_text(file: io.BufferedReader, path: StrPath) -> io.TextIOWrapper:
    """Read the rest of a stream of `path` as text whose lines end in a line feed."""
    # A full buffer may end within a character.
    head = file.peek()
    head = head.rstrip(_NOT_ASCII) if len(head) == BUFFER_BYTES else head
    return io.TextIOWrapper(file, _encoding(head, path), errors="replace")


def put_back(content: bytes, file: BinaryIO) -> io.BufferedReader:
    """Give a stream of `content`, which was read from `file` too soon, and then of the rest."""
    return io.BufferedReader(_Joined(io.BytesIO(content), file), BUFFER_BYTES)


def share_read(file: IO[Any]) -> float:
    """Give the share of its file that a stream from `open_binary` has taken in: 0 for a pipe."""
    try:
        descriptor = file.fileno()
    except io.UnsupportedOperation:
        return 0.0
    return os.lseek(descriptor, 0, os.SEEK_CUR) / max(os.fstat(descriptor).st_size, 1)


def decode(content: bytes, path: StrPath) -> str:
    """Turn the content of `path` into text whose lines end in a line feed."""
    return io.TextIOWrapper(io.BytesIO(content), _encoding(content, path), errors="replace").read()


def unpack(content: bytes, path: StrPath, most: int) -> bytes:
    """Give up to `most` bytes of the content of `path`, decompressed if it is compressed."""
    with _blamed_on(path), xopen(io.BytesIO(content), "rb", threads=0) as file:
        return bytes(file.read(most))


def check_file(path: StrPath) -> None:
    """Refuse all but a plain file or a pipe of reads, and have the running command watch it."""
    if pipe_at(path):
        return
    watch_inputs([path])
    with _blamed_on(path):
        mode = Path(path).stat().st_mode
    if stat.S_ISDIR(mode):
        raise InputError(path, "is a folder; give a file")
    if not stat.S_ISREG(mode):
        raise InputError(
            path, "is a pipe or device, which can be read only once; give a file, compressed or not"
        )


def _encoding(content: bytes, path: StrPath) -> str:
    if content.startswith(_OFFICE_MAGIC):
        problem = "is not text, but a Word, Excel or zip file; save or unpack it as plain text"
        raise InputError(path, problem)
    match = charset_normalizer.from_bytes(content, **_FIRST_THAT_FITS).best()
    if match is None or "\0" in str(match):
        raise InputError(path, "is not text; export it from its program as plain text, in UTF-8")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding


@contextmanager
def _blamed_on(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except FileNotFoundError:
        raise InputError(path, "no such file; check the path") from None
    except EOFError as error:
        raise InputError(path, "is cut short; copy or download it again") from error
    except Exception as error:  # Every decompressor has an error class of its own.
        if isinstance(error, OSError) and error.errno:
            raise InputError(path, f"cannot be read ({error.strerror})") from error
        raise InputError(path, f"is damaged ({error}); copy or download it again") from error


class _Joined(io.RawIOBase):
    def __init__(self, *streams: Any) -> None:
        self._streams = streams

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        for stream in self._streams:
            filled += stream.readinto(memoryview(buffer)[filled:])
        return filled


class _Blaming(io.RawIOBase):
    """Passes reads on to a stream, and names its file when they fail."""

    def __init__(self, stream: Any, path: StrPath) -> None:
        self._stream, self._path = stream, path

    def fileno(self) -> int:
        return int(self._stream.fileno())

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _blamed_on(self._path):
            return int(self._stream.readinto(buffer))

    def readall(self) -> bytes:
        with _blamed_on(self._path):
            return bytes(self._stream.read())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _blamed_on(self._path):
            return int(self._stream.seek(offset, whence))
