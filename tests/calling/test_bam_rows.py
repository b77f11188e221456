import pysam
import pytest
from molecules import converted, random_dna, reverse_complement, write_fasta, write_fastq

import bisulfy

LEFT, MIDDLE = "A" + random_dna(80, 61) + "A", "ACGTCAGCTTCGGAC"


@pytest.mark.parametrize(
    ("shown", "bottom", "letters"),
    [
        ("ACGTCAGCTTCGGAC", False, ".Z..X..H..Z...U"),
        ("ATGTTAGTTTTGGAT", False, ".z..x..h..z...u"),
        ("ACATAAGCTTCGGAT", False, ".......H..Z...u"),
        ("ACGTCAACTTCAAAC", True, "..Z...x....zx.."),
    ],
)
def test_xm_has_a_letter_for_each_cytosine(tmp_path, shown, bottom, letters):
    left = reverse_complement(converted(reverse_complement(LEFT))) if bottom else converted(LEFT)
    bisulfy.call(
        write_fasta(tmp_path / "ref.fa", a=LEFT + MIDDLE),
        write_fastq(tmp_path / "s.fq", [left + shown]),
        output=tmp_path / "out",
        options=bisulfy.CallOptions(bam=True, conversion_check=False),
    )
    with pysam.AlignmentFile(tmp_path / "out/bam/s.bam") as file:
        assert next(file).get_tag("XM")[len(LEFT) :] == letters


@pytest.mark.parametrize("methylated", [True, False])
def test_hidden_bases_are_written_but_have_no_letter(tmp_path, methylated):
    gene = "ATCGACTA" * 2 + LEFT
    read = converted(gene, methylated)
    bisulfy.call(
        write_fasta(tmp_path / "ref.fa", a=gene),
        write_fastq(tmp_path / "s.fq", [read]),
        output=tmp_path / "out",
        options=bisulfy.CallOptions(bam=True, ignore_5p=8),
    )
    with pysam.AlignmentFile(tmp_path / "out/bam/s.bam") as file:
        (record,) = file
    assert record.query_sequence == read
    assert record.get_tag("XM")[:16] == "........" + ("..Z..h.." if methylated else "..z..h..")
