"""Brings mates together in bounded memory, whatever the order of the file.

Mates that lie in one chunk are paired at once. The others are dealt into files by a hash of their
name, and each file is then collated in the same way. In a deep amplicon sorted by position, that is
most reads: all the left mates come before the first right one.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import numpy as np

from bisulfy.core.arrays import Bytes, Ints
from bisulfy.core.jit import kernel
from bisulfy.formats.bam import hts
from bisulfy.formats.bam.fields import record_names, tag_values
from bisulfy.formats.bam.records import CHUNK_BYTES, BamRecords, read_records
from bisulfy.formats.keys import text_keys

ABSENT = -1
PILE_BITS = 7
MAX_DEPTH = 4

_MATE_BITS = hts.FIRST | hts.SECOND
_SLASH = ord("/")


def collate(
    chunks: Iterable[BamRecords], prefix: Path, by_group: bool = False, depth: int = 0
) -> Iterator[tuple[BamRecords, Ints]]:
    """Give chunks with their fragments: rows of read 1's and read 2's record, or `ABSENT`.

    `by_group` is for files in which both mates have their RG tag, as lanes may share names.
    """
    pile_path = cache(lambda number: Path(f"{prefix}-{number}"))
    piles: set[int] = set()
    for records in chunks:
        keys = _name_keys(records)
        if by_group:
            keys += 3 * text_keys(tag_values(records, ["RG"])["RG"])
        fragments, waiting = _fragments(records, keys, last_chance=depth == MAX_DEPTH)
        if len(fragments):
            yield records, fragments
        numbers = keys[waiting] >> PILE_BITS * depth & (1 << PILE_BITS) - 1
        for number, content in _dealt(records, waiting, numbers):
            piles.add(number)
            with pile_path(number).open("ab") as pile:
                pile.write(content.data)
    for path in map(pile_path, sorted(piles)):
        is_one_chunk = path.stat().st_size <= CHUNK_BYTES
        with path.open("rb") as stream:
            deeper = MAX_DEPTH if is_one_chunk else depth + 1
            yield from collate(read_records(stream), path, by_group, deeper)
        path.unlink()


def _name_keys(records: BamRecords) -> Ints:
    text, starts, ends = names = record_names(records)
    # Older aligners leave /1 and /2 on the names of mates.
    numbered = (ends - starts > 2) & (text[ends - 2] == _SLASH)
    return text_keys(names._replace(ends=ends - 2 * numbered))


def _fragments(records: BamRecords, keys: Ints, last_chance: bool) -> tuple[Ints, Ints]:
    """Give the fragments that are complete, and the records whose mates may yet come."""
    roles = records.flags & (_MATE_BITS | hts.SECONDARY | hts.SUPPLEMENTARY)
    is_mate = (roles == hts.FIRST) | (roles == hts.SECOND)
    mates = np.flatnonzero(is_mate)
    partners = np.full(len(records), ABSENT)
    _match(mates[keys[mates].argsort(kind="stable")], keys, roles, partners)
    waiting = is_mate & (partners == ABSENT) & (not last_chance)
    leading = np.flatnonzero(~waiting & ((roles == hts.FIRST) | (partners == ABSENT)))
    fragments = np.column_stack([leading, partners[leading]])
    orphans = roles[leading] == hts.SECOND
    fragments[orphans] = fragments[orphans, ::-1]
    return fragments, np.flatnonzero(waiting)


def _dealt(records: BamRecords, chosen: Ints, numbers: Ints) -> Iterator[tuple[int, Bytes]]:
    """Give the bytes of the chosen records that have each number."""
    order = numbers.astype(np.uint8).argsort(kind="stable")
    content, offsets = records.extract(chosen[order])
    present, firsts = np.unique(numbers[order], return_index=True)
    return zip(present.tolist(), np.split(content, offsets[firsts[1:]]), strict=False)


@kernel
def _match(order: Ints, keys: Ints, roles: Ints, partners: Ints) -> None:
    """Pair neighbours in the order of keys, where one is read 1 and the other read 2.

    key     7  7    9    12 12   12 12      a name that recurs pairs up in the file's order
    read    2  1    1    1  2    1  2
            ----  waits  ----    ----
    """
    for place in range(1, len(order)):
        one, other = order[place - 1], order[place]
        if keys[one] == keys[other] and roles[one] != roles[other] and partners[one] == ABSENT:
            partners[one], partners[other] = other, one
