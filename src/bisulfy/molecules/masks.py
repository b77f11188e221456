"""Hides the bases that are not the sample's, or that cannot be trusted, by making them N.

No rule here looks at whether a cytosine was converted, so none favours either state.
"""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.adapters import ADAPTER_STARTS, LEAST_ADAPTER
from bisulfy.core.arrays import Bytes, Ints, Records
from bisulfy.core.batches import NO_QUALITY, PHRED_OFFSET
from bisulfy.core.chemistry import LETTERS
from bisulfy.core.dna import COMPLEMENT, DELETED, A, C, G, N, T, as_array
from bisulfy.core.jit import inlined_step, step
from bisulfy.core.profile import LibraryKind, Profile, ReadLengths
from bisulfy.molecules.records import LEFT_START, RIGHT_START
from bisulfy.options.call import CallOptions

_ADAPTERS = as_array(b"".join(ADAPTER_STARTS)).reshape(len(ADAPTER_STARTS), -1)
_TRIMMED = int(ReadLengths.TRIMMED)
# By `ReadLengths`, the fewest bases of each adapter that are heeded. Reads of one length are
# Illumina's, and others are of 454 or Ion Torrent. Any read ends like some adapter's first base.
_NEVER = LEAST_ADAPTER
_LEAST_HEEDED = np.array(
    [
        [3, 3, 3, 3, 3, 3, _NEVER],
        [1, 2, *[_NEVER] * 5],
        [1, 1, *[_NEVER] * 5],
        [3, 3, *[_NEVER] * 5],
    ]
)
# A base is hopeless up to Q12, an error in 16, if its read's best is this much better.
_HOPELESS_QUALITY, _HOPELESS_DROP = PHRED_OFFSET + 12, 10
# A stretch of such bases is hopeless once it is expected to hold this many errors.
_HOPELESS_ERRORS = 0.3
_ERROR_CHANCES = 10 ** ((PHRED_OFFSET - np.arange(_HOPELESS_QUALITY + 1)) / 10)
# A molecule may end at a cut site unless it is aligned further than an adapter is by chance.
_CUT_SITE_REACH = 10


class Masks(NamedTuple):
    """What is hidden, as the user and the profile have it. Pairs of numbers are by mate."""

    min_quality: int
    ignore_5p: tuple[int, int]
    ignore_3p: tuple[int, int]
    # As in `HiddenEnds`.
    molecule_ends: tuple[int, int, int, int]
    read_lengths: int
    cut_sites: bool
    adapters: bool
    hopeless: bool
    misread_guanines: bool
    either_strand: bool

    @classmethod
    def of(cls, profile: Profile, options: CallOptions) -> Self:
        hopeless = not profile.final and options.min_quality is None
        start_5p, start_3p, far_5p, far_3p = profile.hidden
        return cls(
            PHRED_OFFSET + (options.min_quality or 0),
            *options.ignored_bases,
            (start_5p, start_3p, far_5p, far_3p),
            int(profile.read_lengths),
            cut_sites=profile.kind == LibraryKind.RRBS and not profile.final,
            adapters=not (profile.final or options.ignores_ends),
            hopeless=hopeless,
            # On 454 and Ion Torrent, another base there comes of a miscounted run.
            misread_guanines=hopeless
            and profile.read_lengths != ReadLengths.VARIED
            and not profile.either_strand,
            either_strand=profile.either_strand,
        )


@inlined_step
def mask_read(
    given: Bytes,
    qualities: Bytes,
    blocks: Ints,
    orientation: tuple[int, int, bool],
    may_hold_adapter: bool,
    masks: Masks,
    bases: Bytes,
) -> None:
    """Copy a read to `bases`, without those that it should not give.

    Its `orientation` is its mate, its strand, and whether it is reversed. The 3' end that the user
    ignores counts from where the read's match ends.
    """
    mate, strand, reverse = orientation
    worst, best = np.uint8(NO_QUALITY), np.uint8(0)
    for i in range(len(given)):
        bases[i] = given[i]
    for i in range(len(qualities)):
        worst, best = min(worst, qualities[i]), max(best, qualities[i])

    unaligned = blocks[0, 0] if reverse else len(given) - blocks[-1, 0] - blocks[-1, 2]
    at_5p, at_3p = masks.ignore_5p[mate], unaligned + masks.ignore_3p[mate]
    if (
        masks.adapters
        and (masks.read_lengths >= _TRIMMED or may_hold_adapter)
        and unaligned < LEAST_ADAPTER
    ):
        doubtful = _adapter_like_end(
            given, reverse, strand, masks.read_lengths, masks.either_strand
        )
        # If a CpG's state may lie in its G, the cytosine before the adapter goes too.
        at_3p = max(at_3p, doubtful + (doubtful > 0 and masks.either_strand and reverse == strand))
    left, right = (at_3p, at_5p) if reverse else (at_5p, at_3p)
    _hide_cytosines(bases[: min(left, len(given))], strand)
    _hide_cytosines(bases[max(len(given) - right, 0) : len(given)], strand)

    for i in range(len(given) if worst < masks.min_quality else 0):
        if qualities[i] < masks.min_quality:
            _hide_cytosines(bases[i : i + 1], strand)
    hopeless = min(_HOPELESS_QUALITY, int(np.int64(best)) - _HOPELESS_DROP)
    if masks.hopeless and worst <= hopeless and _may_be_hopeless(given, qualities, worst, strand):
        _hide_hopeless(given, qualities, hopeless, strand, bases)


@inlined_step
def mask_molecule(molecules: Records, m: int, masks: Masks, row: Bytes) -> None:
    """Hide a molecule's biased ends, whichever mate read them."""
    molecule = molecules[m]
    bottom, start = molecule["strand"], molecule["start"]
    left = masks.molecule_ends[bottom + 2 * (molecule["ends"] & LEFT_START == 0)]
    right = masks.molecule_ends[1 - bottom + 2 * (molecule["ends"] & RIGHT_START == 0)]
    # A few bases past the other mate's start are adapter. More are a mate whose start was trimmed.
    if left or (masks.adapters and molecule["left"] - start < LEAST_ADAPTER):
        _hide_cytosines(row[: max(molecule["left"] + left - start, 0)], bottom)
    if right or (masks.adapters and molecule["end"] - molecule["right"] < LEAST_ADAPTER):
        _hide_cytosines(row[max(molecule["right"] - right - start, 0) :], bottom)


@inlined_step
def hide_misread_guanines(
    cpgs: Ints, start: int, strand: int, row: Bytes, qualities: Bytes
) -> None:
    """Hide a hopeless base that stands for the G of a CpG, which would else forbid its call.

    Such a base is wrong far more often than the sample lacks the CpG.
    """
    guanine = LETTERS[strand].guanine
    for cpg in cpgs:
        column = cpg - start + 1 - strand
        if qualities[column] <= _HOPELESS_QUALITY and row[column] not in (guanine, DELETED):
            row[column] = N


@inlined_step
def _hide_cytosines(bases: Bytes, strand: int) -> None:
    letters = LETTERS[strand]
    for i in range(len(bases)):
        if bases[i] in (letters.cytosine, letters.converted):
            bases[i] = N


@step
def hide_filled_in(bases: Bytes, blocks: Ints, bottom: int, panel: Bytes, origin: int) -> None:
    """Hide the CpG of a cut site near where a read's converted strand ends.

    MspI and TaqI leave an overhang, which end repair fills with cytosine from the tube:

        5'     C G G . . . . C c g     3'
        3'     g c C . . . . G G C     5'
    """
    first = blocks[0, 0] if bottom else blocks[-1, 0] + blocks[-1, 2] - _CUT_SITE_REACH
    for block in blocks:
        for i in range(max(first, block[0]), min(first + _CUT_SITE_REACH, block[0] + block[2])):
            if is_cut_site(panel, origin + block[1] + i - block[0] - bottom):
                _hide_cytosines(bases[i : i + 1], bottom)


@step
def is_cut_site(reference: Bytes, cpg: int) -> bool:
    """Tell whether a CpG stands in CCGG or TCGA, as far as the reference is known around it."""
    before, after = reference[cpg - 1], reference[cpg + 2]
    in_site = (before in (C, N) and after in (G, N)) or (before in (T, N) and after in (A, N))
    return bool(reference[cpg] == C and reference[cpg + 1] == G and in_site)


@inlined_step
def _may_be_hopeless(given: Bytes, qualities: Bytes, worst: np.uint8, strand: int) -> bool:
    """Rule out most reads at vector speed: they have too few poor bases in all."""
    cytosine, converted = np.uint8(LETTERS[strand].cytosine), np.uint8(LETTERS[strand].converted)
    poor = np.int32(0)
    for i in range(len(given)):
        is_purine = (given[i] != cytosine) & (given[i] != converted)
        poor = np.int32(poor + (is_purine & (qualities[i] <= _HOPELESS_QUALITY)))
    return bool(poor * _ERROR_CHANCES[worst] >= _HOPELESS_ERRORS)


@step
def _hide_hopeless(
    given: Bytes, qualities: Bytes, hopeless: int, strand: int, bases: Bytes
) -> None:
    """Hide each stretch in which the converted strand's A and G are hopeless, one after another.

    Their qualities do not depend on methylation. Those of C and T do: on 454 and Ion Torrent,
    quality falls along the run of Ts that conversion makes.

        read       A  T  T  T  T  G  T  A  C  G  T  G  T
        quality   35 30 20  9  5 34  2  2  2  2  2  2  2
        hidden                       x  x  x  x  x  x  x
    """
    pyrimidines, end = (LETTERS[strand].cytosine, LETTERS[strand].converted), 0
    for first in range(len(qualities)):
        if qualities[first] > hopeless or first < end or given[first] in pyrimidines:
            continue
        start, end, errors = first, first, 0.0
        while end < len(given) and (given[end] in pyrimidines or qualities[end] <= hopeless):
            # The doubt of a run of one base is mostly about its length, and counts once.
            if given[end] not in pyrimidines and (end == first or given[end] != given[end - 1]):
                errors += _ERROR_CHANCES[qualities[end]]
            end += 1
        if errors >= _HOPELESS_ERRORS:
            while start and given[start - 1] in pyrimidines:
                start -= 1
            for i in range(start, end):
                bases[i] = N


@step
def _adapter_like_end(
    bases: Bytes, reverse: bool, strand: int, read_lengths: int, either_strand: bool
) -> int:
    """Count the last bases sequenced that start an adapter, with their CpG in either state.

    They may be adapter that is too short to recognise. Or a trimmer took them for adapter in the
    reads of one state, and left those of the other:

        unmethylated   ... T T C A    ->   ... T T C
        methylated     ... T T C G    ->   ... T T C G      100% methylated
    """
    longest = 0
    for adapter, least in enumerate(_LEAST_HEEDED[read_lengths]):
        for length in range(max(least, longest + 1), min(LEAST_ADAPTER, len(bases))):
            start = _ADAPTERS[adapter, :length]
            if _reads_as(bases, len(bases) - length, start, reverse, strand, either_strand):
                longest = length
    return longest


@step
def adapter_follows(bases: Bytes, aligned: int, reverse: bool, strand: int) -> bool:
    """Tell whether an adapter is sequenced after a read's first `aligned` bases."""
    for adapter in _ADAPTERS[: len(_ADAPTERS) * (aligned + LEAST_ADAPTER <= len(bases))]:
        if _reads_as(bases, aligned, adapter[:LEAST_ADAPTER], reverse, strand, False):
            return True
    return False


@inlined_step
def _reads_as(
    bases: Bytes, cycle: int, word: Bytes, reverse: bool, strand: int, either_strand: bool
) -> bool:
    """Tell whether `word` is sequenced from `cycle` on, were each CpG in the state that fits.

    If it may have been converted on `either_strand`, its G may have been sequenced as A.
    """
    letters = LETTERS[strand]
    either = (letters.cytosine, letters.converted)
    for i in range(len(word)):
        place = len(bases) - 1 - cycle - i if reverse else cycle + i
        wanted, partner = COMPLEMENT[word[i]] if reverse else word[i], place + 1 - 2 * strand
        if either_strand and wanted == letters.adenine and bases[place] == letters.guanine:
            before = 2 * place - partner
            if 0 <= before < len(bases) and bases[before] in either:
                continue
        in_cpg = not 0 <= partner < len(bases) or bases[partner] == letters.guanine
        if bases[place] != wanted and not (in_cpg and bases[place] in either and wanted in either):
            return False
    return True
