"""FASTA with its QUAL file, and bare sequence, as instruments write them and people edit them."""

import re
import string
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import TextIO

import numpy as np
from dnaio import SequenceRecord

from bisulfy.core.errors import InputError
from bisulfy.formats.reads.records import make_record, phred_text
from bisulfy.formats.text import open_text

BLOCK_CHARACTERS = 1 << 18
COMPRESSED_SUFFIXES = (".gz", ".bgz", ".bz2", ".xz", ".zst")

_BASES = b"ACGTUNRYSWKMBDHVX.acgtunryswkmbdhvx"
_LAYOUT = f"{string.whitespace}{string.digits}-*\N{NO-BREAK SPACE}".encode()
_COMMENT = re.compile(r"^[;#].*", re.MULTILINE)


def read_fasta(text: TextIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the records of a FASTA file, with the qualities of a QUAL file if one lies beside it."""
    records = (make_record(name, _bases(body, path, name)) for name, body in _entries(text))
    qual_path = _find_qual(path)
    return _with_qualities(records, path, qual_path) if qual_path else records


def read_bare(text: TextIO, path: Path) -> Iterator[SequenceRecord]:
    """Give the one read of a file without a header line, unless the file is blank."""
    if bases := _bases(text.read(), path, path.stem):
        yield make_record(path.stem, bases)


def _entries(text: TextIO) -> Iterator[tuple[str, str]]:
    """Give each header, and the text under it."""
    lines: list[str] = []
    name = None
    while block := text.read(BLOCK_CHARACTERS) + text.readline():
        rest, *parts = re.split(r">(.*)", _uncommented(block))
        lines.append(rest)
        for header, body in zip(parts[::2], parts[1::2], strict=True):
            if name is not None:
                yield name, "".join(lines)
            name, lines = header, [body]
    if name is not None:
        yield name, "".join(lines)


def _uncommented(block: str) -> str:
    return _COMMENT.sub("", block) if ";" in block or "#" in block else block


def _bases(body: str, path: Path, name: str) -> str:
    bases = body.encode().translate(None, _LAYOUT)
    if strays := bases.translate(None, _BASES):
        stray = strays.decode(errors="replace")[0]
        raise _error(path, name, f"has {stray!r} among its bases; give DNA sequences only")
    if not bases and re.search(r"\d", body):
        raise _error(path, name, "has numbers, not bases; if this is QUAL, give only its FASTA")
    return bases.decode()


def _find_qual(path: Path) -> Path | None:
    plain = path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path
    candidates = (
        path.with_name(f"{stem}{suffix}{compression}")
        for stem in (plain.name, plain.stem)
        for suffix in (".qual", ".QUAL")
        for compression in ("", *COMPRESSED_SUFFIXES)
    )
    return next((other for other in candidates if other != path and other.is_file()), None)


def _with_qualities(
    records: Iterator[SequenceRecord], path: Path, qual_path: Path
) -> Iterator[SequenceRecord]:
    pairs = zip_longest(records, _read_qual(qual_path))
    for number, (record, scored) in enumerate(pairs, start=1):
        if record is None or scored is None or record.id != scored.id or len(record) != len(scored):
            problem = f"does not match {path} in names or lengths; mend it, or move it away"
            raise InputError(qual_path, problem, f"read {number}")
        record.qualities = scored.sequence
        yield record


def _read_qual(path: Path) -> Iterator[SequenceRecord]:
    """Give records that hold qualities in the place of bases."""
    with open_text(path) as text:
        for name, body in _entries(text):
            try:
                scores = np.fromstring(body.strip(), np.int64, sep=" ")
            except ValueError as error:
                problem = "has a quality that is not a whole number; mend it, or move it away"
                raise _error(path, name, problem) from error
            yield make_record(name, phred_text(scores))


def _error(path: Path, name: str, problem: str) -> InputError:
    return InputError(path, problem, f"read {name.strip()[:60]!r}")
