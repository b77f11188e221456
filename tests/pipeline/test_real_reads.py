import re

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


def test_each_clone_is_as_in_qumas_table(reads):
    folder = reads / "quma_sanger_gm9"
    clones = sorted(folder.glob("*_plain_seq.zip"))
    ours = bisulfy.call(folder / "sample_genome_fasta.txt.gz", clones).molecules.set_index("name")
    quma = pd.read_table(folder / "expected" / "quma_per_clone.tsv.gz", index_col="clone")
    kept = quma[quma.excluded == 0]
    assert set(ours.fate[kept.index]) == {"used"}
    assert ours.methylated[kept.index].tolist() == kept.methylated_cpg.tolist()
    # QUMA counts GpCs among its controls, and each base of a gap as a mismatch.
    conversion = 1 - kept.unconverted_cph / kept.total_cph
    assert ours.conversion[kept.index].tolist() == pytest.approx(conversion.tolist(), abs=0.02)
    assert ours.fate.drop(kept.index).rename(lambda name: name[4:]).to_dict() == {
        "J1_seq_06": "off_target",
        "J1_seq_09": "off_target",
        "J1_seq_15": "unconverted",
        "16aabb_seq_03": "off_target",
        # It has 18 mismatches, and QUMA allows 10.
        "16aabb_seq_07": "used",
        "16aabb_seq_08": "off_target",
        "16aabb_seq_13": "off_target",
        "16aabb_seq_14": "too_short",
        "16aabb_seq_15": "off_target",
    }
    assert ours.note["Gm9_16aabb_seq_14"] == "its insert is a by-product of 97 bases"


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


def filled_in_calls(result, folder):
    """The calls at filled-in CpGs, but for those of molecules that go on, as the next one does."""
    filled = pd.read_table(folder / "rrbs_filled_in.tsv", dtype={"contig": str})
    sites = result.sites.merge(filled)
    minus = sites.methylated_minus + sites.unmethylated_minus
    sites["calls"] = minus.where(sites.strand == "-", sites.methylated + sites.unmethylated - minus)
    used, excess = result.molecules.query("fate == 'used'"), 0
    for site in sites[sites.calls > 0].itertuples():
        goes_on = {
            "+": (used.strand == "top") & (used.start <= site.pos) & (used.end > site.pos + 10),
            "-": (used.strand == "bottom") & (used.start < site.pos - 10) & (used.end > site.pos),
        }[site.strand]
        excess += max(site.calls - (goes_on & (used.contig == site.contig)).sum(), 0)
    return excess


@pytest.mark.parametrize("trimmed", [False, True])
def test_mouse_rrbs_gives_no_call_that_its_making_decided(reads, tmp_path, trimmed):
    folder = reads / "trimgalore_mouse_rrbs"
    files = sorted(folder.glob("SRR*.fastq.gz"))
    if trimmed:
        # The genome that these were aligned to is not at hand, so they are aligned again.
        files = [tmp_path / "s_R1.fastq", tmp_path / "s_R2.fastq"]
        pysam.fastq("-1", str(files[0]), "-2", str(files[1]), str(folder / "trimmed_bismark.bam"))
    result = bisulfy.call(folder / "fragments_from_MD.fa.gz", files)
    profile = result.samples.iloc[0]
    assert (profile.library, profile.pretrimmed) == ("rrbs", "yes" if trimmed else "no")
    assert (profile.umis == "name") == trimmed
    # Bismark's calls give 0.345, from the reads that it placed on the whole genome. Here, without
    # their other copies, reads of methylated repeats find a place too.
    rows, number = result.molecules, r"SRR\d+\.\d+"
    placed = re.findall(number, pysam.view(str(folder / "trimmed_bismark.bam")))
    rows = rows[(rows.fate == "used") & rows.name.str.extract(f"({number})")[0].isin(placed)]
    methylated, unmethylated = rows.methylated.sum(), rows.unmethylated.sum()
    assert len(rows) > 6_400
    assert methylated / (methylated + unmethylated) == pytest.approx(0.345, abs=0.003)
    # Taken for sheared DNA, the raw reads give over 3,000 calls there.
    assert filled_in_calls(result, folder) == 0


def test_mouse_rrbs_with_inline_umis_loses_no_molecule(reads):
    folder = reads / "trimgalore_mouse_rrbs"
    options = bisulfy.CallOptions(umi="NNNNNNNNCAGTA", umi2="NNNNNNNNCAGTA")
    result = bisulfy.call(
        folder / "fragments_from_MD.fa.gz", folder.glob("clock*"), options=options
    )
    profile = result.samples.iloc[0]
    assert (profile.library, profile.umis) == ("rrbs", "inline")
    # 9,988 of the 10,000 pairs of UMIs differ.
    assert profile.used > 1_000
    assert profile.duplicate <= 12
