import gzip
import io
import random
import re

import pytest
from Bio import SeqIO

from bisulfy.core.dna import Strand, reverse_complement
from bisulfy.core.errors import InputError
from bisulfy.formats import fasta
from bisulfy.formats.contigs import match_contigs
from bisulfy.targets.reference import Contig, parse_contigs, read_contigs

CLEAN = ">a first\nACGTACCA\nGGCN\n>b\nCCTTGG\n"
CONTIGS = [Contig("a", b"ACGTACCAGGCN"), Contig("b", b"CCTTGG")]


def dna(random, length, weights=(1, 1, 1, 1)):
    return "".join(random.choices("ACGT", weights, k=length))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.lower().encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("first", "é").encode("utf-8-sig"),
        CLEAN.replace("first", "é").encode("cp1252"),
        CLEAN.replace(">", "\ufeff>").encode(),
        gzip.compress(CLEAN.encode()),
        b"\n\n> a\tx > y\n  1 ACGU AC \n\n  7 CAGGCW>b\nCC\xc2\xa0TT\nG\nG",
    ],
)
def test_fasta_as_people_save_it(tmp_path, content):
    (tmp_path / "ref.dat").write_bytes(content)
    assert list(read_contigs(tmp_path / "ref.dat")) == CONTIGS


def test_text_from_a_form():
    assert list(parse_contigs(CLEAN.replace("\n", "\r\n"))) == CONTIGS
    assert list(parse_contigs("acgt\ncc", "pasted")) == [Contig("pasted", b"ACGTCC")]


@pytest.mark.parametrize("block", [20, 33, 1000])
def test_blocks_may_end_anywhere(monkeypatch, block):
    monkeypatch.setattr(fasta, "BLOCK_CHARACTERS", block)
    rng = random.Random(block)
    text = "".join(
        f">seq{n} remark\n" + "".join(f"CC{dna(rng, rng.randrange(90))}GG\n" for _ in range(3))
        for n in range(50)
    )
    expected = [Contig(r.id, bytes(r.seq)) for r in SeqIO.parse(io.StringIO(text), "fasta")]
    assert list(parse_contigs(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no sequence"),
        (" \n\n", "holds no sequence"),
        (">a\n>b\nACGT\n", "line 1: 'a' has no bases"),
        (">a 1\nACGT\n>a 2\nACGT\n", "line 3: two sequences are named 'a'"),
        (">a\nACGT\nMKLVFE\n", "line 3: 'L' is not a base"),
        (">a\nAC-GT\n", "line 2: '-' is not a base"),
        ("@read\nACGT\n+\nIIII\n", "line 1: '@' is not a base"),
        ("LOCUS       a 8 bp\nORIGIN\n        1 acgt\n", "cut short"),
    ],
)
def test_what_is_not_a_reference_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        list(parse_contigs(text))


@pytest.mark.parametrize("cytosine", "CY")
def test_a_converted_reference_is_recognised(cytosine):
    bases = re.sub("C(?!G)", "T", dna(random.Random(0), 200))
    top = bases.replace("C", cytosine)
    bottom = top.translate(str.maketrans("ACGTY", "TGCAR"))[::-1]
    assert list(parse_contigs(f">t\n{top}\n>b\n{bottom}")) == [
        Contig("t", bases.encode(), Strand.TOP),
        Contig("b", reverse_complement(bases.encode()), Strand.BOTTOM),
    ]


def test_a_short_converted_piece_of_an_island_is_recognised():
    bases = "GGTTCGGAGCGGTTAGGCGTTTGGGATCGAGGTTCGTAGGGCGGTTAGAGTTCGGGATTGCGGAGTTAGGTTAGAGGTTA"
    assert next(parse_contigs(bases)).converted is Strand.TOP


@pytest.mark.parametrize("weights", [(1, 1, 1, 1), (9, 1, 1, 9), (3, 1, 3, 3)])
def test_short_and_c_poor_sequences_are_not_taken_for_converted(weights):
    rng = random.Random(1)
    text = "".join(f">{n}\n{dna(rng, rng.randrange(5, 120), weights)}CG\n" for n in range(2000))
    text += f">telomere\n{'TTAGGG' * 50}\n>variant\nACCTYGACCAGG\n>FMR1\n{'CGG' * 50}\n"
    assert {contig.converted for contig in parse_contigs(text)} == {None}


def test_one_locus_in_three_formats(public_data):
    files = sorted((public_data / "reads/quma_sanger_gm9").glob("sample_genome_*"))
    fasta, genbank, bare = (contig for file in files for contig in read_contigs(file))
    assert fasta.bases == genbank.bases == bare.bases
    assert (len(bare.bases), bare.name, genbank.name) == (
        453,
        "sample_genome_plain_seq",
        "NT_111909.2",
    )


def test_every_public_fasta_agrees_with_biopython(public_data):
    files = [*public_data.glob("[fr]*/**/*.fa.gz"), *public_data.glob("reads/*/*refer*.gz")]
    assert len(files) > 6
    for file in files:
        converted = Strand.TOP if "stopgap" in str(file) else None
        with gzip.open(file, "rt") as text:
            expected = [
                Contig(r.id, bytes(r.seq.upper().replace("Y", "C")), converted)
                for r in SeqIO.parse(text, "fasta")
            ]
        assert list(read_contigs(file)) == expected, file


def test_contig_names_match_where_there_is_one_reading():
    assert match_contigs(["1", "MT", "chrX"], ["chr1", "chrM", "X"], "f") == {
        "1": "chr1",
        "MT": "chrM",
        "chrX": "X",
    }
    assert match_contigs(["1", "chr1"], ["chr1", "1"], "f") == {"1": "1", "chr1": "chr1"}
    assert match_contigs(["1", "2"], ["chr1"], "f", missing_ok=True) == {"1": "chr1"}


@pytest.mark.parametrize(
    ("names", "known", "message"),
    [
        (["1"], ["chr1", "Chr1"], "'1' could be the reference's 'chr1' or 'Chr1'"),
        (["1", "chr1"], ["chr1"], "'1' and 'chr1' could each be"),
        (["NC_01"], ["chr1"], "'NC_01' is not in the reference, which has 'chr1'"),
    ],
)
@pytest.mark.parametrize("missing_ok", [False, True])
def test_contig_errors_show_both_names(names, known, message, missing_ok):
    with pytest.raises(InputError, match=message):
        match_contigs(names, known, "f", missing_ok=missing_ok)
