import pandas as pd
import pysam
import pytest

import bisulfy


@pytest.fixture
def reads(public_data):
    return public_data / "reads"


def pooled_levels(result):
    totals = result.sites.groupby("sample")[["methylated", "unmethylated"]].sum()
    return (totals.methylated / totals.sum(axis=1)).tolist()


@pytest.mark.parametrize("reference", ["fasta", "gb", "plain_seq"])
@pytest.mark.parametrize("clones", ["multi_fasta.txt.gz", "fasta_seq.zip", "plain_seq.zip"])
def test_sanger_clones_give_qumas_counts(reads, reference, clones):
    folder = reads / "quma_sanger_gm9"
    result = bisulfy.call(folder / f"sample_genome_{reference}.txt.gz", folder / f"Gm9_J1_{clones}")
    quma = pd.read_table(folder / "expected" / "quma_per_cpg.tsv.gz")
    assert result.samples.used.tolist() == [13]
    assert result.sites.pos.tolist() == quma.cpg_pos_1based.tolist()
    assert result.sites.methylated.tolist() == quma.J1_meth.tolist()


def test_454_footprinting_reads_are_kept(reads):
    folder = reads / "methylscaper_454_mapit"
    result = bisulfy.call(folder / "reference.fa.gz", folder / "seq_file.fasta.gz")
    assert result.samples.used[0] >= 145
    assert pooled_levels(result) == pytest.approx([0.54], abs=0.01)
    assert "gpc" in result.sites["flags"].tolist()


def test_miseq_mixtures_come_out_in_proportion(reads):
    folder = reads / "epialleler_miseq_brca1" / "derived"
    # These figures count every base, the hopeless ones too.
    files, every_base = (
        sorted(folder.glob("*_R1.fastq.gz")),
        bisulfy.CallOptions(min_quality=0, ignore_5p=0),
    )
    result = bisulfy.call(folder / "BRCA1_from_MD.fa.gz", files, options=every_base)
    assert pooled_levels(result) == pytest.approx([0.01, 0.09, 0.92], abs=0.02)


@pytest.mark.parametrize("mixture", ["amplicon000meth", "amplicon010meth", "amplicon100meth"])
def test_miseq_pairs_agree_with_dragens_calls_on_target(reads, mixture):
    folder = reads / "epialleler_miseq_brca1"
    with pysam.AlignmentFile(folder / f"{mixture}.bam") as bam:
        near = (r for r in bam if r.reference_name == "chr17" and abs(r.pos - 43_125_400) < 1_000)
        calls = "".join(read.get_tag("XM") for read in near)
    dragen = calls.count("Z") / (calls.count("Z") + calls.count("z"))
    files = folder.glob(f"derived/{mixture}_R?.fastq.gz")
    result = bisulfy.call(folder / "derived" / "BRCA1_from_MD.fa.gz", files)
    assert pooled_levels(result) == pytest.approx([dragen], abs=0.015)


def test_miseq_mixtures_take_their_amplicons_and_variants(reads):
    folder = reads / "epialleler_miseq_brca1"
    result = bisulfy.call(
        folder / "derived" / "BRCA1_from_MD.fa.gz",
        folder.glob("derived/amplicon010meth_*"),
        amplicons=folder / "amplicon.bed.gz",
        variants=folder / "amplicon.vcf.gz",
    )
    assert len(result.amplicons) == 4
    assert result.amplicons.depth.min() > 50
    assert result.amplicons.depth.sum() == result.samples.used[0]
    assert "variant" in result.sites["flags"].tolist()


def test_near_identical_constructs_are_mostly_told_apart(reads):
    folder = reads / "amplicon_smf_miseq_pe"
    result = bisulfy.call(folder / "opJS45.amplicon.fa.gz", folder.glob("*.fastq.gz"))
    assert result.samples.used[0] > 8_000
    assert (result.amplicons.depth > 0).sum() >= 30
    assert result.amplicons.top.sum() == 0
