"""Simulated pools with barcodes that the sheet lacks, and with misread ones."""

import random

import pytest
from molecules import converted, random_dna, reverse_complement, write_fasta, write_fastq

import bisulfy
from bisulfy import CallOptions

A, B, C = "ACGAGTGCTT", "AGCACTGTAG", "CTCCCGTGTC"
GENE = "GGATTAGG" + random_dna(100, 3)
METHYLATED, UNMETHYLATED = converted(GENE), converted(GENE, False)


@pytest.fixture
def call(tmp_path):
    def run(reads, sheet=(f"a,{A},", f"b,{B},", f"c,{C},"), **options):
        random.Random(1).shuffle(reads)
        write_fastq(tmp_path / "pool.fq", reads)
        rows = "".join(f"{row},pool.fq\n" for row in sheet)
        (tmp_path / "sheet.csv").write_text(f"sample,barcode,barcode2,reads\n{rows}")
        reference = write_fasta(tmp_path / "ref.fa", gene=GENE)
        options = CallOptions(**options)
        result = bisulfy.call(reference, samples=tmp_path / "sheet.csv", options=options)
        return result.samples.reads.tolist()

    return run


@pytest.mark.parametrize("batch_size", [13, 10_000])
@pytest.mark.parametrize(
    ("unlisted", "own"),
    [
        ("ACGTGTGCTT", 300),
        ("ACGTGTGCTT", 0),
        # These also read as A with a base lost, and the next one gained.
        ("ACGAGTGCTG", 300),
        ("ACGGTGCTTC", 300),
    ],
)
def test_an_unlisted_barcode_gives_its_neighbour_nothing(call, caplog, unlisted, own, batch_size):
    reads = [A + UNMETHYLATED] * own + [B + METHYLATED] * 200 + [unlisted + METHYLATED] * 60
    assert call(reads, batch_size=batch_size) == [own, 200, 0]
    assert f"{unlisted} (near {A})" in caplog.text


def test_the_errors_of_an_unlisted_barcode_go_with_it(call):
    reads = [A + METHYLATED] * 100 + ["ACGTGTGCTT" + METHYLATED] * 100
    assert call([*reads, "ACGTGTCCTT" + METHYLATED], [f"a,{A},"], barcode_errors=2) == [100]


def test_an_unlisted_second_barcode_is_another_samples(call):
    reads = [A + METHYLATED + reverse_complement(far) for far in (B, "AGCTCTGTAG")] * 100
    assert call(reads, [f"a,{A},{B}"]) == [100]


@pytest.mark.parametrize(
    ("misread", "count"),
    [
        ("ACGAGTGCT", 150),
        ("ACGAGTGCTTT", 150),
        ("ACGAAGTGCTT", 150),
        ("ACGGTGCTT", 150),
        ("ACGAGNGCTT", 300),
        ("ACGTGTGCTT", 12),
        ("CGAGTGCTT", 900),
    ],
)
def test_common_errors_keep_their_reads(call, caplog, misread, count):
    reads = [A + METHYLATED] * 300 + [misread + METHYLATED] * count
    assert call(reads) == [300 + count, 0, 0]
    assert "lacks" not in caplog.text


def test_a_long_run_may_be_misread_more_often_than_not(call):
    assert call([C + METHYLATED] * 200 + ["CTCCGTGTC" + METHYLATED] * 300) == [0, 0, 500]


def test_a_bad_cycle_in_every_barcode_is_no_other_barcode(call):
    spelt = [code[:3] + base + code[4:] for code in (A, B, C) for base in 4 * code[3] + "G"]
    assert call([code + METHYLATED for code in spelt] * 100) == [500, 500, 500]


def test_an_amplicon_that_ends_like_a_barcode_keeps_its_reads(call):
    end = reverse_complement(METHYLATED)[:8]
    lookalike = end[:4] + ("C" if end[4] != "C" else "A") + end[5:]
    assert call([A[:8] + METHYLATED] * 100, [f"a,{A[:8]},", f"b,{lookalike},"]) == [100, 0]
