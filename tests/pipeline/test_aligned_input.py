from collections import Counter, defaultdict

import pysam
import pytest
from molecules import (
    converted,
    cpgs,
    fates,
    random_dna,
    reverse_complement,
    write_fasta,
    write_fastq,
)

import bisulfy
from bisulfy.options.call import CallOptions
from bisulfy.targets.reference import read_contigs

UNFILTERED = CallOptions(
    min_mapq=0,
    min_identity=0.5,
    conversion_check=False,
    keep_duplicates=True,
    min_quality=0,
    ignore_5p=0,
)
BISMARK = "galaxy_bismark_mm10tiny", "mm10.tiny.fa.gz"
DRAGEN = "epialleler_caller_bams", "reference.fasta.gz"


def counts(result):
    rows = result.sites[["contig", "pos", "methylated", "unmethylated"]].itertuples(index=False)
    found = Counter()
    for contig, position, methylated, unmethylated in rows:
        found.update({(contig, position, "Z"): methylated, (contig, position, "z"): unmethylated})
    return +found


def counts_by_xm(path, reference):
    """Count the aligner's own calls at intact CpGs, once per molecule."""
    contigs = {contig.name: contig.bases for contig in read_contigs(reference)}
    molecules = defaultdict(list)
    with pysam.AlignmentFile(path) as file:
        for read in file:
            bottom, calls = read.get_tag("XG") == "GA", read.get_tag("XM")
            offsets = {place: offset for offset, place in read.get_aligned_pairs(matches_only=True)}
            for place, offset in offsets.items():
                c, partner = place - bottom, offsets.get(place + 1 - 2 * bottom)
                is_cpg = calls[offset] in "Zz" and contigs[read.reference_name][c : c + 2] == b"CG"
                if is_cpg and (partner is None or read.query_sequence[partner] == "GC"[bottom]):
                    call = read.query_qualities[offset], calls[offset]
                    molecules[read.query_name, read.reference_name, c + 1].append(call)
    found = Counter()
    for (_, contig, position), calls in molecules.items():
        best = {call for quality, call in calls if quality == max(calls)[0]}
        found[contig, position, best.pop()] += not best
    return +found


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (BISMARK, "mapped_reads.bam"),
        (BISMARK, "mapped_reads_pbat.bam"),
        (BISMARK, "mapped_reads_custom.bam"),
        (DRAGEN, "dragen-se-unsort-xg-xm.bam"),
        (DRAGEN, "dragen-pe-unsort-xg-xm.bam"),
    ],
)
def test_reads_without_gaps_give_the_aligners_own_calls(public_data, tmp_path, data, name):
    folder = public_data / "reads" / data[0]
    gapless = tmp_path / name
    with pysam.AlignmentFile(folder / name) as file:
        reads = list(file)
        gapped = {read.query_name for read in reads if len(read.cigartuples) > 1}
        with pysam.AlignmentFile(gapless, "wb", template=file) as out:
            for read in reads:
                if read.query_name not in gapped:
                    out.write(read)
    expected = counts_by_xm(gapless, folder / data[1])
    result = bisulfy.call(folder / data[1], gapless, options=UNFILTERED)
    found = counts(result)
    # At a variant, we leave out the strand that cannot tell it from a conversion.
    variants = result.sites[result.sites["flags"].fillna("").str.contains("variant")]
    assert len(variants) < 0.1 * len(expected)
    assert not found - expected
    assert {key[:2] for key in expected - found} <= set(variants.set_index(["contig", "pos"]).index)


@pytest.mark.parametrize("layout", ["se", "pe"])
def test_dragen_and_bsmap_alignments_of_the_same_reads_count_alike(public_data, layout):
    folder = public_data / "reads" / DRAGEN[0]
    paths = [*folder.glob(f"dragen-{layout}-*.bam"), *folder.glob(f"bsmap-{layout}-*.bam")]
    first, *others = (counts(bisulfy.call(folder / DRAGEN[1], path)) for path in paths)
    assert len(others) >= 2
    assert all(other == first for other in others)


@pytest.mark.parametrize(
    ("reference", "reads"),
    [
        ("methylscaper_454_mapit/reference.fa.gz", "methylscaper_454_mapit/seq_file.fasta.gz"),
        ("mssm_pacbio_barcoded/new_refer.txt.gz", "mssm_pacbio_barcoded/new_mini.txt.gz"),
        ("epialleler_miseq_brca1/derived/BRCA1_from_MD.fa.gz", "*/derived/amplicon010meth_R?.*"),
    ],
)
def test_calling_from_our_bam_gives_the_same_counts(public_data, tmp_path, reference, reads):
    reference, reads = public_data / "reads" / reference, sorted(public_data.glob(f"reads/{reads}"))
    direct = bisulfy.call(reference, reads, output=tmp_path, options=CallOptions(bam=True))
    (bam,) = tmp_path.glob("bam/*.bam")
    pysam.quickcheck(str(bam))
    again = bisulfy.call(reference, bam)
    assert counts(again) == counts(direct)
    assert again.samples["used"].item() == direct.samples["used"].item() > 100


def test_reads_that_do_not_match_where_they_are_said_to_lie_give_no_calls(tmp_path):
    gene = random_dna(150, 1)
    reads = {"right": converted(gene), "wrong": converted(reverse_complement(gene))}
    sam = tmp_path / "a.sam"
    records = (f"{n}\t0\tgene\t1\t60\t150M\t*\t0\t0\t{b}\t*\tXG:Z:CT\n" for n, b in reads.items())
    sam.write_text("@SQ\tSN:gene\tLN:150\n" + "".join(records))
    result = bisulfy.call(write_fasta(tmp_path / "ref.fa", gene=gene), sam)
    assert fates(result) == {"used": 1, "low_identity": 1}
    assert set(result.sites.level) == {1}


def record(name, start, bases, cigar=None, flag=0):
    """A SAM line of the top strand, without qualities."""
    cigar = cigar or f"{len(bases)}M"
    return f"{name}\t{flag}\tgene\t{start + 1}\t60\t{cigar}\t*\t0\t0\t{bases}\t*\tXG:Z:CT\n"


def call_records(folder, gene, records, header="", **given):
    sam = folder / "a.sam"
    sam.write_text(f"@SQ\tSN:gene\tLN:{len(gene)}\n{header}" + "".join(records))
    return bisulfy.call(write_fasta(folder / "ref.fa", gene=gene), sam, **given)


def called(result):
    return {position for _, position, _ in counts(result)}


@pytest.mark.parametrize(
    ("program", "unmethylated"), [("another", 1), ("bisulfy", 0)], ids=["foreign", "ours"]
)
def test_only_another_aligners_gaps_are_moved_off_a_cpg(tmp_path, program, unmethylated):
    left, right = random_dna(60, 2) + "A", "A" + random_dna(60, 3)
    # One T of the run is lost, and the aligner has put the gap on the CpG's cytosine.
    read = converted(left) + "TTTTG" + converted(right)
    records = [record("r", 0, read, "65M1D62M")]
    result = call_records(tmp_path, left + "TTTTCG" + right, records, f"@PG\tID:{program}\tVN:1\n")
    site = result.sites.set_index("pos").loc[66]
    assert (site.methylated, site.unmethylated) == (0, unmethylated)


@pytest.mark.parametrize(
    ("length", "regions", "whole_genome"),
    [(1_000_000, False, False), (1_000_001, False, True), (1_000_001, True, False)],
)
def test_a_whole_genome_lists_only_the_cpgs_that_were_read(tmp_path, length, regions, whole_genome):
    gene, bed = random_dna(400, 4), tmp_path / "regions.bed"
    bed.write_text(f"gene\t0\t{length}\tall\n")
    read = [pos for pos in cpgs(gene) if pos <= 200]
    # A CpG that the read shows to be mutated has been read too, though it has no call.
    bases = converted(gene[: read[3]] + "A" + gene[read[3] + 1 :])[:200]
    records, amplicons = [record("r", 0, bases)], bed if regions else None
    result = call_records(tmp_path, gene.ljust(length, "A"), records, amplicons=amplicons)
    assert result.sites.pos.tolist() == (read if whole_genome else cpgs(gene))
    assert called(result) == set(read) - {read[3]}
    assert result.patterns.empty == whole_genome


@pytest.mark.parametrize(("between", "both"), [(5_000, True), (5_001, False)])
def test_of_mates_over_5000_bases_apart_one_is_kept(tmp_path, between, both):
    first, second = random_dna(99, 5) + "A", random_dna(99, 6) + "A"
    gene = first + "A" * between + second
    records = [
        record("pair", 0, converted(first), flag=0x63),
        record("pair", 100 + between, converted(second), flag=0x93),
    ]
    result = call_records(tmp_path, gene, records)
    assert fates(result) == {"used": 1}
    assert called(result) == set(cpgs(gene if both else first))


@pytest.mark.parametrize("lost", [0, 1])
def test_our_bam_keeps_the_direction_of_read_1_whichever_mate_is_used(tmp_path, lost):
    gene = random_dna(150, 8)
    mates = [converted(gene), reverse_complement(converted(gene))]
    mates[lost] = "N" * 150
    files = [write_fastq(tmp_path / f"s_R{i + 1}.fastq", [mate]) for i, mate in enumerate(mates)]
    reference = write_fasta(tmp_path / "ref.fa", gene=gene)
    bisulfy.call(reference, files, output=tmp_path / "out", options=CallOptions(bam=True))
    with pysam.AlignmentFile(tmp_path / "out/bam/s.bam") as file:
        found = [(read.is_unmapped, read.get_tag("XR"), read.get_tag("XG")) for read in file]
    assert found == [(lost == 0, "CT", "CT"), (lost == 1, "GA", "CT")]
