import gzip

import pysam
import pytest

from bisulfy.core.errors import InputError
from bisulfy.core.variant_bases import unpack_bases
from bisulfy.formats.vcf import read_variants
from bisulfy.targets.panel import Locus

HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
MANY = f"{HEADER}\n" + "".join(f"1\t{n}\t.\tC\tT\t.\t.\t.\n" for n in range(10, 50_000, 10))


@pytest.mark.parametrize(
    ("record", "spans"),
    [
        ("C T . PASS . GT 0/1 0/0", [[9, 10]]),
        ("c t,a . . . GT ./. .", [[9, 10], [9, 10]]),
        ("CAG TAA . . . GT 1 0", [[9, 10], [11, 12]]),
        ("ACG A . . . GT 0|0 1|1", [[10, 12]]),
        ("C CTT . . . GT 0/1 0/0", [[10, 10]]),
        ("ACGT AT,GCGT . . . GT 0/1 0/0", [[10, 12]]),
        ("A <DEL> . . END=20 GT 0/1 0/0", [[10, 20]]),
        ("C T . . . DP 5 7", [[9, 10]]),
        ("C T . LowQual . GT 0/1 0/1", []),
        ("C T . . . GT 0/0 ./.", []),
        ("C <NON_REF>,* . . . GT 1/2 0/0", []),
        ("C . . . . GT 0/0 0/0", []),
    ],
)
def test_the_bases_that_a_variant_changes(tmp_path, record, spans):
    header = HEADER.replace("\n", '\n##INFO=<ID=END,Number=1,Type=Integer,Description="">\n')
    line = f"1 10 . {record}".replace(" ", "\t")
    (tmp_path / "v").write_text(f"{header}\tFORMAT\ta\tb\n{line}\n")
    assert read_variants(tmp_path / "v", ["chr1", "chr2"])["chr1"][:, :2].tolist() == spans


@pytest.mark.parametrize(
    ("alleles", "changes"),
    [
        ("c t,a", [(9, 10, "A"), (9, 10, "T")]),
        ("CAG TAA", [(9, 10, "T"), (11, 12, "A")]),
        ("CAT CGTAT", [(10, 10, "GT")]),
        ("ACG A", [(10, 12, "")]),
        ("A A" + "CGT" * 6, [(10, 10, "CGTCGTCGTCGTCGNNNN")]),
    ],
)
def test_the_bases_that_a_variant_brings(tmp_path, alleles, changes):
    (tmp_path / "v").write_text(f"{HEADER}\n" + f"1 10 . {alleles} . . .\n".replace(" ", "\t"))
    rows = read_variants(tmp_path / "v", ["1"])["1"].tolist()
    assert [(start, end, unpack_bases(bases, n)) for start, end, n, bases in rows] == changes


@pytest.mark.parametrize(
    "content",
    [
        MANY.replace("\n", " \t\r\n\r\n").encode(),
        MANY.encode("utf-8-sig"),
        MANY.encode("utf-16"),
        MANY.partition("\n")[2].encode(),
    ],
    ids=["blank lines", "byte-order mark", "UTF-16", "no version"],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / "v").write_bytes(content)
    spans = read_variants(tmp_path / "v", ["1"])["1"]
    assert spans[:, 1].tolist() == list(range(10, 50_000, 10))


@pytest.mark.parametrize("mode", ["wb", "wb0", "wz"])
def test_bcf_and_bgzip_without_an_index(tmp_path, mode):
    (tmp_path / "v").write_text(MANY.replace("\n", "\n##contig=<ID=1>\n", 1))
    with (
        pysam.VariantFile(tmp_path / "v") as text,
        pysam.VariantFile(tmp_path / "packed", mode, header=text.header) as packed,
    ):
        for record in text:
            packed.write(record)
    assert len(read_variants(tmp_path / "packed", ["1"])["1"]) == 4999


def test_gzip_and_an_index(tmp_path, capfd):
    (tmp_path / "plain.gz").write_bytes(gzip.compress(MANY.encode()))
    assert len(read_variants(tmp_path / "plain.gz", ["1"])["1"]) == 4999
    assert capfd.readouterr().err == ""
    (tmp_path / "v.vcf").write_text(MANY)
    indexed = pysam.tabix_index(str(tmp_path / "v.vcf"), preset="vcf")
    spans = read_variants(indexed, ["chr1"], [Locus("chr1", 95, b"A" * 20)])
    assert spans["chr1"][:, :2].tolist() == [[99, 100], [109, 110]]


@pytest.mark.parametrize("name", ["chr1:96-115", "amp::chr1:95-115"])
def test_variants_are_placed_on_a_sequence_cut_from_the_genome(tmp_path, name):
    (tmp_path / "v").write_text(MANY)
    assert read_variants(tmp_path / "v", {name: 20})[name][:, :2].tolist() == [[4, 5], [14, 15]]
    assert set(read_variants(tmp_path / "v", {name: 20, "chr1": 10**6})) == {name, "chr1"}


@pytest.mark.parametrize(
    "content",
    [b"", b"chr1\t5\t6\n", gzip.compress(MANY.encode())[:5000], gzip.compress(MANY.encode())[:-8]],
    ids=["empty", "BED", "half", "no trailer"],
)
def test_a_broken_file_is_refused(tmp_path, content):
    (tmp_path / "v").write_bytes(content)
    with pytest.raises(InputError, match="cut short"):
        read_variants(tmp_path / "v", ["1"])


def test_variants_of_another_genome_are_refused(tmp_path):
    (tmp_path / "v").write_text(MANY)
    with pytest.raises(InputError, match="'1' is not in the reference, which has 'amp1'"):
        read_variants(tmp_path / "v", ["amp1"])
