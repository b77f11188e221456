"""Reads of an allele that differs from the reference are kept, and aligned on both sides."""

import random

import numpy as np
import pytest
from molecules import ADAPTER, as_reads, as_targets, converted, random_dna, reverse_complement
from whole_read import fast_columns

from bisulfy.align.aligner import align
from bisulfy.align.realign import realign
from bisulfy.align.seeds import SeedIndex
from bisulfy.core.batches import Placement
from bisulfy.targets.panel import Panel

# A gap may slide this far along bases that are the same on both its sides.
SLIDE = 9


def aligned(references, reads, mates=1):
    targets = as_targets(references)
    return align(as_reads(reads, mates), SeedIndex.of(Panel.of(targets), targets))


def is_kept(alignments, read=0):
    placement = alignments.placements[read // alignments.mates]
    return placement == Placement.UNIQUE and alignments.identities[read] >= 0.97


def has_both_sides(columns, left, right, reference_length, read_length):
    """Tell whether the first `left` and the last `right` bases lie where they came from."""
    wanted = {i: i for i in range(left - SLIDE)}
    wanted |= {reference_length - i: read_length - i for i in range(1, right - SLIDE)}
    return wanted.items() <= columns.items()


@pytest.mark.parametrize("panel", [0, 300_000])
@pytest.mark.parametrize("kind", ["deletion", "insertion"])
def test_a_long_indel_is_aligned_on_both_sides(kind, panel):
    rng = random.Random(kind)
    shapes = [
        (size, *sides)
        for size in (7, 12, 33, 90, 200, 350)
        for sides in [(22, 100), (110, 22), (30, 60), (75, 75)]
    ]
    strands, reads = [], []
    for size, left, right in shapes:
        long = random_dna(left + size + right, rng.random())
        short = long[:left] + long[-right:]
        strands.append(long if kind == "deletion" else short)
        reads.append(converted(short if kind == "deletion" else long, rng.random() < 0.5))
    references = [rng.choice([strand, reverse_complement(strand)]) for strand in strands]
    sequenced = [rng.choice([read, reverse_complement(read)]) for read in reads]
    alignments = aligned([*references, random_dna(panel + 50, 1)], sequenced)

    for i, (_, left, right) in enumerate(shapes):
        assert is_kept(alignments, i), shapes[i]
        assert alignments.first_block[i + 1] - alignments.first_block[i] == 2
        columns = fast_columns(alignments, i, len(strands[i]))
        assert has_both_sides(columns, left, right, len(strands[i]), len(reads[i])), shapes[i]


def test_sequencing_errors_beside_a_long_deletion_do_not_scatter_it():
    rng = random.Random(2)
    reference = random_dna(330, 2)
    allele = converted(reference[:90] + reference[240:])
    reads = []
    for at in range(75, 105):
        other = "A" if allele[at] != "A" else "G"
        reads.append(allele[:at] + rng.choice(["", allele[at] * 2, other]) + allele[at + 1 :])
    alignments = aligned([reference], reads)
    for i, read in enumerate(reads):
        columns = fast_columns(alignments, i, 330)
        assert is_kept(alignments, i)
        assert has_both_sides(columns, 80, 80, 330, len(read))
        assert not columns.keys() & range(90 + SLIDE, 240 - SLIDE)


@pytest.mark.parametrize("unit", ["CGG", "CAG", "GGGGCC", "CA", random_dna(30, 3)])
@pytest.mark.parametrize(("ours", "theirs"), [(60, 120), (60, 270), (240, 60), (150, 120)])
def test_a_repeat_of_another_length_is_aligned_on_both_sides(unit, ours, theirs):
    left, right = random_dna(45, 4), random_dna(28, 5)
    reference, allele = (left + unit * (n // len(unit)) + right for n in (ours, theirs))
    for strand in (reference, reverse_complement(reference)):
        alignments = aligned([strand], [converted(allele)])
        assert is_kept(alignments)
        columns = fast_columns(alignments, 0, len(reference))
        assert has_both_sides(columns, 45, 28, len(reference), len(allele))


def test_a_read_that_ends_within_a_longer_repeat_is_kept():
    left, right = random_dna(40, 6), random_dna(150, 7)
    assert is_kept(aligned([left + "CAG" * 12 + right], [converted(left + "CAG" * 40)]))


@pytest.mark.parametrize(("left", "right"), [(70, 70), (32, 150), (160, 60)])
@pytest.mark.parametrize("swap", [False, True])
def test_mates_that_end_within_an_insertion_are_kept(left, right, swap):
    reference = random_dna(left + right, 8)
    molecule = converted(reference[:left] + random_dna(200, 9) + reference[left:])
    mates = [molecule[:150], reverse_complement(molecule)[:150]]
    alignments = aligned([reference], mates[::-1] if swap else mates, mates=2)
    assert is_kept(alignments, 0)
    assert is_kept(alignments, 1)


@pytest.mark.parametrize("swap", [False, True])
def test_a_mate_within_a_duplication_leaves_the_place_to_the_other(swap):
    unique, twice = random_dna(100, 10), random_dna(90, 11)
    reference = unique + twice + random_dna(20, 12) + twice
    mates = [converted(unique)[:80], reverse_complement(converted(twice))[:80]]
    alignments = aligned([reference], mates[::-1] if swap else mates, mates=2)
    assert is_kept(alignments, int(swap))
    assert alignments.first_block[-1] == 1


def test_two_parts_of_a_read_are_not_rivals():
    first, second = random_dna(70, 13), random_dna(70, 14)
    reference = first + "A" * 4 + random_dna(900, 15) + "A" * 4 + second
    read = converted(first) + "GGGG" + converted(second)
    assert aligned([reference], [read]).placements[0] == Placement.UNIQUE


@pytest.mark.parametrize("between", ["", converted(random_dna(120, 16))])
def test_two_primers_are_not_an_allele(between):
    product = converted(random_dna(220, 17))
    read = product[:30] + between + product[-28:] + ADAPTER
    assert aligned([random_dna(220, 17)], [read]).placements[0] == Placement.PARTIAL


@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize(("inserted", "deleted"), [(0, 60), (0, 800), (150, 0)])
def test_realigning_keeps_another_aligners_long_gap(inserted, deleted, bottom):
    reference = random_dna(112 + deleted, 18)
    # The long side has lost a base as well, which does need realigning.
    allele = reference[:40] + reference[41:100] + random_dna(inserted, 19) + reference[-12:]
    read = converted(reverse_complement(allele) if bottom else allele)
    blocks = np.array([[0, 0, 40], [40, 41, 59], [99 + inserted, 100 + deleted, 12]])
    theirs = aligned([reference], [read])._replace(blocks=blocks, first_block=np.array([0, 3]))
    mended = realign(theirs, Panel.of(as_targets([reference])))
    assert mended.blocks[2].tolist() == blocks[2].tolist()
    assert mended.blocks[:3, 2].sum() == 111
    assert mended.identities[0] == 111 / 113


def test_among_many_near_identical_targets_no_read_goes_to_a_worse_one():
    """Most seeds are too common to use here. The answer is from counting differences."""
    rng = random.Random(20)

    def mutated(bases, count):
        bases = list(bases)
        for at in rng.sample(range(6, len(bases) - 6, 3), count):
            bases[at] = rng.choice("AGT".replace(converted(bases[at]), ""))
        return "".join(bases)

    ancestor = random_dna(120, 21)
    family = list(dict.fromkeys(mutated(ancestor, 2) for _ in range(400)))
    strands = [converted(bases, methylated=False) for bases in family]
    reads = [mutated(rng.choice(strands), rng.randrange(3)) for _ in range(600)]
    alignments = aligned(family, reads)

    targets, sequenced = (np.array([list(s.encode()) for s in some]) for some in (strands, reads))
    distances = (sequenced[:, None] != targets).sum(axis=2)
    has_one_best = (distances == distances.min(axis=1, keepdims=True)).sum(axis=1) == 1
    # Two gaps now and then score better than the two differences that were counted.
    is_gapless = np.diff(alignments.first_block) == 1
    placed = (alignments.placements == Placement.UNIQUE) & is_gapless
    assert has_one_best[placed].all()
    assert (alignments.loci == distances.argmin(axis=1))[placed].all()
    assert placed.sum() > 0.85 * has_one_best.sum()
