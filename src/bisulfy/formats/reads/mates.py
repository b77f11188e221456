"""Brings mates together, from two files or from one, as records that alternate."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

from dnaio import SequenceRecord

_MATE_SUFFIX = re.compile(r"[/.][12]$")
_SRA_MATE = re.compile(r"\.\d+\.1$")


def fragment_name(record: SequenceRecord) -> str:
    """Give a read's name without its comment and its number in the pair."""
    return _MATE_SUFFIX.sub("", record.id)


def is_interleaved(head: Sequence[SequenceRecord]) -> bool:
    """Tell whether a file that starts with these records holds mates side by side."""
    if len(head) > 2 and head[0].name == head[1].name == head[2].name:
        return False
    alike = compress(pairwise(head), map(SequenceRecord.is_mate, head, head[1:]))
    return any(_are_neighbours(*pair) for pair in alike)


def pair_neighbours(records: Iterator[SequenceRecord]) -> Iterator[SequenceRecord]:
    """Pass on interleaved records, with an empty mate for each that has lost its own."""
    waiting = None
    for record in records:
        if waiting is None:
            waiting = record
        elif _are_neighbours(waiting, record):
            yield from (record, waiting) if waiting.id.endswith("/2") else (waiting, record)
            waiting = None
        else:
            yield from (waiting, waiting[:0])
            waiting = record
    if waiting is not None:
        yield from (waiting, waiting[:0])


def _are_neighbours(first: SequenceRecord, second: SequenceRecord) -> bool:
    """Be stricter than `is_mate`, for which the single reads SRR7.1 and SRR7.2 are a pair."""
    if not first.is_mate(second):
        return False
    name = first.id
    return name == second.id or name[-2:-1] == "/" or bool(_SRA_MATE.search(name))
