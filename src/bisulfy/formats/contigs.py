"""Matches the contig names of one file with those of the reference."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError

_EXCERPT = re.compile(r"(?:.*::)?(.+):(\d{1,12})-(\d{1,12})(?:\(\+?\))?")


def match_contigs(
    names: Iterable[str],
    reference_names: Collection[str],
    path: StrPath,
    *,
    missing_ok: bool = False,
) -> dict[str, str]:
    """Give the reference's name for each name in the file `path`, such as `chr1` for `1`.

    With `missing_ok`, names that the reference lacks are left out, unless that leaves none.
    """
    names = list(dict.fromkeys(names))
    spellings = defaultdict(list)
    for known in reference_names:
        spellings[contig_key(known)].append(known)
    matches = {}
    for name in names:
        readings = spellings[contig_key(name)]
        if name in readings:
            matches[name] = name
        elif len(readings) == 1:
            matches[name] = readings[0]
        elif readings:
            problem = f"contig {name!r} could be the reference's {' or '.join(map(repr, readings))}"
            raise InputError(path, f"{problem}; use the reference's names")
    for known, uses in Counter(matches.values()).items():
        if uses > 1:
            both = " and ".join(repr(name) for name in matches if matches[name] == known)
            problem = f"contigs {both} could each be the reference's {known!r}"
            raise InputError(path, f"{problem}; use the reference's names")
    missing = [name for name in names if name not in matches]
    if missing and missing_ok and not matches:
        _refuse_other_reference(missing, reference_names, path)
    if missing and not (missing_ok and matches):
        shown = show_names(reference_names)
        problem = f"contig {missing[0]!r} is not in the reference, which has {shown}"
        raise InputError(path, f"{problem}; check its spelling and the genome build")
    return matches


def _refuse_other_reference(names: list[str], known: Collection[str], path: StrPath) -> None:
    """Name the cause when a file and the reference share no contig: the first is not to blame."""
    keys = set(map(contig_key, names))
    for excerpt in filter(None, map(_EXCERPT.fullmatch, known)):
        if contig_key(excerpt[1]) in keys:
            problem = f"has positions on the whole of {excerpt[1]!r}, but the reference has only"
            remedy = "give the whole genome or chromosome, and any regions with --amplicons"
            raise InputError(path, f"{problem} the piece {excerpt[0]!r}; {remedy}")
    if len(names) > 1:
        problem = f"none of its {len(names):,} contigs ({show_names(names)}) is in the reference"
        remedy = "give the reference that it was made with, and not sequences cut out of that"
        raise InputError(path, f"{problem}, which has {show_names(known)}; {remedy}")


def show_names(names: Collection[str]) -> str:
    """Give the first few names, for a message."""
    return ", ".join(map(repr, islice(names, 3))) + (", ..." if len(names) > 3 else "")


def contig_key(name: str) -> str:
    """Give what the spellings of one contig's name have in common."""
    bare = name.lower().removeprefix("chr")
    return "m" if bare == "mt" else bare


class Excerpts:
    """The sequences of a reference that are named for where they were cut, as `chr17:100-400`."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        found = defaultdict(list)
        for name, length in lengths.items():
            match = _EXCERPT.fullmatch(name)
            # samtools counts the start from 1 and bedtools from 0. The length tells which.
            if match and int(match[3]) - length in (int(match[2]), int(match[2]) - 1):
                found[contig_key(match[1])].append((name, int(match[3]) - length, int(match[3])))
        self._found = dict(found)

    def __bool__(self) -> bool:
        return bool(self._found)

    def on(self, contig: str) -> list[tuple[str, int, int]]:
        """Give the name, start and end of each excerpt from a contig."""
        return self._found.get(contig_key(contig), [])
