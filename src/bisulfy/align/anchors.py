"""Anchors, the exact matches of a read, found from seeds and joined into chains.

    read        GATTAGGTTAGA T GGATTTAGAGTT ---- AGGTTGATTAGG
    reference   GATTAGGTTAGA A GGATTTAGAGTT GTTG AGGTTGATTAGG
    anchors     [ shift 0  ]   [ shift 0  ]      [ shift 4  ]
    chain           root   <--  previous   <--       tip

An anchor's shift is its diagonal: its place in the reference less its place in the read. Two
anchors of one shift have a mismatch between them, and a change of shift is a gap.
"""

from bisulfy.align.blocks import gap_cost
from bisulfy.align.letters import ThreeLetters, match_end
from bisulfy.align.parasail import MATCH, MISMATCH
from bisulfy.align.seeds import SeedIndex, bucket_of
from bisulfy.core.arrays import Records, records
from bisulfy.core.indexing import count_up_to
from bisulfy.core.jit import step

# These bounds keep time linear in the read, however repetitive it or the panel is.
MAX_UNANCHORED = 1_000
_MAX_GAP = 200
_MAX_HITS = 128
_LOOK_BACK = 1_024

NONE = -1


@step
def anchor_limit(length: int) -> int:
    """Give the most anchors that a read may have, whatever else is in its batch.

    Anchors of one place take a seed's length each, and the rest is for repeats. All who add
    anchors stop at this limit.
    """
    return 2_048 + length // 8


def room_for_anchors(longest_read: int, reads: int) -> Records:
    """Make room for the anchors of several reads, a row for each.

    `read[start:end]` equals the reference `shift` further on. `score` estimates the best chain
    that ends here, which leads through `previous` to `root`. A root's `tip` ends its best chain.
    """
    fields = "start end shift segment score previous next root tip"
    return records((reads, anchor_limit(longest_read)), fields)


@step
def find_anchors(
    read: ThreeLetters, length: int, index: SeedIndex, anchors: Records
) -> tuple[int, bool]:
    """Give the number of anchors found, and whether most of the read is too common to seed.

    Seeds are looked up a third of their length apart, but none within a known match:

        read    ===============x=================
        seeds   [----]          [----]                 two look-ups find both anchors
    """
    seed_length, firsts = index.seed_length, index.first_in_bucket
    stride, last_start = seed_length // 3, length - seed_length
    count = common = start = 0
    while start <= last_start:
        bucket = bucket_of(read, start, seed_length, len(firsts) - 2)
        hits = index.positions[firsts[bucket] : firsts[bucket + 1]]
        # No new match can begin unseen before the shortest known one ends.
        shortest_end = length + 1
        if len(hits) > _MAX_HITS:
            common += stride
            hits = hits[:0]
        for position in hits:
            shift = position - start
            end = _end_of_known_anchor(anchors, count, start, shift)
            if end == NONE:
                end = match_end(read, start, index.reference, shift)
                if end - start < seed_length or count == anchor_limit(length):
                    continue
                segment = count_up_to(index.starts, position) - 1
                add_anchor(read, start, end, index.reference, shift, segment, anchors, count)
                count += 1
            shortest_end = min(shortest_end, end)
        if start == last_start or shortest_end == length:
            break
        skipped_to = shortest_end + 1 if shortest_end < length else 0
        start = min(max(start + stride, skipped_to), last_start)
    return count, 2 * common > length


@step
def _end_of_known_anchor(anchors: Records, count: int, start: int, shift: int) -> int:
    for i in range(count - 1, max(count - _LOOK_BACK, 0) - 1, -1):
        if anchors[i]["shift"] == shift and anchors[i]["end"] > start:
            return int(anchors[i]["end"])
    return NONE


@step
def add_anchor(
    read: ThreeLetters,
    start: int,
    end: int,
    reference: ThreeLetters,
    shift: int,
    segment: int,
    anchors: Records,
    slot: int,
) -> None:
    """Extend a match to the left, store it, and join it to the best chain before it."""
    while start > 0 and read.letters[start - 1] == reference.letters[start - 1 + shift]:
        start -= 1
    score, previous = MATCH * (end - start), NONE
    for i in range(slot - 1, max(slot - _LOOK_BACK, 0) - 1, -1):
        other = anchors[i]
        gap = shift - other["shift"]
        if other["segment"] != segment or abs(gap) > _MAX_GAP:
            continue
        # Anchors overlap where a gap lies in a repeat. Bases of the overlap count once.
        added = min(end - start, end - other["end"] + min(gap, 0))
        cost = gap_cost(abs(gap)) if gap else MISMATCH
        joined = other["score"] + MATCH * added - cost
        if added > 0 and start - other["end"] <= MAX_UNANCHORED and joined > score:
            score, previous = joined, i

    anchor = anchors[slot]
    anchor["start"], anchor["end"], anchor["shift"], anchor["segment"] = start, end, shift, segment
    anchor["score"], anchor["previous"], anchor["tip"] = score, previous, slot
    anchor["root"] = slot if previous == NONE else anchors[previous]["root"]
    root = anchors[anchor["root"]]
    if score > anchors[root["tip"]]["score"]:
        root["tip"] = slot
