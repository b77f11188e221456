import random

import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.tables.sheets import read_sheet
from bisulfy.targets.amplicons import load_targets
from bisulfy.targets.reference import read_contigs

BASES = "".join(random.Random(0).choices("ACGT", k=120))
FASTA = f">a x\n{BASES[:60]}\n{BASES[60:]}\n>b\nACGTCC\n"
PIECES = [*"\t,;\n\r\"'> #{}%-.0\0\xe9\\~", "", "99999999999999999999", "NA", "start", "//"]
READERS = {
    FASTA: lambda path: list(read_contigs(path)),
    "LOCUS       a  8 bp    DNA     linear   UNK 01-JAN-1980\nORIGIN\n        1 acgtacgt\n//\n": (
        lambda path: list(read_contigs(path))
    ),
    "a\t0\t50\tx\nb\t1\t5\n": lambda path: load_targets(path.with_name("ref"), path),
    f"amplicon,contig,start,end,forward\nx,a,1,90,{BASES[5:25]}\nb,,,,\n": (
        lambda path: load_targets(path.with_name("ref"), path)
    ),
    "sample,reads,barcode,expected\nx,ref,ACGT,0.5\ny,ref,TTGG,blank\n": read_sheet,
}


@pytest.mark.parametrize("text", READERS, ids=["FASTA", "GenBank", "BED", "primers", "sheet"])
def test_a_mangled_file_is_read_or_refused_in_one_line(tmp_path, text):
    (tmp_path / "ref").write_text(FASTA)
    rng = random.Random(0)
    refusals = []
    for _ in range(200):
        mangled = text
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mangled) + 1)
            mangled = mangled[:at] + rng.choice(PIECES) + mangled[at + rng.choice([0, 1, 9]) :]
        (tmp_path / "file").write_bytes(mangled.encode(rng.choice(["utf-8", "cp1252"])))
        try:
            READERS[text](tmp_path / "file")
        except InputError as error:
            refusals.append(str(error))
    assert 0 < len(refusals) < 200
    assert not any("\n" in refusal for refusal in refusals)
