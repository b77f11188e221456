"""Alignment to a genome: a small one with a family of repeats, seeded as a large one is."""

import random
from dataclasses import replace

import numpy as np
import pytest
from molecules import (
    ADAPTER,
    as_reads,
    as_targets,
    converted,
    random_dna,
    reverse_complement,
    substituted,
    write_fasta,
    write_fastq,
)

import bisulfy
from bisulfy.align import genome as genome_module
from bisulfy.align.aligner import align, build_index
from bisulfy.align.genome import MARGIN, GenomeIndex, position_of
from bisulfy.core.batches import Placement
from bisulfy.core.dna import as_array
from bisulfy.core.errors import InputError
from bisulfy.targets import amplicons
from bisulfy.targets.panel import Panel

SECOND_ADAPTER = "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT"
REPEAT = random_dna(300, 1)
TWICE = random_dna(700, 2)


def mutated(bases, rate, rng):
    return "".join(rng.choice("ACGT") if rng.random() < rate else base for base in bases)


def with_repeats(seed):
    """A contig in which each copy has lost some of its CpGs, as copies of Alu have."""
    rng, pieces = random.Random(seed), []
    for i in range(150):
        copy = "".join(rng.choice(["CG", "TG", "CA"]) + part for part in REPEAT.split("CG"))
        pieces += [random_dna(200, 1000 * seed + i), mutated(copy, rng.choice([0, 0.03]), rng)]
    return "".join(pieces)


CONTIGS = [
    random_dna(30_000, 3),
    with_repeats(4),
    random_dna(2_000, 5) + TWICE + random_dna(9_000, 6) + reverse_complement(TWICE),
    random_dna(3_000, 7) + "N" * 500 + random_dna(3_000, 8),
]


def index_of(contigs):
    targets = replace(as_targets(contigs), survey=True)
    return build_index(Panel.of(targets), targets, 1)


@pytest.fixture(scope="module")
def index():
    return index_of(CONTIGS)


def mates_of(fragment, length, *, bottom=False, methylated=True):
    strand = converted(reverse_complement(fragment) if bottom else fragment, methylated)
    reads = strand + ADAPTER, reverse_complement(strand) + SECOND_ADAPTER
    return [(read + "G" * length)[:length] for read in reads]


def spans(alignments):
    """Each read's start and end in its contig, or None."""
    bounds = zip(alignments.first_block[:-1], alignments.first_block[1:], strict=True)
    blocks = alignments.blocks
    return [(blocks[a, 1], blocks[b - 1, 1:].sum()) if a < b else None for a, b in bounds]


def test_the_index_has_each_seed_of_both_strands_once(monkeypatch):
    bases = CONTIGS[3] + CONTIGS[2]
    letters = converted(bases, False) + converted(reverse_complement(bases), False)
    expected = [
        i
        for i in range(len(letters) - 2)
        if letters[i] == "T" and {*letters[i + 1 : i + 3]} <= {*"AG"}
    ]
    entries = GenomeIndex.of(as_array(bases.encode()), 1).entries
    assert sorted(position_of(entries, i) - MARGIN for i in range(len(entries))) == expected


def test_threads_do_not_change_the_index():
    bases = np.random.default_rng(1).choice(as_array(b"ACGT"), 5_000_000)
    one, three = (GenomeIndex.of(as_array(bases.tobytes()), threads) for threads in (1, 3))
    assert all(np.array_equal(*pair) for pair in zip(one, three, strict=True))
    assert np.all(np.diff(one.first_in_bucket.astype(np.int64)) >= 0)


def test_an_entry_holds_a_position_of_the_largest_genome():
    entries = np.zeros(1, genome_module._ENTRY)
    position = 2 * amplicons.MAX_TARGET_BASES + MARGIN
    entries["low"], entries["high"] = position % 2**32, 0xFFFC | position >> 32
    assert position_of(entries, 0) == position


@pytest.mark.parametrize("library", ["directional", "pbat", "either"])
@pytest.mark.parametrize(("length", "mates"), [(50, 1), (50, 2), (150, 1), (150, 2), (300, 2)])
def test_reads_go_where_they_are_from(index, library, length, mates):
    rng, reads, truth = random.Random(length), [], []
    for _ in range(300):
        start, size, bottom = rng.randrange(29_000), rng.randint(60, 700), rng.random() < 0.5
        pair = mates_of(CONTIGS[0][start : start + size], length, bottom=bottom)
        pair = [mutated(read[:size], 0.005, rng) + read[size:] for read in pair]
        if library == "pbat" or (library == "either" and rng.random() < 0.5):
            pair.reverse()
        reads += pair[:mates]
        truth += [(start, start + size, bottom)] * mates
    alignments = align(as_reads(reads, mates), index)
    placed = [(i, span) for i, span in enumerate(spans(alignments)) if span]
    assert len(placed) >= 0.98 * len(reads)
    for i, (start, end) in placed:
        assert (alignments.loci[i // mates], alignments.strands[i // mates]) == (0, truth[i][2])
        assert truth[i][0] - 8 <= start < end <= truth[i][1] + 8


@pytest.mark.parametrize("error", range(0, 36, 5))
def test_an_rrbs_read_of_36_bases_is_found_wherever_its_error_is(index, error):
    starts = [i + 1 for i in range(29_000) if CONTIGS[0].startswith("CCGG", i)]
    reads = [converted(CONTIGS[0][start : start + 36]) for start in starts]
    reads = [substituted(read, error, "G" if read[error] == "A" else "A") for read in reads]
    alignments = align(as_reads(reads), index)
    firsts = alignments.blocks[alignments.first_block[:-1]]
    assert np.abs(firsts[:, 1] - firsts[:, 0] - starts).max() <= 1
    # A few are too simple to place.
    assert np.mean(alignments.placements == Placement.UNIQUE) > 0.98


@pytest.mark.parametrize(("length", "mates"), [(36, 1), (75, 1), (100, 2)])
def test_methylation_changes_no_place_or_quality_in_repeats(index, length, mates):
    both = []
    for methylated in (False, True):
        rng, reads = random.Random(9), []
        for _ in range(1_500):
            start = rng.randrange(len(CONTIGS[1]) - 300)
            fragment = mutated(CONTIGS[1][start : start + rng.randint(50, 250)], 0.01, rng)
            pair = mates_of(fragment, length, bottom=rng.random() < 0.5, methylated=methylated)
            reads += pair[:: rng.choice([1, -1])][:mates]
        both.append(align(as_reads(reads, mates), index))
    unmethylated, methylated = both
    assert 0.02 < np.mean(methylated.placements == Placement.TIED) < 0.8
    assert spans(unmethylated) == spans(methylated)
    for field in ("placements", "mapqs", "loci", "strands"):
        assert np.array_equal(getattr(unmethylated, field), getattr(methylated, field))


def test_mapping_qualities_promise_no_more_than_they_keep(index):
    rng = random.Random(10)
    starts = [rng.randrange(len(CONTIGS[1]) - 100) for _ in range(6_000)]
    reads = [mutated(converted(CONTIGS[1][start : start + 75]), 0.005, rng) for start in starts]
    alignments = align(as_reads(reads), index)
    placed = [(i, span) for i, span in enumerate(spans(alignments)) if span]
    wrong = sum(abs(span[0] - starts[i]) > 20 for i, span in placed)
    promised = sum(10 ** (-float(alignments.mapqs[i]) / 10) for i, _ in placed)
    assert len(placed) > 0.7 * len(reads)
    assert wrong <= promised + 2 * promised**0.5


def test_a_result_does_not_depend_on_the_rest_of_its_batch(index):
    rng, pairs = random.Random(11), []
    for _ in range(300):
        start = rng.randrange(len(CONTIGS[1]) - 300)
        fragment = CONTIGS[1][start : start + rng.randint(40, 300)]
        pairs.append([mutated(read, 0.03, rng) for read in mates_of(fragment, 100)])
    together = align(as_reads([read for pair in pairs for read in pair], 2), index)
    alone = [align(as_reads(pair, 2), index) for pair in pairs]
    assert spans(together) == [span for one in alone for span in spans(one)]
    assert together.mapqs.tolist() == [one.mapqs[0] for one in alone]


def test_an_inverted_copy_ties_unless_the_mate_lies_outside_it(index):
    inside, across = CONTIGS[2][2_100:2_400], CONTIGS[2][1_850:2_200]
    alignments = align(as_reads(mates_of(inside, 100) + mates_of(across, 100), 2), index)
    assert alignments.placements.tolist() == [Placement.TIED, Placement.UNIQUE]
    assert spans(alignments)[2:] == [(1_850, 1_950), (2_100, 2_200)]


def test_a_mate_without_a_seed_is_rescued(index):
    first, second = mates_of(CONTIGS[0][5_000:5_600], 100)
    for i in range(10, 100, 20):
        second = substituted(second, i, "C" if second[i] == "T" else "T")
    assert align(as_reads([second]), index).placements[0] == Placement.NOWHERE
    assert spans(align(as_reads([first, second], 2), index)) == [(5_000, 5_100), (5_500, 5_600)]


def test_the_likelier_length_places_a_mate_in_a_tandem_copy():
    unit = random_dna(600, 12)
    contig = random_dna(1_000, 13) + unit + unit + random_dna(1_000, 14)
    alignments = align(as_reads(mates_of(contig[900:1_200], 100), 2), index_of([contig]))
    assert spans(alignments) == [(900, 1_000), (1_100, 1_200)]


def test_a_chimeric_pair_keeps_one_mate(index):
    reads = mates_of(CONTIGS[0][100:400], 100)[0], mates_of(CONTIGS[3][100:400], 100)[1]
    assert spans(align(as_reads(reads, 2), index)) in ([(100, 200), None], [None, (300, 400)])


@pytest.mark.parametrize("gap", [-100, -12, -2, 1, 5, 20])
@pytest.mark.parametrize("at", [30, 75, 110])
def test_a_read_spans_a_gap(index, gap, at):
    start, contig = 7_000, CONTIGS[0]
    allele = contig[start : start + at] + random_dna(max(gap, 0), 15)
    allele += contig[start + at - min(gap, 0) :][: 150 - len(allele)]
    assert spans(align(as_reads([converted(allele)]), index)) == [(start, start + 150 - gap)]


def test_a_long_noisy_read_that_starts_in_a_repeat_is_aligned_whole(index):
    rng = random.Random(16)
    read = "".join(
        base if rng.random() > 0.03 else rng.choice(["", base * 2, "A"])
        for base in converted(CONTIGS[2][2_000:10_000])
    )
    ((start, end),) = spans(align(as_reads([read]), index))
    assert abs(start - 2_000) < 20
    assert abs(end - 10_000) < 20


def test_reads_stop_at_the_ends_of_contigs(index):
    last, foreign = CONTIGS[3], "ATTAGGATGGTA" * 3
    reads = [foreign + CONTIGS[0][:100], CONTIGS[0][-100:] + CONTIGS[1][:30], last[-90:] + foreign]
    expected = [(0, 100), (29_900, 30_000), (len(last) - 90, len(last))]
    for bottom in (False, True):
        strands = [converted(reverse_complement(read) if bottom else read) for read in reads]
        assert spans(align(as_reads(strands), index)) == expected


def test_unknown_bases_match_no_gap_in_the_genome(index):
    pairs = [mates_of(CONTIGS[3][2_700:3_000], 100)[0], "N" * 100]
    pairs += [converted(CONTIGS[0][:60]) + "N" * 80, "N" * 140]
    # An alignment gives up its last 8 bases before unaligned ones.
    assert spans(align(as_reads(pairs, 2), index)) == [(2_700, 2_800), None, (0, 52), None]


def test_odd_reads_have_their_fates(index):
    reads = ["", "ACGT", "N" * 150, "G" * 150, converted(random_dna(150, 17)), CONTIGS[0][500:650]]
    assert align(as_reads(reads), index).placements.tolist() == [
        *[Placement.TOO_SHORT] * 2,
        *[Placement.NOWHERE] * 3,
        Placement.UNIQUE,
    ]


def test_call_counts_the_cpgs_of_a_genome(tmp_path):
    chromosome = np.random.default_rng(2).choice(as_array(b"ACGT"), 1_200_000).tobytes().decode()
    start = 1_100_000
    pair = mates_of(chromosome[start : start + 200], 150)
    reference = write_fasta(tmp_path / "genome.fa", small=CONTIGS[0], large=chromosome)
    files = [write_fastq(tmp_path / f"s_R{i + 1}.fq", [read]) for i, read in enumerate(pair)]
    sites = bisulfy.call(reference, files).sites
    expected = [i + 1 for i in range(start, start + 199) if chromosome[i : i + 2] == "CG"]
    assert sites.loc[sites.methylated == 1, "pos"].tolist() == expected
    assert set(sites.contig) == {"large"}


def test_too_little_memory_is_refused_with_what_is_needed(tmp_path, monkeypatch):
    reference = write_fasta(tmp_path / "genome.fa", a=CONTIGS[0], b=CONTIGS[0])
    monkeypatch.setattr(amplicons, "usable_memory", lambda: 100_000_000)
    with pytest.raises(InputError, match=r"60,000 bases, which take 0.5 GB .* there are 0.1; give"):
        amplicons.load_targets(reference)
    assert len(amplicons.load_targets(reference, limit=None).loci) == 2
