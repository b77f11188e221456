import random

import numpy as np
import pytest
from molecules import as_reads, as_targets, converted, random_dna, reverse_complement
from whole_read import best_hit, columns_of, fast_columns

from bisulfy.align.aligner import align
from bisulfy.align.realign import realign
from bisulfy.align.seeds import SeedIndex
from bisulfy.core.batches import Placement
from bisulfy.targets.panel import Panel


def island(length, seed):
    """CpG-rich sequence, full of the homopolymers and short repeats in which gaps can slide."""
    rng = random.Random(seed)
    pieces = ["A", "G", "T", "C", "A", "G", "CG", "CG", "CCCTCC", "CGCGCG", "GGG", "CAGCAG"]
    return "".join(rng.choices(pieces, k=length))[:length]


def noisy_read(references, rng, error_rate):
    strand = rng.choice(references)
    strand = reverse_complement(strand) if rng.random() < 0.5 else strand
    start = rng.randrange(len(strand) - 80)
    bases = converted(strand, rng.random() < 0.5)[start : start + rng.randint(80, 250)]
    bases = "".join(
        base if rng.random() > error_rate else rng.choice(["", "", base * 2, base * 2, *"ACGT"])
        for base in bases
    )
    return reverse_complement(bases) if rng.random() < 0.5 else bases


def aligned(references, reads, mates=1):
    targets = as_targets(references)
    return align(as_reads(reads, mates), SeedIndex.of(Panel.of(targets), targets))


@pytest.mark.parametrize(("seed", "error_rate"), [(1, 0.003), (2, 0.01), (3, 0.02)])
def test_seeded_alignment_is_that_of_the_whole_read(seed, error_rate):
    rng = random.Random(seed)
    references = [island(300, seed * 10 + i) for i in range(3)]
    reads = [noisy_read(references, rng, error_rate) for _ in range(600)]
    alignments = aligned(references, reads)
    assert (alignments.placements == Placement.UNIQUE).all()
    assert (alignments.identities >= 0.9).all()

    different = 0
    for i, read in enumerate(reads):
        hit = best_hit(read, references)
        assert (alignments.loci[i], alignments.strands[i]) == (hit.locus, hit.bottom)
        whole, fast = columns_of(hit), fast_columns(alignments, i, 300)
        unaligned = max(min(whole.values()), len(read) - 1 - max(whole.values()))
        # After a long unaligned end we stop early on purpose, but align what is left the same.
        same = fast.items() <= whole.items() if unaligned > 5 else fast == whole
        # We also go on to a read's end across a substitution, which keeps the read's shift.
        shifts = [{column - at for column, at in found.items()} for found in (whole, fast)]
        reaches = whole.items() < fast.items() and len(fast) - len(whole) in (3, 4)
        different += not (same or (reaches and shifts[0] == shifts[1]))
    assert different <= 0.005 * len(reads)


def test_methylation_does_not_move_an_alignment():
    rng = random.Random(4)
    references = [island(300, 40)]
    reads = [noisy_read(references, rng, 0.02) for _ in range(300)]
    first = aligned(references, reads)
    on_converted_strand = first.reverse == first.strands
    erased = [
        read.replace("CG", "TG" if forward else "CA")
        for read, forward in zip(reads, on_converted_strand, strict=True)
    ]
    second = aligned(references, erased)
    assert (first.first_block == second.first_block).all()
    assert (first.blocks == second.blocks)[: first.first_block[-1]].all()


@pytest.mark.parametrize("bottom", [False, True])
def test_realigning_moves_a_gap_to_the_start_of_its_run(bottom):
    strand = random_dna(60, 5) + "ATTTTTTCGA" + random_dna(60, 6)
    read = converted(strand).replace("ATTTTTTCGA", "ATTTTTCGA")
    reference = reverse_complement(strand) if bottom else strand
    ours = aligned([reference], [read])
    # Another aligner's choice: the gap in the column of the CpG's C.
    left = len(strand) - 68 if bottom else 67
    theirs = ours._replace(blocks=np.array([[0, 0, left], [left, left + 1, len(read) - left]]))

    mended = realign(theirs, Panel.of(as_targets([reference])))
    assert mended.blocks[:2].tolist() == ours.blocks[:2].tolist() != theirs.blocks.tolist()
    assert 61 not in fast_columns(mended, 0, len(strand))


def test_a_read_of_100_kb_overflows_no_score():
    rng = random.Random(7)
    reference = random_dna(100_000, 7)
    read = "".join(base for base in converted(reference) if rng.random() > 0.02)
    alignments = aligned([reference], [read])
    assert alignments.placements[0] == Placement.UNIQUE
    assert alignments.identities[0] >= 0.9
    assert len(fast_columns(alignments, 0, len(reference))) > 0.999 * len(read)


def test_a_long_deletion_is_one_gap():
    reference = random_dna(400, 8)
    read = converted(reference[:180] + reference[220:])
    alignments = aligned([reference], [read])
    assert alignments.placements[0] == Placement.UNIQUE
    assert alignments.identities[0] >= 0.9
    assert alignments.first_block[1] == 2
    assert len(fast_columns(alignments, 0, 400)) == 360


def test_a_read_of_a_repeat_is_ambiguous():
    references = ["GATA" * 400, random_dna(100, 9) + "GGTTA" * 30 + random_dna(100, 10)]
    assert (aligned(references, ["GATA" * 30, "GGTTA" * 15]).placements == Placement.TIED).all()
