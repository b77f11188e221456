"""Finds a fragment's candidates from seeds, and aligns those that could win.

A candidate is a chain of anchors of one mate. Only a mate that is turned to run along the converted
strand can match it in three letters, so each is seeded in two views:

    converted strand   5' ---------------------------- 3'
    orientation 0         read 1 -->        <-- read 2       views 0 and 1; read 2 is flipped
    orientation 1         read 2 -->        <-- read 1       views 3 and 2; read 1 is flipped
"""

from typing import NamedTuple, Self

import numpy as np

from bisulfy.align.adapters import divergent_bases, find_adapter
from bisulfy.align.anchors import (
    NONE,
    anchor_tails,
    count_seeds,
    find_anchors,
    room_for_anchors,
)
from bisulfy.align.blocks import clip_blocks, extent, max_blocks, measure, piece_end
from bisulfy.align.choice import is_on_decoy, pair_up
from bisulfy.align.letters import (
    WORD,
    ThreeLetters,
    convert_read,
    count_blanks,
    is_simple,
    is_whole,
    likelier_orientation,
)
from bisulfy.align.odds import end_cost
from bisulfy.align.parasail import MATCH
from bisulfy.align.seeds import SeedIndex
from bisulfy.align.stitch import StitchBuffers, stitch
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.batches import Placement, Reads
from bisulfy.core.dna import Strand
from bisulfy.core.jit import inlined_step, step

# An alignment needs the first, or four fifths of a shorter read, but always more than a primer.
_ENOUGH_COLUMNS, _LEAST_COLUMNS = 50, 30
_END_SLACK = 2
# A shorter unaligned end cannot pay for a long gap.
_SHORTEST_TAIL = 14
# A dimer is two primers, with an insert's length of the reference missing between them.
_LONGEST_PRIMER, _SHORTEST_INSERT = 40, 30
# Anchors miss about a seed's length beside each error, so estimates can be out by a few seeds.
_ESTIMATE_SLACK_IN_SEEDS = 3
# Most off-target reads have a seed that matches by chance, but few match this much further.
_BEYOND_CHANCE = 3
# Each of two mates, as sequenced and reverse-complemented.
_VIEWS = 4
_MAX_CANDIDATES = 256

_CANDIDATE_FIELDS = (
    "mate orientation flipped view",
    "tip segment",  # its chain's last anchor, and the converted strand on which that lies
    "start end",  # its span in the segment
    "from to",  # the span that the whole read would have
    "score",  # estimated from the chain until the read is aligned; 0 if it is ruled out
    "flush_ends",  # how many of its ends are those of the segment
    "partner pair_score pair_flush_ends",  # the best candidate of the other mate, and their sums
    "read_start read_end blocks matches errors adapter",  # known once it is aligned
    "divergent_before divergent_after",  # unaligned bases that are converted DNA
    "weak",  # too short or simple to place a fragment, but a partner if it starts its read
    "skipped_seeds",  # its view had seeds too common to use
)


class FragmentBuffers(NamedTuple):
    """Working memory for one fragment at a time. Each candidate has its own `blocks`.

    A view has room for the longest read and a word more, for the letter that ends it and for the
    last word compared. Where candidates outnumber their room, the worst are dropped.
    """

    views: ThreeLetters
    view_size: int
    anchors: Records
    candidates: Records
    blocks: Ints
    stitching: StitchBuffers

    @classmethod
    def for_reads(cls, longest: int) -> Self:
        return cls(
            ThreeLetters.blank(_VIEWS * (longest + WORD)),
            longest + WORD,
            room_for_anchors(longest, _VIEWS),
            records(_MAX_CANDIDATES, " ".join(_CANDIDATE_FIELDS)),
            np.empty((_MAX_CANDIDATES, max_blocks(longest), 3), np.int64),
            StitchBuffers.for_reads(longest),
        )


@inlined_step
def is_too_short(reads: Reads, first: int) -> bool:
    """Tell whether no mate of a fragment is long enough to align."""
    last = first + reads.mates - 1
    lengths = reads.ends[first] - reads.starts[first], reads.ends[last] - reads.starts[last]
    return bool(max(lengths) < _LEAST_COLUMNS)


@inlined_step
def propose(
    reads: Reads, first: int, index: SeedIndex, buffers: FragmentBuffers, thorough: bool
) -> tuple[int, Placement]:
    """Fill in the candidates. Give their number, and the placement if none proves good."""
    count, placement = 0, Placement.NOWHERE
    bases = 0
    for mate in range(reads.mates):
        bases += reads.ends[first + mate] - reads.starts[first + mate]
    likelier, is_clear = likelier_orientation(reads, first, index.taps)
    for orientation in (likelier, 1 - likelier):
        anchored = 0
        for mate in range(reads.mates):
            read = reads.bases[reads.starts[first + mate] : reads.ends[first + mate]]
            view = 2 * orientation + mate
            letters, anchors = view_of(buffers, view), buffers.anchors[view]
            convert_read(read, letters.letters, orientation != mate, index.taps)
            found, skipped, is_repeat = find_anchors(letters, len(read), index, anchors, thorough)
            placement = Placement.TIED if is_repeat else placement
            least = MATCH * min(index.seed_length + _BEYOND_CHANCE, len(read) // 3)
            best = best_chain(anchors[:found])
            least = least if thorough else max(least, best // 2)
            count = add_chains(anchors[:found], view, least, skipped, buffers.candidates, count)
            anchored += best // MATCH
        if index.taps or (is_clear and 2 * anchored > bases):
            break
    return count, placement


@inlined_step
def view_of(buffers: FragmentBuffers, view: int) -> ThreeLetters:
    """Give the letters of one of a fragment's four views."""
    offset = view * buffers.view_size
    return ThreeLetters(buffers.views.letters[offset:], buffers.views.words[offset:])


@step
def best_chain(anchors: Records) -> int:
    """Give the best score of any chain."""
    best = 0
    for anchor in anchors:
        best = max(best, anchor["score"])
    return best


@step
def add_chains(
    anchors: Records, view: int, least: int, skipped_seeds: bool, candidates: Records, count: int
) -> int:
    """Add each chain that scores `least`, and give the number of candidates."""
    orientation, mate = divmod(view, 2)
    # The first mate leaves room for the second.
    first, limit = count, count + (len(candidates) - count) // (2 - mate)
    for anchor in anchors:
        tip = anchors[anchor["tip"]]
        if anchor["previous"] != NONE or tip["score"] < least:
            continue
        slot = count if count < limit else _worst_under(candidates, first, limit, tip["score"])
        if slot != NONE:
            new, count = candidates[slot], max(count, slot + 1)
            new["orientation"], new["mate"], new["flipped"] = orientation, mate, orientation != mate
            new["view"], new["tip"], new["segment"] = view, anchor["tip"], anchor["segment"]
            new["start"], new["end"] = anchor["start"] + anchor["shift"], tip["end"] + tip["shift"]
            new["score"], new["flush_ends"], new["weak"] = tip["score"], 0, False
            new["pair_score"], new["skipped_seeds"] = 0, skipped_seeds
    return count


@step
def _worst_under(candidates: Records, first: int, end: int, score: int) -> int:
    worst = NONE
    for i in range(first, end):
        if candidates[i]["score"] < score:
            worst, score = i, candidates[i]["score"]
    return worst


@inlined_step
def align_candidates(
    reads: Reads,
    first: int,
    index: SeedIndex,
    buffers: FragmentBuffers,
    candidates: Records,
    thorough: bool,
) -> tuple[int, bool]:
    """Align and score the candidates that could win, and rule out the rest.

    Give the best match that is too short but starts its read, as a primer does, or `NONE`.
    Tell also whether a whole read matched, but is simple sequence that could be from anywhere.
    """
    bar = candidates[pair_up(candidates)]["pair_score"]
    bar -= _ESTIMATE_SLACK_IN_SEEDS * index.seed_length * MATCH
    # Where seeds were skipped, a rival's chain may have but a small part of its matches.
    bar = 0 if thorough else bar
    primer, is_repeat = NONE, False
    for i, candidate in enumerate(candidates):
        read = first + candidate["mate"]
        sequenced = reads.bases[reads.starts[read] : reads.ends[read]]
        candidate["score"], shortfall = 0, bar - candidate["pair_score"]
        if shortfall > 0 and shortfall > reads.mates * MATCH * _blanks_near(
            candidates, i, len(sequenced), index
        ):
            continue
        if not _align_candidate(sequenced, index, buffers, i):
            continue
        letters, length = view_of(buffers, candidate["view"]).letters, len(sequenced)
        start, end = candidate["read_start"], candidate["read_end"]
        starts_read = (length - end if candidate["flipped"] else start) <= _END_SLACK
        trimmed = length - candidate["adapter"]
        may_be_primer = candidate["weak"] and starts_read
        if is_simple(letters[start:end], trimmed, candidate["errors"]):
            candidate["weak"] = True
            is_repeat |= candidate["score"] > 0 and is_whole(end - start, trimmed)
        if may_be_primer and not is_on_decoy(candidates, i, index):
            primer = i if primer == NONE else _likelier_primer(candidates, primer, i)
        if candidate["weak"] and not starts_read:
            candidate["score"] = 0
    return primer, is_repeat


@step
def _likelier_primer(candidates: Records, first: int, second: int) -> int:
    one, other = candidates[first], candidates[second]
    is_better = (other["flush_ends"], other["matches"]) > (one["flush_ends"], one["matches"])
    return second if is_better else first


@inlined_step
def _blanks_near(candidates: Records, i: int, length: int, index: SeedIndex) -> int:
    """Count the unknown bases that a chain's read may span, of which its estimate knows nothing."""
    chain = candidates[i]
    start = max(chain["start"] - length, index.starts[chain["segment"]])
    end = min(chain["end"] + length, index.ends[chain["segment"]])
    return min(count_blanks(index.scored[start:end]), length)


@inlined_step
def _align_candidate(sequenced: Bytes, index: SeedIndex, buffers: FragmentBuffers, i: int) -> bool:
    """Align one candidate, and score it if it is beyond chance. Tell whether anything aligned."""
    candidate, blocks, length = buffers.candidates[i], buffers.blocks[i], len(sequenced)
    view, flipped = view_of(buffers, candidate["view"]), candidate["flipped"] == 1
    anchors, tip = buffers.anchors[candidate["view"]], candidate["tip"]
    origin = index.starts[candidate["segment"]]
    reference = index.scored[origin : index.ends[candidate["segment"]]]
    letters = view.letters[:length]
    for tails_tried in (False, True):
        count = stitch(letters, reference, origin, anchors, tip, buffers.stitching, blocks)
        adapter = find_adapter(sequenced, letters, reference, blocks[:count], flipped)
        first, last = adapter * flipped, length - adapter * (not flipped)
        if tails_tried or not _may_span_a_gap(blocks[:count], first, last):
            break
        tip = anchor_tails(view, length, blocks[:count], index, anchors, tip)
        if tip == NONE:
            break
    count = clip_blocks(blocks[:count], first, last)
    if count == 0:
        return False

    blocks = blocks[:count]
    score, matches, errors, unknown = measure(blocks, letters, reference, Strand.TOP.value)
    read_start, read_end, start, end = extent(blocks)
    candidate["blocks"], candidate["adapter"] = count, adapter
    candidate["matches"], candidate["errors"] = matches, errors
    candidate["read_start"], candidate["read_end"] = read_start, read_end
    candidate["start"], candidate["from"] = start, start - read_start
    candidate["end"], candidate["to"] = end, end + length - read_end
    if not index.segments[candidate["segment"]]["is_window"]:
        candidate["flush_ends"] = (start <= _END_SLACK) + (len(reference) - end <= _END_SLACK)
    candidate["divergent_before"], candidate["divergent_after"] = divergent_bases(
        sequenced, letters, len(reference), blocks, flipped, index.taps
    )

    of_read = max((length - adapter - unknown) * 4 // 5, _LEAST_COLUMNS)
    needed = min(_ENOUGH_COLUMNS, of_read, (len(reference) - unknown) * 4 // 5)
    is_significant = score >= index.least_score
    candidate["weak"] = matches + errors < needed or not is_significant or _is_dimer(blocks)
    if is_significant:
        # Against other places, unknown bases count as matches, or a masked target would lose its
        # reads to a copy. Without the bound, a long run of N would win every read that touches it.
        candidate["score"] = score + MATCH * min(unknown, matches // 2)
        candidate["score"] -= end_cost(read_start - first) + end_cost(last - read_end)
    return True


@step
def _may_span_a_gap(blocks: Ints, first: int, last: int) -> bool:
    """Tell whether an alignment is credible, and leaves enough of `first:last` to pay for a gap."""
    read_start, read_end, _, _ = extent(blocks)
    tail = max(read_start - first, last - read_end)
    return read_end - read_start >= _LEAST_COLUMNS and tail >= _SHORTEST_TAIL


@step
def _is_dimer(blocks: Ints) -> bool:
    """Tell whether a long gap joins pieces of which none is more than a primer."""
    first = pieces = longest = 0
    while first < len(blocks):
        end = piece_end(blocks, first, _SHORTEST_INSERT)
        read_start, read_end, _, _ = extent(blocks[first:end])
        first, pieces, longest = end, pieces + 1, max(longest, read_end - read_start)
    return pieces > 1 and longest <= _LONGEST_PRIMER


@inlined_step
def unseen_rivals(index: SeedIndex, buffers: FragmentBuffers, i: int) -> tuple[bool, bool]:
    """Tell whether skipped seeds may have hidden a rival, and whether even a thorough search may.

    A place that a thorough search misses differs from the read in each of its usable seeds. So it
    cannot be as good as a candidate that has fewer errors than the read has such seeds:

        read       ==========x=====================      one error
        common     [----][--    --][----]    [----]
        usable            [----]        [----]           a place not found has two errors
    """
    candidate = buffers.candidates[i]
    if not (candidate["skipped_seeds"] and candidate["errors"]):
        return False, False
    start, end = candidate["read_start"], candidate["read_end"]
    common, usable = count_seeds(view_of(buffers, candidate["view"]), start, end, index)
    is_crowded = 4 * common >= end - start
    return is_crowded, is_crowded and usable <= candidate["errors"]
