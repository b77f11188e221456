import os
import random

import pytest
from molecules import (
    converted,
    counts,
    cpgs,
    fates,
    random_dna,
    reverse_complement,
    write_fasta,
    write_fastq,
)

import bisulfy
from bisulfy.targets import copies, decoys
from bisulfy.targets.amplicons import load_targets

GENE = random_dna(240, 41)
LEFT, RIGHT, FAR = (random_dna(3000, seed) for seed in (42, 43, 44))


def changed(bases, places):
    """Change bases in a way that shows in three letters, on both strands."""
    swap = dict(zip("ACGT", "TGCA", strict=True))
    return "".join(swap[base] if i in places else base for i, base in enumerate(bases))


CLOSE = changed(GENE, range(30, 220, 45))


@pytest.fixture
def files(tmp_path):
    def write(after_gene=RIGHT, **others):
        (tmp_path / "a.bed").write_text("chr1\t3000\t3240\tgene\n")
        genome = write_fasta(tmp_path / "g.fa", **others, chr1=LEFT + GENE + after_gene)
        return genome, tmp_path / "a.bed"

    return write


def call(genome, bed, reads, **options):
    fastq = write_fastq(genome.with_name("s.fastq"), reads)
    return bisulfy.call(genome, fastq, amplicons=bed, options=bisulfy.CallOptions(**options))


def with_decoys(genome, bed):
    return decoys.add_decoys(load_targets(genome, bed), genome)


@pytest.mark.parametrize(
    "copy",
    [
        CLOSE,
        changed(GENE, range(5, 240, 11)),
        changed(GENE, {120}),
        GENE[:50] + GENE[53:110] + "AT" + GENE[110:170] + GENE[171:],
        changed(GENE[60:150], {30, 60}),
    ],
    ids=["close", "far", "one base", "gaps", "partial"],
)
@pytest.mark.parametrize("place", ["elsewhere", "reversed", "in tandem"])
def test_a_copy_takes_its_own_reads(files, copy, place):
    elsewhere = FAR[:1500] + copy + FAR[1500:]
    genome, bed = {
        "elsewhere": lambda: files(chr0=elsewhere),
        "reversed": lambda: files(chr0=reverse_complement(elsewhere)),
        "in tandem": lambda: files(RIGHT[:80] + copy + RIGHT[80:]),
    }[place]()
    reads = [
        converted(strand, methylated=bases is copy)
        for bases in (GENE, copy)
        for strand in (bases, reverse_complement(bases))
    ]
    result = call(genome, bed, reads)
    assert fates(result) == {"used": 2, "off_target": 2}
    assert counts(result) == {3000 + pos: (0, 2) for pos in cpgs(GENE)}


@pytest.mark.parametrize("methylated", [False, True])
def test_a_read_that_fits_a_copy_as_well_is_ambiguous(files, methylated):
    reads = [converted(GENE, methylated)]
    assert fates(call(*files(chr0=GENE), reads)) == {"ambiguous": 1}
    assert fates(call(*files(chr0=GENE), reads, decoys=False)) == {"used": 1}


@pytest.mark.parametrize("name", ["chr1_KI270762v1_alt", "chr6_cox_hap2", "CHR_HSCHR1_1_CTG3"])
def test_another_haplotype_of_the_target_is_no_copy(files, name):
    assert fates(call(*files(**{name: LEFT + GENE}), [converted(GENE)])) == {"used": 1}


def test_unrelated_sequence_gives_no_decoy(files):
    genome, bed = files(chr0=random_dna(300_000, 45))
    assert with_decoys(genome, bed) == load_targets(genome, bed)


def test_of_a_repeat_the_closest_copies_are_kept_however_the_genome_is_cut(files, monkeypatch):
    monkeypatch.setattr("bisulfy.formats.fasta.BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(copies, "PART_BASES", 1_000)
    rng = random.Random(46)
    family = [changed(GENE, rng.sample(range(240), 22)) for _ in range(300)]
    family[::50] = close = [changed(GENE, rng.sample(range(240), 3)) for _ in range(6)]
    genome, bed = files(chr0="".join(random_dna(500, i) + copy for i, copy in enumerate(family)))
    loci = with_decoys(genome, bed).loci
    assert all(any(copy.encode() in locus.bases for locus in loci) for copy in close)
    assert len(loci) < 100


@pytest.fixture
def searches(tmp_path, monkeypatch):
    """Takes every reference for a genome, and counts the searches."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(decoys, "MIN_CACHED_BASES", 0)
    made, find = [], copies.find_copies
    monkeypatch.setattr(copies, "find_copies", lambda *given: made.append(1) or find(*given))
    return made


def test_the_search_is_kept_by_the_content_of_genome_and_panel(files, searches):
    genome, bed = files(chr0=FAR + CLOSE + "CR" + FAR[:100])
    first = with_decoys(genome, bed)
    assert len(first.loci) == 2
    assert with_decoys(genome.rename(genome.with_name("moved.fa")), bed) == first
    assert len(searches) == 1

    moved = genome.with_name("moved.fa")
    before = moved.stat()
    moved.write_text(moved.read_text().replace(CLOSE, random_dna(240, 47)))
    os.utime(moved, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(with_decoys(moved, bed).loci) == 1
    bed.write_text("chr1\t3000\t3200\tgene\n")
    with_decoys(moved, bed)
    assert len(searches) == 3


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_cache_is_made_again(files, searches, tmp_path, kept):
    genome, bed = files(chr0=FAR + CLOSE)
    first = with_decoys(genome, bed)
    for path in (tmp_path / "cache/bisulfy").iterdir():
        os.truncate(path, int(kept * path.stat().st_size))
    assert with_decoys(genome, bed) == with_decoys(genome, bed) == first
    assert len(searches) == 2


def test_a_cache_that_cannot_be_written_stops_nothing(files, searches, tmp_path):
    (tmp_path / "cache").write_text("a plain file")
    assert len(with_decoys(*files(chr0=FAR + CLOSE)).loci) == 2


def test_a_small_reference_leaves_nothing_in_the_cache(files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with_decoys(*files(chr0=FAR + CLOSE))
    assert not (tmp_path / "cache").exists()
