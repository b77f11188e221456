"""Tells the format of a reads file from its first bytes."""

import re
from contextlib import suppress
from enum import Enum
from pathlib import Path

from bisulfy.core.errors import InputError
from bisulfy.formats.text import decode, open_binary

HEAD_BYTES = 4096


class Kind(Enum):
    """A format, with the pattern that starts it once decompressed. The first to match holds."""

    SFF = r"\.sff\0"
    AB1 = r"ABIF"
    ZIP = r"PK\x03\x04|PK\x05\x06"
    BAM = r"BAM\x01"
    CRAM = r"CRAM[\x01-\x04]"
    SAM = r"@(HD|SQ|RG|PG)\t\w\w:|@CO\t"
    FASTQ = r"\s*@"
    FASTA = r"\s*+([;#].*+\s*+)*+>"
    BARE = r"(?i)[\s\d]*+([ACGTUN][ACGTUNRYSWKMBDHV\s\d*-]*+)?\Z"


HTS_KINDS = (Kind.BAM, Kind.CRAM, Kind.SAM)


def detect_kind(path: Path) -> Kind | None:
    """Give the format of a file, if it is one of ours."""
    with open_binary(path) as stream:
        head = stream.read(HEAD_BYTES)
    kind = _match(head.decode("latin-1"))
    with suppress(InputError):
        kind = kind or _match(decode(head, path))
    return kind


def _match(head: str) -> Kind | None:
    return next((kind for kind in Kind if re.match(kind.value, head)), None)
