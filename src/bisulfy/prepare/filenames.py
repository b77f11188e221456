"""Tells samples, mates and lanes from the names of files."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError, OptionError
from bisulfy.core.samples import Member, Run, Sample, Source
from bisulfy.formats.names import sample_name
from bisulfy.formats.pipes import STANDARD_INPUT, is_nameless
from bisulfy.formats.reads.sources import HTS_KINDS, ReadsSource, first_name
from bisulfy.formats.text import check_file

MAX_LOGGED_SAMPLES = 12

_NEVER_MATES = re.compile(r"\.(u?bam|cram|sam|sff|ab[1i])(\.gz)?$", re.IGNORECASE)
# Each splits a name into what comes before the mate's number, the number, and what follows.
_NUMBERED = re.compile(r"(.+)(?:_|(?<!\d)\.)([123])()(?:_val_\2)?")
_MARKED = re.compile(r"(.+)[._-](?:R|read)([12])((?:[._-].*?)??)(?:_val_\2)?", re.IGNORECASE)
_NUMBERED_INSIDE = re.compile(r"(.+)_([123])([._](?!R[12]).*)")
_LANE_SUFFIX = re.compile(r"(?<=.)[._-]L0\d\d(?:[._-]R1)?(?:_\d{3})?(?=$|[._-])")
_PART_SUFFIX = re.compile(r"^_\d{3}(?=$|[._-])")
_INDEX_READS = re.compile(r"_I[12](?=_\d{3}$|$)")

log = logging.getLogger(__name__)


class _Lane(NamedTuple):
    """A file or a pair of mates, and the name that it would give to a sample of its own."""

    name: str
    path: Path
    mate_path: Path | None = None


def group_files(paths: Iterable[StrPath]) -> Run:
    """Make a sample of each file or folder, joining mates and lanes by their names."""
    files = _without_companions(_distinct(map(Path, paths)))
    if not files:
        raise OptionError("no reads were given; name their files, or give --samples")
    _refuse_namesakes(files)
    by_sample = defaultdict(list)
    for lane in _join_mates(files):
        by_sample[_LANE_SUFFIX.sub("", lane.name)].append(lane)
    samples, sources, joins = [], [], []
    for number, (name, lanes) in enumerate(by_sample.items()):
        # Beside its lanes or mates, a file of the plain name may be all of them joined.
        if any(files[lane.path] == name for lane in lanes):
            _refuse_namesakes({lane.path: name for lane in lanes})
        joined = len(lanes) > 1 or lanes[0].mate_path is not None
        samples.append(Sample(name if joined else lanes[0].name))
        sources += [Source(lane.path, lane.mate_path, (Member(number),)) for lane in lanes]
        if joined:
            joins.append(f"{name}: {', '.join(map(_describe, lanes))}")
    _log_joins(joins)
    return Run(samples, sources)


def _distinct(paths: Iterable[Path]) -> dict[Path, str]:
    """Give the name of each file, refusing one that is missing or comes twice."""
    seen: dict[tuple[int, int], Path] = {}
    for path in paths:
        if not path.is_dir():
            check_file(path)
        status = path.stat()
        if other := seen.get((status.st_dev, status.st_ino)):
            again = "is given twice" if other == path else f"is the same file as {other}"
            raise InputError(path, f"{again}; give it once")
        seen[status.st_dev, status.st_ino] = path
    numbered = [path for path in seen.values() if is_nameless(path) and path != STANDARD_INPUT]
    pipes = {path: f"pipe{number}" for number, path in enumerate(numbered, start=1)}
    return {path: pipes.get(path) or sample_name(path) for path in seen.values()}


def _without_companions(files: dict[Path, str]) -> dict[Path, str]:
    """Leave out what a wildcard brings along: QUAL files and Illumina's index reads."""
    qualities = {path for path in files if ".qual" in map(str.lower, path.suffixes)}
    names = {name for path, name in files.items() if path not in qualities}
    kept = {}
    for path, name in files.items():
        if _INDEX_READS.search(name) and _INDEX_READS.sub("_R1", name) in names:
            log.info("Leaving out %s, which holds index reads.", path)
        elif path not in qualities or name not in names:
            kept[path] = name
    return kept


def _join_mates(files: dict[Path, str]) -> list[_Lane]:
    """Give pairs and single files, in the order of the files."""
    lanes = {path: _Lane(name, path) for path, name in files.items()}
    single = {
        path: name
        for path, name in files.items()
        if not path.is_dir() and not _NEVER_MATES.search(path.name)
    }
    for pattern in (_NUMBERED, _MARKED, _NUMBERED_INSIDE):
        for (head, tail), first, second in _numbered_pairs(single, pattern):
            if pattern is _MARKED or _read_names_match(first, second):
                lanes[first] = _Lane(head + _PART_SUFFIX.sub("", tail), first, second)
                del lanes[second], single[first], single[second]
    for first, second in pairwise(files):
        if first in single and second in single and _are_piped_mates(first, second):
            lanes[first] = _Lane(files[first], first, second)
            del lanes[second], single[first], single[second]
    return list(lanes.values())


def _are_piped_mates(*neighbours: Path) -> bool:
    """Judge by their reads alone two files, of which one or both have no name to go by."""
    return (
        any(map(is_nameless, neighbours))
        and not any(ReadsSource(path).kind in HTS_KINDS for path in neighbours)
        and _read_names_match(*neighbours)
    )


def _numbered_pairs(
    files: dict[Path, str], pattern: re.Pattern[str]
) -> list[tuple[tuple[str, str], Path, Path]]:
    """Find files whose names differ only by 1 and 2, and give what comes before and after.

    Beside a 3, they are replicates.
    """
    found: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    for path, name in files.items():
        if match := pattern.fullmatch(name):
            found[match[1], match[3]].setdefault(match[2], path)
    return [
        (parts, mates["1"], mates["2"])
        for parts, mates in found.items()
        if mates.keys() == {"1", "2"}
    ]


def _read_names_match(first: Path, second: Path) -> bool:
    if first_name(first) == first_name(second):
        return True
    log.info("%s and %s are not mates, as their read names differ.", first.name, second.name)
    return False


def _refuse_namesakes(files: dict[Path, str]) -> None:
    seen: dict[str, Path] = {}
    for path, name in files.items():
        if (other := seen.setdefault(name, path)) != path:
            problem = f"this and {other} would both be the sample {name!r}"
            raise InputError(path, f"{problem}; rename one, or name them with --samples")


def _describe(lane: _Lane) -> str:
    return lane.path.name + (f" with its mate {lane.mate_path.name}" if lane.mate_path else "")


def _log_joins(joins: list[str]) -> None:
    for number, join in enumerate(joins):
        log.log(logging.INFO if number < MAX_LOGGED_SAMPLES else logging.DEBUG, "Sample %s", join)
    if len(joins) > MAX_LOGGED_SAMPLES:
        log.info("Joined %d more samples likewise.", len(joins) - MAX_LOGGED_SAMPLES)
