"""Streams a genome past the targets, and keeps the closest copies of each part of them.

A read of either converted strand of the genome may fit either converted strand of a target, so
all four pairs are compared in three letters. Spaced seeds propose a diagonal, which is extended
without gaps. A copy with gaps is found in pieces, whose padding later joins them.

    genome     ...GATTAGGATTGAGTTAGGTTAGATTAGGTT...
    target        GATTAGGTTTGAGTTAGATTAGATTAGGTT
    seed               ## # ###  # ## ###               only letters under a # must match
    windows    |       .       |       .       |        a copy competes in those whose middle it has
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bisulfy.core.arrays import Bytes, Ints, Records, StrPath, records
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import CODE, COMPLEMENT, A, G, Strand, as_array
from bisulfy.core.jit import inlined_step, kernel, step
from bisulfy.formats.reference import Span, read_records
from bisulfy.targets.panel import Panel, Targets

PART_BASES = 1 << 22
_PART_OVERLAP = 200
# A read that reaches an amplicon may be placed by what lies this far beside it.
_MARGIN = 50
_WINDOW = 32
# Reads of further copies of a repeat mostly fit one of these better than they fit the target.
COPIES_PER_WINDOW = 16
_MAX_KEPT = 1 << 22
_MAX_SEEDS, _MAX_HITS = 1 << 22, 16

# Each is the best of many random patterns at finding 64 letters with 6 differences, and finds
# differences that are evenly spaced. They have 12, 14, ... 22 letters that must match.
_SEED_PATTERNS = (
    0b1100111100101100010011,
    0b110100100011001110111011,
    0b11010101011110000110110111,
    0b11110110000111011101101111,
    0b1110111110001001111101101111,
    0b11111011101111101100001111111,
)
_CHANCE_MATCH, _MAX_CHANCE_HITS = 0.4, 1e8
# A seed that recurs within this many letters is of a microsatellite, and says nothing.
_SHORTEST_PERIOD = 12

# A match scores 1, in the aligner's proportion. 50 letters that are 90% identical score 30.
_MISMATCH, _GIVE_UP, _LEAST_SCORE = 3, 18, 30
# Each further point makes a chance match this much less likely, as a natural logarithm.
_LOG_ODDS_PER_POINT = 0.9

# Two bits for a letter: cytosine shares the code of what it is converted to, and leaves its own.
_CYTOSINE, _CONVERTED, _, _ = LETTERS[Strand.TOP]
_UNKNOWN = int(CODE[_CYTOSINE])
_CODES = np.full(256, _UNKNOWN, np.uint8)
_CODES[[A, G, _CYTOSINE, _CONVERTED, ord("U")]] = CODE[[A, G, _CONVERTED, _CONVERTED, _CONVERTED]]
_OPPOSITE_CODES = _CODES[COMPLEMENT]
_DIAGONALS = 1 << 12

# Other versions of a stretch of a chromosome, as UCSC and Ensembl name them, are not copies of it.
_ALTERNATE = re.compile(r".*_(alt|fix|hap\d+|PATCH)|(CHR_)?HSCHR.*|CHR_.*_.*|HLA-.*\*.*")


class Copy(NamedTuple):
    """A stretch of a contig's plus strand that is like a target."""

    contig: str
    start: int
    end: int


class _Seeds(NamedTuple):
    """The panel's two converted strands as codes, end to end, and its seeds in order of `hashes`.

    `positions` are those of the seeds' last letters. A bit of `present`, chosen by the top of a
    hash, turns away nearly all of the genome's seeds without a search.
    """

    codes: Bytes
    mask: np.uint64
    hashes: NDArray[np.uint64]
    positions: Ints
    present: Bytes
    shift: np.uint64
    first_in_group: Ints
    least_score: int

    @classmethod
    def of(cls, targets: Targets) -> Self:
        panel = Panel.of(targets)
        codes = np.concatenate([_CODES[panel.bases], _OPPOSITE_CODES[panel.bases[::-1]]])
        seeded = np.zeros(len(panel.bases), np.bool_)
        for locus, start, end in _near_amplicons(targets):
            offset = panel.starts[locus] - panel.contig_starts[locus]
            seeded[offset + start : offset + end] = True
        seeded = np.concatenate([seeded, seeded[::-1]]) & (codes != _UNKNOWN)
        stride = int(seeded.sum()) // _MAX_SEEDS + 1

        genome = sum(targets.contig_lengths.values())
        comparisons = 2 * genome * max(int(seeded.sum()), 1)
        pattern = _lightest_pattern(comparisons / stride, min(genome / 8, _MAX_CHANCE_HITS))
        mask = np.uint64(int(f"{pattern:b}".replace("1", "3"), 4))
        hashes, positions = np.empty(_MAX_SEEDS, np.uint64), np.empty(_MAX_SEEDS, np.int64)
        count = _list_seeds(codes, seeded, mask, pattern.bit_length(), stride, hashes, positions)
        hashes, positions = _sorted_without_tandems(hashes[:count], positions[:count])

        bits = max(count.bit_length() + 5, 16)
        slots = (hashes >> np.uint64(64 - bits)).astype(np.int64)
        present = np.zeros(1 << bits - 3, np.uint8)
        np.bitwise_or.at(present, slots >> 3, (1 << (slots & 7)).astype(np.uint8))
        firsts = np.searchsorted(slots >> 6, np.arange((1 << bits - 6) + 1))
        least = max(round(math.log(comparisons) / _LOG_ODDS_PER_POINT), _LEAST_SCORE)
        return cls(codes, mask, hashes, positions, present, np.uint64(64 - bits), firsts, least)


def find_copies(
    targets: Targets, reference: StrPath, advance: Callable[[float], None]
) -> list[Copy]:
    """Give the targets' copies: the closest of each window first, then the second closest, ...

    `advance` hears of the bases searched.
    """
    seeds, names = _Seeds.of(targets), list(targets.contig_lengths)
    windows = len(seeds.codes) // _WINDOW + 1
    depth = min(max(_MAX_KEPT // windows, 2), COPIES_PER_WINDOW)
    closest = records((windows, depth), "score contig start end")
    own: dict[str, list[Span]] = defaultdict(list)
    for locus, start, end in _near_amplicons(targets):
        own[targets.loci[locus].contig].append((start, end))

    for contig, (name, pieces) in enumerate(read_records(reference)):
        if _ALTERNATE.fullmatch(name):
            continue
        spans = np.array(own[name], np.int64).reshape(-1, 2)
        for offset, letters in _parts(pieces):
            for start, end in (spans - offset).clip(0, len(letters)).tolist():
                letters[start:end] = bytes(end - start)
            codes = np.empty(len(letters), np.uint8)
            for flip in (False, True):
                _encode(as_array(memoryview(letters)), flip, codes)
                reached = np.zeros((_DIAGONALS, 2), np.int64)
                _scan(codes, contig, offset, flip, seeds, reached, closest)
            advance(len(letters) - _PART_OVERLAP * (offset > 0))

    ranked = np.take_along_axis(closest, np.argsort(-closest["score"], kind="stable"), axis=1).T
    found = ranked[ranked["score"] > 0].tolist()
    return list(dict.fromkeys(Copy(names[contig], start, end) for _, contig, start, end in found))


def _near_amplicons(targets: Targets) -> Iterator[tuple[int, int, int]]:
    """Give the locus and span of each stretch whose copies are sought."""
    for amplicon in targets.amplicons:
        locus = targets.loci[amplicon.locus]
        start, end = amplicon.start - _MARGIN, amplicon.end + _MARGIN
        yield amplicon.locus, max(start, locus.start), min(end, locus.end)


def _lightest_pattern(comparisons: float, chance_hits: float) -> int:
    """Choose the most sensitive seed that has no more hits by chance than we have time for."""
    for pattern in _SEED_PATTERNS:
        if comparisons * _CHANCE_MATCH ** pattern.bit_count() <= chance_hits:
            return pattern
    return _SEED_PATTERNS[-1]


def _sorted_without_tandems(
    hashes: NDArray[np.uint64], positions: Ints
) -> tuple[NDArray[np.uint64], Ints]:
    order = np.argsort(hashes, kind="stable")
    hashes, positions = hashes[order], positions[order]
    recurs = (hashes[1:] == hashes[:-1]) & (np.diff(positions) < _SHORTEST_PERIOD)
    kept = ~np.isin(hashes, hashes[1:][recurs])
    return hashes[kept], positions[kept]


def _parts(pieces: Iterator[bytes]) -> Iterator[tuple[int, bytearray]]:
    """Join a contig's pieces into overlapping parts, each with its offset."""
    offset, part = 0, bytearray()
    for piece in pieces:
        if len(part) >= PART_BASES:
            overlap = part[-_PART_OVERLAP:]
            yield offset, part
            offset, part = offset + len(part) - len(overlap), overlap
        part += piece
    yield offset, part


@step
def _roll(word: np.uint64, code: int, mask: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Add a letter to the last 32. Give them, and the hash of the seed that ends there."""
    word = (word << np.uint64(2)) | np.uint64(code)
    # To multiply by an odd number loses nothing, so equal hashes are equal seeds.
    return word, (word & mask) * np.uint64(0x9E3779B97F4A7C15)


@kernel
def _list_seeds(
    codes: Bytes,
    seeded: NDArray[np.bool_],
    mask: np.uint64,
    span: int,
    stride: int,
    hashes: NDArray[np.uint64],
    positions: Ints,
) -> int:
    """List every `stride`-th seed that lies wholly in `seeded`. The stride makes them fit."""
    word, run, seen, count = np.uint64(0), 0, 0, 0
    for position in range(len(codes)):
        word, hashed = _roll(word, codes[position], mask)
        run = run + 1 if seeded[position] else 0
        if run >= span:
            if seen % stride == 0:
                hashes[count], positions[count] = hashed, position
                count += 1
            seen += 1
    return count


@kernel
def _encode(letters: Bytes, flip: bool, codes: Bytes) -> None:
    table, last = _OPPOSITE_CODES if flip else _CODES, len(letters) - 1
    for i in range(len(letters)):
        codes[i] = table[letters[np.uint64(last - i if flip else i)]]


@kernel
def _scan(
    codes: Bytes,
    contig: int,
    offset: int,
    flip: bool,
    seeds: _Seeds,
    reached: Ints,
    closest: Records,
) -> None:
    """Search one strand of a part. `reached` remembers how far recent diagonals were extended."""
    word, position = np.uint64(0), -1
    while True:
        position, word, hashed = _next_present(codes, position + 1, word, seeds)
        if position == len(codes):
            return
        group, hits = np.int64(hashed >> seeds.shift) >> 6, 0
        for i in range(seeds.first_in_group[group], seeds.first_in_group[group + 1]):
            if seeds.hashes[i] != hashed:
                continue
            hits += 1
            if hits > _MAX_HITS:
                break
            shift = seeds.positions[i] - position
            slot = shift & (_DIAGONALS - 1)
            if reached[slot, 0] == shift and reached[slot, 1] > position:
                continue
            left, start = _extend(codes, position, seeds.codes, shift, -1)
            right, last = _extend(codes, position + 1, seeds.codes, shift, 1)
            reached[slot, 0], reached[slot, 1] = shift, last + 1
            if left + right >= seeds.least_score:
                first, size = len(codes) - 1 - last if flip else start, last + 1 - start
                _keep(closest, start + shift, size, left + right, contig, offset + first)


@inlined_step
def _next_present(
    codes: Bytes, start: int, word: np.uint64, seeds: _Seeds
) -> tuple[int, np.uint64, np.uint64]:
    """Roll on to the next seed that the panel may have. Give its end, its word and its hash."""
    for position in range(start, len(codes)):
        word, hashed = _roll(word, codes[np.uint64(position)], seeds.mask)
        slot = hashed >> seeds.shift
        if (seeds.present[slot >> np.uint64(3)] >> (slot & np.uint64(7))) & np.uint64(1):
            return position, word, hashed
    return len(codes), word, word


@step
def _extend(codes: Bytes, start: int, panel: Bytes, shift: int, direction: int) -> tuple[int, int]:
    """Follow a diagonal until it has fallen far below its best. Give that score, and its place."""
    score, best, best_at = 0, 0, start - direction
    end = min(len(codes), len(panel) - shift) if direction > 0 else max(0, -shift) - 1
    for at in range(start, end, direction):
        code = codes[np.uint64(at)]
        is_same = (code == panel[np.uint64(at + shift)]) & (code != _UNKNOWN)
        score += (1 + _MISMATCH) * is_same - _MISMATCH
        best_at = at if score > best else best_at
        best = max(best, score)
        if score < best - _GIVE_UP:
            break
    return best, best_at


@step
def _keep(closest: Records, at: int, size: int, score: int, contig: int, start: int) -> None:
    """Let a copy of the panel's letters from `at` replace the worst in each window that it has."""
    for window in range((at + _WINDOW // 2) // _WINDOW, (at + size + _WINDOW // 2) // _WINDOW):
        worst = closest[window, 0]
        for rival in closest[window]:
            if rival["score"] < worst["score"]:
                worst = rival
        if score > worst["score"]:
            worst["score"], worst["contig"] = score, contig
            worst["start"], worst["end"] = start, start + size
