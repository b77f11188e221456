"""Alleles of molecules that are made by hand, apart from the simulator."""

import random
from collections import Counter, defaultdict
from itertools import cycle

import numpy as np
import pandas as pd
import pysam
import pytest
from molecules import (
    between_primers,
    cpgs,
    random_dna,
    reverse_complement,
    substituted,
    write_fasta,
    write_fastq,
)
from scipy import stats
from sheared import misread, sequenced

import bisulfy

# The variants lie in the middle of this, which no run or CpG touches. AT is the index of its base.
LEFT, RIGHT = random_dna(60, 1) + "ACGTACGAGATGAGT", "AGTGAGAGCGTACGA" + random_dna(60, 2)
AT = 25 + len(LEFT)
VCF = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"


def around(middle):
    return between_primers(LEFT + middle + RIGHT)


def treated(strand, level, rng, taps=False, conversion=1.0):
    """One molecule, in which each CpG is methylated by the chance `level`."""
    bases = list(strand)
    for i in (i for i, base in enumerate(strand) if base == "C"):
        methylated = strand[i + 1 : i + 2] == "G" and rng.random() < level
        if methylated == taps and rng.random() < conversion:
            bases[i] = "T"
    return "".join(bases)


def reads_of(allele, count, level, bottom=False, seed=0, **treatment):
    rng, strand = random.Random(seed), reverse_complement(allele) if bottom else allele
    return [treated(strand, level, rng, **treatment) for _ in range(count)]


def imprinted(first, second, **treatment):
    return reads_of(first, 60, 0.95, **treatment) + reads_of(second, 40, 0.05, seed=1, **treatment)


def wholes(result):
    return result.alleles[result.alleles.pos.isna()]


def found(result):
    return [(row.variant, row.allele, row.molecules) for row in wholes(result).itertuples()]


def write_vcf(tmp_path, *records):
    lines = (f"ref\t{pos}\t.\t{old}\t{new}\t.\t.\t.\n" for pos, old, new in records)
    (tmp_path / "v.vcf").write_text(VCF + "".join(lines))
    return tmp_path / "v.vcf"


@pytest.mark.parametrize("chemistry", ["bisulfite", "taps"])
def test_an_imprinted_region_is_named_and_counted_as_by_hand(call, chemistry):
    reference, taps = around("A"), chemistry == "taps"
    reads = imprinted(reference, around("G"), taps=taps)
    result = call({"H19": reference}, reads, chemistry=chemistry)
    assert found(result) == [(AT + 1, "A", 60), (AT + 1, "G", 40)]
    first, second = wholes(result).level
    assert (first, second) == pytest.approx((0.95, 0.05), abs=0.03)
    assert f"  H19: {first:.0%} on A and {second:.0%} on G at H19:{AT + 1}." in result.summary
    assert (result.alleles.q < 1e-10).all()

    by_cpg = result.alleles.dropna(subset="pos")
    assert by_cpg.pos.unique().tolist() == cpgs(reference)
    for pos, rows in by_cpg.groupby("pos"):
        shown = Counter((read[AT], (read[int(pos) - 1] == "C") != taps) for read in reads)
        table = [[shown[allele, True], shown[allele, False]] for allele in "AG"]
        assert rows[["methylated", "unmethylated"]].to_numpy().tolist() == table
        assert rows.p.tolist() == pytest.approx([stats.fisher_exact(table).pvalue] * 2, rel=1e-5)
    adjusted = stats.false_discovery_control(by_cpg.p[::2])
    assert by_cpg.q[::2].tolist() == pytest.approx(adjusted, rel=1e-4)


@pytest.mark.parametrize(("old", "new"), [(a, b) for a in "ACGT" for b in "ACGT" if a != b])
def test_each_snp_is_read_on_the_strands_that_can_show_it(call, old, new):
    first, second = around(old), around(new)
    reads = imprinted(first, second) + imprinted(first, second, bottom=True)
    strands = 1 if {old, new} in ({"C", "T"}, {"G", "A"}) else 2
    result = call(first, reads)
    assert found(result) == [(AT + 1, old, 60 * strands), (AT + 1, new, 40 * strands)]
    assert wholes(result).note.isna().all()


@pytest.mark.parametrize(("old", "new", "bottom"), [("C", "T", False), ("G", "A", True)])
def test_a_snp_that_looks_like_conversion_is_not_used_though_given(
    call, tmp_path, old, new, bottom
):
    reads = imprinted(around(old), around(new), bottom=bottom, conversion=0.5)
    variants = write_vcf(tmp_path, (AT + 1, old, new))
    assert call(around(old), reads, variants=variants, conversion_check=False).alleles.empty


def test_a_base_that_one_strand_cannot_name_has_a_note_unless_it_is_given(call, tmp_path):
    reads = imprinted(around("A"), around("C"))
    assert wholes(call(around("A"), reads)).iloc[1][["allele", "note"]].tolist() == [
        "T",
        "T may be C",
    ]
    given = wholes(call(around("A"), reads, variants=write_vcf(tmp_path, (AT + 1, "A", "C"))))
    assert (given.allele.tolist(), given.source.tolist()) == (["A", "C"], ["vcf", "vcf"])
    assert given.note.isna().all()


@pytest.mark.parametrize("written", ["T", "R"])
def test_neither_allele_need_be_the_references(call, written):
    result = call(around(written), imprinted(around("A"), around("G")))
    assert found(result) == [(AT + 1, "A", 60), (AT + 1, "G", 40)]


@pytest.mark.parametrize("indel", ["C", "G", "CAG", "GTCA", "CATGGATCCAAC"])
@pytest.mark.parametrize("inserted", [False, True])
def test_an_indel_is_one_variant_on_both_strands(call, indel, inserted):
    first, second = (around("A" + indel + "A"), around("AA"))[:: -1 if inserted else 1]
    reads = imprinted(first, second) + imprinted(first, second, bottom=True)
    result = call(first, reads)
    (position, old, with_old), (_, new, with_new) = found(result)
    assert first[position - 1 :].startswith(old)
    assert first[: position - 1] + new + first[position - 1 + len(old) :] == second
    # On the bottom strand, a G between As only lengthens a run.
    assert (with_old, with_new) == ((60, 40) if indel == "G" else (120, 80))
    assert wholes(result).level.tolist() == pytest.approx([0.95, 0.05], abs=0.03)


def test_overlapping_mates_show_an_indel_once(call):
    molecules = imprinted(around("ACAGA"), around("AA"))
    assert [n for *_, n in found(call(around("ACAGA"), *sequenced(molecules, 150)))] == [60, 40]


def test_a_long_deletion_is_read_where_the_other_alleles_mates_do_not_meet(call):
    first, second = around("AC" + random_dna(100, 9) + "GA"), around("AA")
    assert [n for *_, n in found(call(first, *sequenced(imprinted(first, second), 150)))] == [
        60,
        40,
    ]


def test_a_given_variant_is_used_with_fewer_molecules_but_needs_both_alleles(call, tmp_path):
    variants = write_vcf(tmp_path, (AT + 1, "A", "G"))
    reads = reads_of(around("A"), 92, 0.9) + reads_of(around("G"), 8, 0.1)
    assert call(around("A"), reads).alleles.empty
    assert found(call(around("A"), reads, variants=variants))[1] == (AT + 1, "G", 8)
    assert call(around("A"), reads_of(around("G"), 100, 0.5), variants=variants).alleles.empty


def slipped(read, rng):
    return read.replace("ATTTTTT", "ATTTTT") if rng.random() < 0.8 else read


def primed(read, rng):
    return substituted(substituted(read, 12, rng.choice("AG")), 26, rng.choice("AG"))


def poorly_read(read, rng):
    wrong = rng.random() < 0.4
    return (substituted(read, AT, "G"), substituted("I" * len(read), AT, "#")) if wrong else read


def misread_forward(read, rng):
    return (
        reverse_complement(read) if rng.random() < 0.4 else substituted(read, AT, rng.choice("AG"))
    )


def noisy(read, rng):
    return misread([read], 0.08, rng.random())[0]


@pytest.mark.parametrize("fault", [slipped, primed, poorly_read, misread_forward, noisy])
@pytest.mark.parametrize("depth", [12, 200])
def test_errors_make_no_allele(call, fault, depth):
    if fault is misread_forward:
        depth *= 10
    # Only an unmethylated molecule has the long run.
    reference, rng = around("ATTTTTCGA"), random.Random(3)
    reads = reads_of(reference, depth // 2, 0) + reads_of(reference, depth // 2, 1)
    result = call(reference, [fault(read, rng) for read in reads], library="amplicon")
    assert result.samples.used[0] >= 0.7 * depth
    assert result.alleles.empty
    assert "Alleles" not in str(result)


@pytest.mark.parametrize("between", ["G", "GTG"])
def test_two_miscounted_runs_do_not_pass_for_a_variant_between_them(call, between):
    reference, shifted = (around("T" * n + between + "T" * (18 - n)) for n in (8, 9))
    reads = imprinted(reference, shifted)
    # Each read has a stray gap as well, as on 454 and Ion Torrent.
    reads = [read[:at] + read[at + 1 :] for at, read in zip(cycle(range(30, 80)), reads)]
    assert call(reference, reads).alleles.empty


@pytest.mark.parametrize("chemistry", ["bisulfite", "taps"])
@pytest.mark.parametrize("sample", ["TG", "CG"])
def test_methylation_and_failed_conversion_make_no_allele(call, chemistry, sample):
    treatment = {"taps": chemistry == "taps", "conversion": 0.7}
    reads = [
        read
        for bottom in (False, True)
        for read in imprinted(around(sample), around(sample), bottom=bottom, **treatment)
    ]
    reads += map(reverse_complement, reads.copy())
    assert call(around("TG"), reads, chemistry=chemistry, conversion_check=False).alleles.empty


@pytest.mark.parametrize("other", ["ATGA", "ACAA", "AAGA", "AGA", "ACTGA"])
@pytest.mark.parametrize("created", [False, True])
def test_a_cpg_that_one_allele_lacks_makes_no_difference(call, other, created):
    first, second = (around(m) for m in ("ACGA", other)[:: -1 if created else 1])
    reads = [r for a in (first, second) for b in (False, True) for r in reads_of(a, 40, 1, b)]
    result = call(first, reads)
    assert wholes(result).level.tolist() == [1, 1]
    assert (result.alleles.p == 1).all()
    assert "no clear difference" in str(result)


def test_a_linked_variant_that_the_strand_cannot_show_is_suspected(call, tmp_path):
    first, second = around("AGAGAGCGA"), around("GGAGAGTGA")
    reads = reads_of(first, 100, 1) + reads_of(second, 100, 1)
    result = call(first, reads)
    assert (wholes(result).level.tolist(), wholes(result).p.tolist()) == ([1, 1], [1, 1])
    noted = result.alleles.dropna(subset="note")
    assert noted[["allele", "pos", "note"]].to_numpy().tolist() == [
        ["G", AT + 7, "may lack the CpG"]
    ]
    given = call(first, reads, variants=write_vcf(tmp_path, (AT + 7, "C", "T")))
    assert (given.alleles.p == 1).all()


def test_copies_count_once(call):
    rng = random.Random(4)
    molecules = imprinted(around("A"), around("G"))
    tagged = ["".join(rng.choices("ACGT", k=12)) + read for read in molecules]
    result = call(around("A"), tagged + 5 * tagged[60:], umi="N" * 12)
    assert found(result) == [(AT + 1, "A", 60), (AT + 1, "G", 40)]


@pytest.mark.parametrize("bimodal", [False, True])
def test_tests_keep_their_level_and_have_power(call, bimodal):
    """200 simulated amplicons without a difference, and 50 at 30% against 70%."""
    rng, references, reads = random.Random(5), {}, []
    for number in range(250):
        flanks = (between_primers(random_dna(100, 2 * number + side)) for side in (10, 11))
        references[f"a{number}"] = reference = next(flanks)[:-25] + "TAT" + next(flanks)[25:]
        levels = [rng.random()] * 2 if number < 200 else [0.3, 0.7]
        for base, level in zip("AG", levels, strict=True):
            for _ in range(rng.randint(25, 50)):
                own = float(rng.random() < level) if bimodal else level
                reads.append(treated(substituted(reference, 126, base), own, rng))
    tests = call(references, misread(reads, 0.003, 6)).alleles[::2]
    assert tests.groupby("amplicon").variant.unique().map(list).tolist() == [[127]] * 250
    is_null = tests.amplicon.str[1:].astype(int) < 200
    for kind in (tests.pos.isna(), tests.pos.notna()):
        assert (tests.p[kind & is_null] < 0.05).mean() <= 0.05
        assert (tests.p[kind & ~is_null] < 0.05).mean() >= 0.8


def test_a_genome_gives_the_same_bytes_however_the_work_is_cut(tmp_path, monkeypatch):
    rng, genome = random.Random(7), random_dna(6_000, 8)
    snps = range(255, 5_800, 256)
    other = genome
    for at in snps:
        other = substituted(other, at, reverse_complement(genome[at]))
    molecules = []
    for _ in range(1_500):
        (allele, level), start = rng.choice([(genome, 0.9), (other, 0.1)]), rng.randrange(5_800)
        piece = allele[start : start + rng.randint(120, 200)]
        molecules.append(treated(rng.choice([piece, reverse_complement(piece)]), level, rng))
    mates = sequenced(molecules + molecules[:500])
    files = [write_fastq(tmp_path / f"s_R{i}.fastq", own) for i, own in enumerate(mates, 1)]
    monkeypatch.setattr("bisulfy.pipeline.inputs._LONGEST_TARGET", 1_000)
    reference = write_fasta(tmp_path / "ref.fa", chr1=genome)

    def written(name, threads=1, reads=files, **options):
        options = bisulfy.CallOptions(**options)
        bisulfy.call(reference, reads, output=tmp_path / name, options=options, threads=threads)
        return tmp_path / name / "alleles.tsv"

    assert not written("unasked").exists()
    plain = written("plain", alleles=True, bam=True)
    rows = pd.read_table(plain)
    assert (rows.variant.unique() - 1).tolist() == list(snps)
    assert rows[rows.pos.isna()].level.to_numpy().reshape(-1, 2).mean(axis=0) == pytest.approx(
        [0.9, 0.1], abs=0.03
    )
    bam = next((tmp_path / "plain").rglob("*.bam"))
    assert written("aligned", reads=[bam], alleles=True).read_bytes() == plain.read_bytes()
    for name, value in {"STRETCH_BITS": 9, "RUN_BYTES": 9_000, "PIECE_BYTES": 3_000}.items():
        monkeypatch.setattr(f"bisulfy.calling.alleles.store._{name}", value)
    monkeypatch.setattr("bisulfy.libraries.bins._HELD_BYTES", 50_000)
    assert written("cut", 3, alleles=True, batch_size=170).read_bytes() == plain.read_bytes()


def bases_by_pair(path, positions):
    """At each position, count the pairs by their strand's conversion and their best-read base."""
    shown = defaultdict(lambda: defaultdict(list))
    with pysam.AlignmentFile(path) as bam:
        for read in bam:
            for i, at in read.get_aligned_pairs(matches_only=True):
                if at + 1 in positions:
                    own = shown[at + 1][read.query_name, read.get_tag("XG")]
                    own.append((read.query_qualities[i], read.query_sequence[i]))
    return {
        at: Counter((strand, max(mates)[1]) for (_, strand), mates in pairs.items())
        for at, pairs in shown.items()
    }


def test_real_capture_reads_give_their_ten_snps_without_the_vcf(public_data):
    folder = public_data / "reads" / "damefinder_capture_alleles"
    options = bisulfy.CallOptions(alleles=True, ignore_3p=0)
    result = bisulfy.call(folder / "chr19_from_MD.fa.gz", folder / "NORM1.bam", options=options)
    with pysam.VariantFile(folder / "NORM1.vcf") as vcf:
        expected = {record.pos: list(record.alleles) for record in vcf}
    assert len(expected) == 10
    # The VCF has A/T here. Its caller saw T on the top strand, where the bottom has 13 C and 1 T.
    expected[290642] = ["A", "C"]
    # The VCF lacks this one, which 3 of 7 pairs show, on both strands.
    expected[290947] = ["C", "A"]
    ours = wholes(result).groupby("variant")
    assert ours.allele.agg(list).to_dict() == expected

    pairs = bases_by_pair(folder / "NORM1.bam", expected)
    for position, alleles in expected.items():
        counts = np.zeros(2, int)
        for ((old, new), base), count in pairs[position].items():
            fits = np.array([a.replace(old, new) == base.replace(old, new) for a in alleles])
            counts += count * fits * (fits.sum() == 1)
        assert ours.get_group(position).molecules.tolist() == counts.tolist()

    # The source splits 37 from 42 at this C/T SNP. Its 42 are our 16 and the top strand's 26,
    # which all read T, whichever allele they have. Its 37 are our 22 and 15 of those 42 again: it
    # takes a mate that does not reach the SNP for the reference.
    assert pairs[267039] == {("GA", "C"): 22, ("GA", "T"): 16, ("CT", "T"): 26}
    # The A of 289877 destroys the CpG before it.
    assert 289876 in result.sites.pos.tolist()
    assert 289876 not in result.alleles.pos.tolist()


@pytest.mark.parametrize(
    ("folder", "reference", "reads"),
    [
        # A degenerate primer reaches the 26th base.
        ("amplicon_smf_miseq_pe", "opJS45.amplicon.fa.gz", "example_fastq*"),
        # Up to 42% of these 454 reads gain a base at one place.
        ("methylscaper_454_mapit", "reference.fa.gz", "seq_file*"),
        # In poor cycles, up to half of these MiSeq reads have A for T.
        ("epialleler_miseq_brca1/derived", "BRCA1_from_MD.fa.gz", "*.fastq.gz"),
    ],
)
def test_the_artefacts_of_real_amplicons_make_no_allele(public_data, folder, reference, reads):
    folder = public_data / "reads" / folder
    assert bisulfy.call(folder / reference, sorted(folder.glob(reads))).alleles.empty
