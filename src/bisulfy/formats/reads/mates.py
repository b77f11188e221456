"""Brings mates together, from two files or from one, as records that alternate."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise
from operator import attrgetter

from dnaio import SequenceRecord

_MATE_SUFFIX = re.compile(r"[/.][12]$")
_SRA_MATE = re.compile(r"\.\d+\.1$")
_id_of = attrgetter("id")


def fragment_name(record: SequenceRecord) -> str:
    """Give a read's name without its comment and its number in the pair."""
    return _MATE_SUFFIX.sub("", record.id)


def is_interleaved(head: Sequence[SequenceRecord]) -> bool:
    """Tell whether a file that starts with these records holds mates side by side."""
    alike = compress(pairwise(head), map(SequenceRecord.is_mate, head, head[1:]))
    if not any(_are_surely_mates(*pair) for pair in alike):
        return False
    # Where many reads share a name, names tell nothing.
    return max(Counter(map(_id_of, head)).values()) <= 2


def first_out_of_step(
    firsts: Sequence[SequenceRecord], seconds: Sequence[SequenceRecord], same_names: bool
) -> int | None:
    """Give the first place at which two files' reads are not mates, if there is one.

    Where mates have the `same_names`, a last digit of 1 or 2 is part of the name.
    """
    if same_names and list(map(_id_of, firsts)) == list(map(_id_of, seconds)):
        return None
    verdicts = list(
        map(_are_surely_mates if same_names else SequenceRecord.is_mate, firsts, seconds)
    )
    return None if all(verdicts) else verdicts.index(False)


def pair_neighbours(records: Iterator[SequenceRecord]) -> Iterator[SequenceRecord]:
    """Pass on interleaved records, with an empty mate for each that has lost its own."""
    waiting = None
    for record in records:
        if waiting is None:
            waiting = record
        elif _are_surely_mates(waiting, record):
            yield from (record, waiting) if waiting.id.endswith("/2") else (waiting, record)
            waiting = None
        else:
            yield from (waiting, waiting[:0])
            waiting = record
    if waiting is not None:
        yield from (waiting, waiting[:0])


def _are_surely_mates(first: SequenceRecord, second: SequenceRecord) -> bool:
    """Be stricter than `is_mate`, for which the single reads SRR7.1 and SRR7.2 are a pair."""
    if not first.is_mate(second):
        return False
    name = first.id
    return name == second.id or name[-2:-1] == "/" or bool(_SRA_MATE.search(name))
