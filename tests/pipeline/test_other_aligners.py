"""Simulated records in each aligner's dialect, and files that hold several samples."""

import random

import pysam
import pytest
from molecules import converted, fates, random_dna, reverse_complement, write_fasta

import bisulfy
from bisulfy import CallOptions
from bisulfy.core.errors import InputError

GENE = random_dna(160, 5)


def bases(methylated=True, bottom=False):
    """A read of the whole gene, along the plus strand."""
    if bottom:
        return reverse_complement(converted(reverse_complement(GENE), methylated))
    return converted(GENE, methylated)


def record(read, tags="", flag=0, mapq=60, name="r", start=1, cigar=None):
    place = ["*", 0, 0, "*"] if flag & 4 else ["gene", start, mapq, cigar or f"{len(read)}M"]
    return "\t".join(map(str, [name, flag, *place, "*", 0, 0, read, "*", *tags.split()])) + "\n"


@pytest.fixture
def sam(tmp_path):
    def write(records, header="", name="a.sam"):
        (tmp_path / name).write_text(f"@SQ\tSN:gene\tLN:{len(GENE)}\n{header}{''.join(records)}")
        return tmp_path / name

    return write


@pytest.fixture
def call(tmp_path):
    reference = write_fasta(tmp_path / "ref.fa", gene=GENE)
    return lambda *reads, samples=None, **options: bisulfy.call(
        reference, reads, samples=samples, options=CallOptions(**options)
    )


def levels(result):
    totals = result.sites.groupby("sample")[["methylated", "unmethylated"]].sum()
    return (totals.methylated / totals.sum(axis=1)).dropna().to_dict()


@pytest.mark.parametrize(
    ("program", "tags", "used"),
    [
        ("ID:Bismark\tVN:v0.24.2", "XG:Z:CT", 5),
        ("ID:samtools\tCL:samtools sort a.bam", "XR:Z:CT XG:Z:CT", 5),
        ("ID: DRAGEN SW build", "XR:Z:CT XG:Z:CT", 5),
        ("ID: DRAGEN SW build", "", 2),
        ("ID:BitMapperBS\tCL:bitmapperBS --search g", "", 5),
        ("ID:BitMapperBS\tCL:bitmapperBS --ambiguous_out", "", 3),
        ("ID:bowtie2", "XR:Z:CT XG:Z:CT", 3),
        ("ID:bwa-meth\tCL:bwameth.py bismark.fq", "YD:Z:f", 2),
        ("ID:1\tPN:biscuit", "YD:A:f XR:Z:CT XG:Z:CT", 2),
        ("ID:bwa", "YS:Z:W_C2T XG:Z:CT", 2),
        ("ID:samtools\tCL:samtools sort bismark.bam", "YD:Z:f", 2),
        ("ID:Bismark\n@PG\tID:bwa-meth", "XR:Z:CT XG:Z:CT", 5),
        ("ID:Bismark\n@PG\tID:bwa-meth", "YD:Z:f", 2),
    ],
)
def test_mapq_means_what_the_aligner_means(sam, call, program, tags, used):
    path = sam([record(bases(), tags, mapq=q) for q in (0, 1, 3, 10, 42)], f"@PG\t{program}\n")
    assert fates(call(path))["used"] == used
    assert fates(call(path, min_mapq=10)) == {"used": 2, "low_mapq": 3}
    assert fates(call(path, min_mapq=0)) == {"used": 5}


@pytest.mark.parametrize("misleading", ["XG:Z:GA_TTCG_AA", "XG:Z:CT_TTCG_AA", "YD:Z:run ZS:Z:-1"])
def test_a_tag_that_only_begins_like_a_strand_is_none(sam, call, misleading):
    reads = [record(bases(n == 0, bottom), misleading) for n in range(4) for bottom in (0, 1)]
    result = call(sam(reads))
    assert (fates(result), levels(result)) == ({"used": 8}, {"a": 0.25})


@pytest.mark.parametrize("as_sequenced", [True, False])
@pytest.mark.parametrize("methylated", [True, False])
@pytest.mark.parametrize("tagged", [True, False])
def test_abismals_reverse_reads_are_read_either_way(sam, call, as_sequenced, methylated, tagged):
    reads = []
    for flag, rich, bottom in [(0, "T", 0), (16, "T", 1), (0, "A", 1), (16, "A", 0)]:
        whole = bases(methylated, bottom)
        read = f"GGG{whole[10:70]}{whole[72:150]}"
        written = reverse_complement(read) if flag and as_sequenced else read
        reads += [record(written, f"CV:A:{rich}" * tagged, flag, 255, "r", 11, "3S60M2D78M")]
    result = call(sam(reads, "" if tagged else "@PG\tID:ABISMAL\tVN:3.3.0\n"))
    assert (fates(result), levels(result)) == ({"used": 4}, {"a": methylated})


def test_bs_seeker_pairs_of_arabidopsis_are_placed(public_data):
    folder = public_data / "reads/meh_arabidopsis"
    options = CallOptions(conversion_check=False)
    result = bisulfy.call(
        folder / "tair10_from_XG.fa.gz", folder / "AT31_40kb.bam", options=options
    )
    met = fates(result)
    assert met["used"] + met.get("duplicate", 0) > 0.99 * sum(met.values())
    totals = result.sites.groupby("contig")[["methylated", "unmethylated"]].sum()
    found = (totals.methylated / totals.sum(axis=1)).tolist()
    assert found == pytest.approx([0.302, 0.654], abs=0.02)


def groups(**samples):
    return "".join(f"@RG\tID:{group}\tSM:{sample}\n" for group, sample in samples.items())


@pytest.mark.parametrize("flags", [[0], [99, 147], [4], [77, 141]])
@pytest.mark.parametrize("batch_size", [3, 1000])
def test_read_groups_are_their_samples(sam, call, flags, batch_size):
    kinds = [
        ("RG:Z:g1", 1),
        ("RG:Z:g10", 0),
        ("RG:Z:g2", 0),
        ("RG:Z:g3", 1),
        ("", 1),
        ("RG:Z:x", 1),
    ]
    fragments = kinds * 5
    random.Random(1).shuffle(fragments)
    reads = [
        record(reverse_complement(bases(state)) if flag == 141 else bases(state), tag, flag, 60, n)
        for n, (tag, state) in enumerate(fragments)
        for flag in flags
    ]
    header = groups(g1="007", g10="β cells", g2="007", g4="empty") + "@RG\tID:g3\n"
    result = call(sam(reads, header), batch_size=batch_size)
    assert levels(result) == {"007": 0.5, "β cells": 0}
    assert result.samples.set_index("sample").used.to_dict() == {
        "007": 10,
        "β cells": 5,
        "empty": 0,
    }
    assert result.pools[["assigned", "no_barcode"]].values.tolist() == [[15, 15]]


def test_files_share_a_sample_only_where_each_names_several(sam, call, tmp_path):
    reads = [record(bases(True), "RG:Z:a"), record(bases(False), "RG:Z:b")]
    first = sam(reads, groups(a="liver", b="brain"), "first.sam")
    second = sam(reads, groups(a="brain", b="skin"), "second.sam")
    lone = [sam(reads, groups(a="SAMPLE", b="SAMPLE"), f"{name}.sam") for name in "xy"]
    expected = {"liver": 1, "brain": 0.5, "skin": 0, "x": 0.5, "y": 0.5}
    assert levels(call(first, second, *lone)) == expected

    (tmp_path / "sheet.csv").write_text("sample,reads\nboth,first.sam\n")
    assert levels(call(samples=tmp_path / "sheet.csv")) == {"both": 0.5}
    with pytest.raises(InputError, match="'liver' would be the sample of both"):
        call(first, sam(reads, name="liver.sam"))


@pytest.mark.parametrize("flag", [0, 4])
@pytest.mark.parametrize("tags", ["MM:Z:C+m?,0,1; ML:B:C,250,3", "Mm:Z:C+m,0; Ml:B:C,250"])
def test_only_unconverted_reads_with_their_own_calls_are_for_modkit(sam, call, flag, tags):
    def reads(*texts):
        return sam(record(text, tags, flag, name=n) for n, text in enumerate(texts))

    with pytest.raises(InputError, match=r"a\.sam.*MM and ML.*modkit"):
        call(reads(GENE, GENE))
    assert levels(call(reads(bases(True), bases(False, bottom=True)))) == {"a": 0.5}
    assert call(sam([record(GENE, flag=flag)])).samples.status.item() == "fail"


def test_a_cram_with_its_own_calls_is_for_modkit(sam, call, tmp_path):
    path = sam([record(GENE, "MM:Z:C+m?,0; ML:B:C,250")])
    cram = tmp_path / "a.cram"
    pysam.view("-CT", str(tmp_path / "ref.fa"), "-o", str(cram), str(path), catch_stdout=False)
    with pytest.raises(InputError, match="modkit"):
        call(cram)
