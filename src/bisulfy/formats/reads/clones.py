"""Joins the forward and the reverse read of each Sanger clone, where their names say so.

c7_F   c7_R        c7F   c7R        c7-T7   c7-SP6        c7-M13F_A01   c7-M13R_B01
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dnaio import SequenceRecord

from bisulfy.formats.reads.records import MixedTrace, renamed

# More reads than this come from no plates of clones.
MOST_CLONE_READS = 10_000
_JUDGED_NAMES = 32

_FORWARD = r"(?:m13|puc)?[_-]?(?:f|fw|fwd|for|forward|uni)p?|t7(?:p|pro|prom|promoter)?"
_REVERSE = r"(?:m13|puc)?[_-]?(?:r|rv|rev|reverse)p?|sp6|t3|t7[_-]?(?:t|ter|term)|bghr?"
# The last word that names a primer, with any variant of it such as (-21) or -pUC.
# Only where no word does so may a primer follow the clone's number directly.
_PRIMER, _PRIMER_AFTER_NUMBER = (
    re.compile(
        rf"(?P<before>.+)(?<!m13)(?<!puc){separator}(?:(?P<reverse>{_REVERSE})|{_FORWARD})"
        r"(?:(?<=[a-z])(?P<number>\d)|\(-\d\d\)|-puc|(?<=m13[fr])-?\d\d|(?<=m13rev|m13uni)-\d\d)?"
        r"(?P<after>(?:[\s._-].*)?)",
        re.IGNORECASE,
    )
    for separator in (r"[\s._-]", r"(?<=\d)")
)
_FIRST_WELL = re.compile(r"^[A-P]\d\d?[._-](?=.*\d)")
_LAST_WELL = re.compile(r"[._-][A-P]\d\d?(?:[._-]\d+)?$")


class _Name(NamedTuple):
    """The name of a clone's read, around its primer."""

    before: str
    after: str
    number: str | None
    reverse: bool


def name_primers(records: Sequence[SequenceRecord]) -> bool:
    """Tell whether most reads are named after a primer, as names that only look so are few."""
    some = records[:: len(records) // _JUDGED_NAMES + 1]
    return 2 * sum(_find_primer(record.name) is not None for record in some) > len(some)


def join_clone_reads(records: Sequence[SequenceRecord]) -> list[SequenceRecord] | None:
    """Give the reads as pairs, with an empty mate where one lacks, or None if all lack one."""
    named = {i: name for i, record in enumerate(records) if (name := _parse(record))}
    partners = dict(_partners(named.items()))
    # A service adds the well, which differs. But where any names agree, wells are the user's own.
    partners = partners or dict(_partners((i, _without_well(name)) for i, name in named.items()))
    if not partners:
        return None
    joined, seconds = [], set(partners.values())
    for i, record in enumerate(records):
        if i in partners:
            mate = records[partners[i]]
            joined += [renamed(record, f"{record.name}+{mate.name}"), mate]
        elif i not in seconds:
            joined += [record, record[:0]]
    return joined


def _find_primer(name: str) -> re.Match[str] | None:
    return _PRIMER.fullmatch(name) or _PRIMER_AFTER_NUMBER.fullmatch(name)


def _parse(record: SequenceRecord) -> _Name | None:
    # A mixed trace keeps a row of its own, which says why it was left out.
    if isinstance(record, MixedTrace) or not (match := _find_primer(record.name)):
        return None
    return _Name(match["before"], match["after"], match["number"], bool(match["reverse"]))


def _without_well(name: _Name) -> _Name:
    before = name.before if name.after else _FIRST_WELL.sub("", name.before)
    return name._replace(before=before, after=_LAST_WELL.sub("", name.after))


def _partners(named: Iterable[tuple[int, _Name]]) -> Iterator[tuple[int, int]]:
    """Give the forward and the reverse read of each clone that has just one of each."""
    clones = defaultdict(list)
    for i, name in named:
        clones[name.before.casefold(), name.after.casefold(), name.number].append((name.reverse, i))
    for reads in map(sorted, clones.values()):
        if [reverse for reverse, _ in reads] == [False, True]:
            yield reads[0][1], reads[1][1]
