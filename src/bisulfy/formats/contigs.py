"""Matches the contig names of one file with those of the reference."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from bisulfy.arrays import StrPath
from bisulfy.errors import InputError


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
    if missing and not (missing_ok and matches):
        shown = ", ".join(map(repr, islice(reference_names, 3)))
        more = ", ..." if len(reference_names) > 3 else ""
        problem = f"contig {missing[0]!r} is not in the reference, which has {shown}{more}"
        raise InputError(path, f"{problem}; check that both are of one genome build")
    return matches


def contig_key(name: str) -> str:
    """Give what the spellings of one contig's name have in common."""
    bare = name.lower().removeprefix("chr")
    return "m" if bare == "mt" else bare
