"""Anchors, the exact matches of a read, found from seeds and joined into chains.

    read        GATTAGGTTAGA T GGATTTAGAGTT ---- AGGTTGATTAGG
    reference   GATTAGGTTAGA A GGATTTAGAGTT GTTG AGGTTGATTAGG
    anchors     [ shift 0  ]   [ shift 0  ]      [ shift 4  ]
    chain           root   <--  previous   <--       tip

An anchor's shift is its diagonal: its place in the reference less its place in the read. Two
anchors of one shift have a mismatch between them, and a change of shift is a gap.
"""

from bisulfy.align.blocks import extent, gap_cost
from bisulfy.align.letters import WORD, ThreeLetters, is_simple, is_whole, match_end
from bisulfy.align.parasail import LONG_GAP, MATCH, MISMATCH
from bisulfy.align.seeds import MIN_SEED, SeedIndex, bucket_of
from bisulfy.core.arrays import Bytes, Ints, Records, records
from bisulfy.core.indexing import count_up_to
from bisulfy.core.jit import step

# These bounds keep time linear in the read, however repetitive it or the panel is.
MAX_UNANCHORED = 1_000
_MAX_GAP = 500
_MAX_HITS = 128
_LOOK_BACK = 1_024
# Anchors are linked into this many lists by their segment. `anchor_limit` is never less.
_LISTS = 1_024
# So many words of an unaligned end are sought beyond a long gap.
_TAIL_PROBES = 3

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
    `earlier` leads through the anchors of one list, which starts at the `latest` of its own number.
    The two slots after the limit are for `anchor_tails`.
    """
    fields = "start end shift segment score previous next root tip earlier latest"
    return records((reads, anchor_limit(longest_read) + 2), fields)


@step
def find_anchors(
    read: ThreeLetters, length: int, index: SeedIndex, anchors: Records, thorough: bool
) -> tuple[int, bool, bool]:
    """Count the anchors found. Tell if a seed was too common to use, and if the read is a repeat.

    It is one if most seeds were too common, unless they are only of a simple stretch within it.

    Unless `thorough`, seeds are looked up a third of their length apart, and none within a known
    match:

        read    ===============x=================
        seeds   [----]          [----]                 two look-ups find both anchors
    """
    seed_length, firsts = index.seed_length, index.first_in_bucket
    stride, last_start = 1 if thorough else seed_length // 3, length - seed_length
    count = common = start = common_start = common_end = 0
    while start <= last_start:
        bucket = bucket_of(read, start, seed_length, len(firsts) - 2)
        hits = index.positions[firsts[bucket] : firsts[bucket + 1]]
        # No new match can begin unseen before the shortest known one ends.
        shortest_end = length + 1
        if len(hits) > _MAX_HITS:
            common_start, common_end = common_start if common else start, start + seed_length
            common += stride
            hits = hits[:0]
        for position in hits:
            if read.words[start] != index.reference.words[position]:
                continue
            shift, segment = position - start, count_up_to(index.starts, position) - 1
            end = _end_of_known_anchor(anchors, count, start, shift, segment)
            if end == NONE:
                end = match_end(read, start, index.reference, shift)
                if end - start < seed_length or count == anchor_limit(length):
                    continue
                add_anchor(read, start, end, index.reference, shift, segment, anchors, count)
                count += 1
            shortest_end = min(shortest_end, end)
        # A rival that breaks off within this seed may go on after it.
        for i in range(max(count - _MAX_HITS, 0), count if shortest_end <= length else 0):
            if anchors[i]["end"] > start:
                shortest_end = min(shortest_end, anchors[i]["end"])
        if start == last_start or (shortest_end == length and not thorough):
            break
        skipped_to = shortest_end + 1 if shortest_end < length and not thorough else 0
        start = min(max(start + stride, skipped_to), last_start)
    if 2 * common <= length:
        return count, common > 0, False
    crowded = read.letters[common_start:common_end]
    return count, True, is_whole(len(crowded), length) or not is_simple(crowded, length, 0)


@step
def count_seeds(read: ThreeLetters, start: int, end: int, index: SeedIndex) -> tuple[int, int]:
    """Count a stretch's seeds that are too common to use, and its others that do not overlap."""
    firsts = index.first_in_bucket
    common = usable = free_from = 0
    for at in range(start, end - index.seed_length + 1):
        bucket = bucket_of(read, at, index.seed_length, len(firsts) - 2)
        if firsts[bucket + 1] - firsts[bucket] > _MAX_HITS:
            common += 1
        elif at >= free_from:
            usable, free_from = usable + 1, at + index.seed_length
    return common, usable


@step
def _latest_anchor(anchors: Records, count: int, segment: int) -> int:
    """Give the start of a segment's list. What an earlier read left there fails these checks."""
    number = segment & (_LISTS - 1)
    latest = int(anchors[number]["latest"])
    is_current = latest < count and anchors[latest]["segment"] & (_LISTS - 1) == number
    return latest if is_current else NONE


@step
def _end_of_known_anchor(anchors: Records, count: int, start: int, shift: int, segment: int) -> int:
    i = _latest_anchor(anchors, count, segment)
    for _ in range(_LOOK_BACK):
        if i == NONE:
            break
        if anchors[i]["shift"] == shift and anchors[i]["end"] > start:
            return int(anchors[i]["end"])
        i = anchors[i]["earlier"]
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
    start = _match_start(read, start, reference, shift)
    score, previous = MATCH * (end - start), NONE
    earlier = following = _latest_anchor(anchors, slot, segment)
    for _ in range(_LOOK_BACK):
        if following == NONE:
            break
        i, following = following, anchors[following]["earlier"]
        other = anchors[i]
        gap = shift - other["shift"]
        if other["segment"] != segment or abs(gap) > _MAX_GAP:
            continue
        # Anchors overlap where a gap lies in a repeat. Bases of the overlap count once.
        added = min(end - start, end - other["end"] + min(gap, 0))
        cost = gap_cost(abs(gap)) if gap else MISMATCH
        joined = other["score"] + MATCH * added - cost
        if abs(gap) >= LONG_GAP and joined > score:
            joined -= MATCH * _mere_run(read.letters[end - added : end])
            if other["previous"] == NONE:
                joined -= MATCH * _mere_run(read.letters[other["start"] : other["end"]])
        if added > 0 and start - other["end"] <= MAX_UNANCHORED and joined > score:
            score, previous = joined, i

    anchor = anchors[slot]
    anchor["start"], anchor["end"], anchor["shift"], anchor["segment"] = start, end, shift, segment
    anchor["score"], anchor["previous"], anchor["tip"] = score, previous, slot
    anchor["earlier"], anchors[segment & (_LISTS - 1)]["latest"] = earlier, slot
    anchor["root"] = slot if previous == NONE else anchors[previous]["root"]
    root = anchors[anchor["root"]]
    if score > anchors[root["tip"]]["score"]:
        root["tip"] = slot


@step
def _mere_run(letters: Bytes) -> int:
    """Count the letters that are no evidence for a long gap: a run of Ts can be found anywhere.

    Ordinary converted DNA changes its letter at over half of its bases.
    """
    changes = 0
    for i in range(1, len(letters)):
        changes += letters[i] != letters[i - 1]
    return max(len(letters) - 3 * changes, 0) if changes < MIN_SEED else 0


@step
def anchor_shift(
    read: ThreeLetters,
    span: tuple[int, int],
    shortest: int,
    reference: ThreeLetters,
    shift: int,
    segment: int,
    anchors: Records,
    count: int,
) -> int:
    """Add the exact matches that start in a span of the read, at one shift. Give the new count."""
    start, stop = span
    while start < stop and count < anchor_limit(stop):
        end = match_end(read, start, reference, shift)
        if end - start >= shortest:
            add_anchor(read, start, end, reference, shift, segment, anchors, count)
            count += 1
        start = end + 1
    return count


@step
def _match_start(read: ThreeLetters, start: int, reference: ThreeLetters, shift: int) -> int:
    while start > 0 and read.letters[start - 1] == reference.letters[start - 1 + shift]:
        start -= 1
    return start


@step
def anchor_tails(
    read: ThreeLetters, length: int, blocks: Ints, index: SeedIndex, anchors: Records, tip: int
) -> int:
    """Add to a chain what its unaligned ends match beyond a long gap. Give its new tip, or `NONE`.

    Such ends are often too short for the index's seeds, or to join a chain by themselves:

        reference   ==========================...........=======
        read        ==========================-----------=======
                    [      the chain         ]           [ new ]
    """
    read_start, read_end, start, end = extent(blocks)
    segment, root = anchors[tip]["segment"], anchors[tip]["root"]
    origin, spare, new_tip = index.starts[segment], len(anchors) - 2, NONE
    for slot in (spare, spare + 1):
        anchors[slot]["segment"], anchors[slot]["score"] = segment, anchors[tip]["score"]
        anchors[slot]["start"] = anchors[slot]["end"] = 0

    _probe(read, length, read_start - WORD, origin + start - WORD, -1, index, anchors, spare)
    if _precedes(anchors, spare, root):
        anchors[spare]["previous"], anchors[root]["previous"], new_tip = NONE, spare, tip
    _probe(read, length, read_end, origin + end, 1, index, anchors, spare + 1)
    if _precedes(anchors, tip, spare + 1):
        anchors[spare + 1]["previous"], new_tip = tip, spare + 1
    return new_tip


@step
def _probe(
    read: ThreeLetters,
    length: int,
    row: int,
    column: int,
    direction: int,
    index: SeedIndex,
    anchors: Records,
    slot: int,
) -> None:
    """Compare a few words from `row` and `column` on, across each long gap. Keep the best match."""
    best = anchors[slot]
    first, last = index.starts[best["segment"]], index.ends[best["segment"]] - WORD
    for distance in range(0, _TAIL_PROBES * WORD, WORD):
        for inserts, deletes in ((1, 0), (0, 1)):
            for gap in range(LONG_GAP, _MAX_GAP + 1):
                ours = row + direction * (distance + gap * inserts)
                theirs = column + direction * (distance + gap * deletes)
                if not (0 <= ours <= length - WORD and first <= theirs <= last):
                    break
                if read.words[ours] == index.reference.words[theirs]:
                    shift = theirs - ours
                    start = _match_start(read, ours, index.reference, shift)
                    end = match_end(read, ours, index.reference, shift)
                    if end - start > best["end"] - best["start"]:
                        best["start"], best["end"], best["shift"] = start, end, shift


@step
def _precedes(anchors: Records, first: int, second: int) -> bool:
    """Tell whether two matches are long enough for anchors, and in order in both sequences."""
    one, other = anchors[first], anchors[second]
    lag = min(other["shift"] - one["shift"], 0)
    is_long = min(one["end"] - one["start"], other["end"] - other["start"]) >= MIN_SEED
    return bool(is_long and other["start"] + lag > one["start"] and other["end"] + lag > one["end"])
