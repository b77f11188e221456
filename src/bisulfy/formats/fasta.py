"""Splits FASTA into headers and the text under them, for references, reads and QUAL files."""

import re
from collections.abc import Iterable, Iterator
from typing import TextIO

from bisulfy.formats.titles import may_be_title

BLOCK_CHARACTERS = 1 << 18
# A block takes up to so many more lines, so as not to end between a title and its bases.
_SPARE_LINES = 8

# Files joined by cat may have a header in the middle of a line.
_HEADER = re.compile(r">(.*)")
_COMMENT = re.compile(r"^[;#].*", re.MULTILINE)


def read_blocks(text: TextIO) -> Iterator[str]:
    """Give text in blocks that keep headers whole, though a chromosome be on one line."""
    while block := text.read(BLOCK_CHARACTERS) + text.readline(BLOCK_CHARACTERS):
        line = block[block.rfind("\n", 0, -1) + 1 :]
        for _ in range(_SPARE_LINES):
            if may_be_title(line):
                block += (line := text.readline(BLOCK_CHARACTERS))
        # Files joined by cat each bring their byte-order mark.
        yield block.replace("\ufeff", "")


def split_at_headers(blocks: Iterable[str]) -> Iterator[tuple[str | None, str]]:
    """Give each header with the text after it, and None with text that continues a block."""
    for block in blocks:
        rest, *parts = _HEADER.split(block) if ">" in block else [block]
        yield None, rest
        yield from zip(parts[::2], parts[1::2], strict=True)


def headers_of(blocks: Iterable[str]) -> list[str]:
    """Give only the headers."""
    return [header for block in blocks if ">" in block for header in _HEADER.findall(block)]


def read_entries(text: TextIO) -> Iterator[tuple[str, str]]:
    """Give each header with all the text under it, less comment lines."""
    name, pieces = None, []
    for header, piece in split_at_headers(map(_uncommented, read_blocks(text))):
        if header is None:
            pieces.append(piece)
            continue
        if name is not None:
            yield name, "".join(pieces)
        name, pieces = header, [piece]
    if name is not None:
        yield name, "".join(pieces)


def _uncommented(block: str) -> str:
    return _COMMENT.sub("", block) if ";" in block or "#" in block else block
