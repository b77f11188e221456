import pandas as pd
import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.tables.amplicons import read_amplicons

BED = "chr1\t0\t1200\ta\nchr2\t1000\t2000\tb\n"
TABLE = "amplicon,contig,start,end\na,chr1,1,1200\nb,chr2,1001,2000\n"
PRIMER = "TTGTTGTTTAGYGGTAGTTT"


def read(folder, text, name="panel.txt"):
    (folder / name).write_text(text)
    return read_amplicons(folder / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", BED),
        ("a.bed", BED.replace("\t", "   ")),
        ("a.bed", "chr1\t0\t1200\ta\nchr2 1000  2000\tb\n"),
        ("a.csv", BED.replace("\t", ",")),
        ("a.bed", BED.replace("1200", "1\xa0200")),
        ("a.txt", f"browser hide all\ntrack name=x\n#chrom\tstart\tend\n\n{BED}# done\n"),
        ("a.bed", f"Panel of 2024\n\n{BED}"),
        ("a.bed", f"chr\tstart\tend\tname\n{BED}"),
        ("a.tsv", f"chrom\tchromStart\tchromEnd\tname\n{BED}"),
        ("a.csv", 'chr1,0,"1,200",a\nchr2,"1,000","2,000",b\n'),
        ("a.csv", TABLE),
        ("a.csv", TABLE.replace("amplicon,contig,start,end", "Name,Chr,Start_hg38,Stop")),
        ("a.csv", "chr,start,end,amplicon\nchr1,1,1200,a\nchr2,1001,2000,b\n"),
    ],
)
def test_bed_counts_from_0_and_a_table_from_1(tmp_path, name, text):
    regions = read(tmp_path, text, name)
    assert [region[:4] for region in regions] == [("a", "chr1", 0, 1200), ("b", "chr2", 1000, 2000)]


def test_every_region_gets_its_own_name(tmp_path):
    regions = read(tmp_path, "c 0 9\nc 5 9 .\nc 1 2 TP73\nc 3 4 TP73\nc 3 4 TP73\n")
    assert [region.name for region in regions] == ["c:1-9", "c:6-9", "TP73_c:2-2", "TP73_c:4-4"]


def test_primers_as_on_an_order_form():
    typed = f"5'-/5Biosg/{PRIMER[:9].lower()} {PRIMER[9:]}-3'"
    frame = pd.DataFrame({"Assay": ["a"], "Forward primer sequence 5'-3'": [typed], "Rev": [None]})
    assert read_amplicons(frame)[0][:6] == ("a", None, None, None, PRIMER, None)


@pytest.mark.parametrize("missing", ["NA", "n/a", "-", "."])
def test_a_primer_may_be_marked_as_missing(tmp_path, missing):
    assert read(tmp_path, f"Name,F,R\na,{PRIMER},{missing}\n")[0][4:6] == (PRIMER, None)


def test_a_table_of_names_and_numbers_is_not_bed(tmp_path):
    assert read(tmp_path, "amplicon,size,cpgs\na,200,12\n")[0][:3] == ("a", None, None)


def test_a_commented_header_keeps_its_primers(tmp_path):
    (region,) = read(tmp_path, f"#chrom\tstart\tend\tforward\nc\t0\t99\t{PRIMER}\n", "a.bed")
    assert region[1:5] == ("c", 0, 99, PRIMER)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("amplicon\n", "lists no amplicon"),
        (">a\nACGT\n", "has no column 'amplicon'"),
        (f"c\tx\t9\n{BED}", "line 1: start is 'x'"),
        (f"{BED}c\t9\n", "line 3: a BED line needs"),
        ("c\t-1\t9\n", "line 1: start is -1"),
        ("c\t9\t9\n", "line 1: the end is not after"),
        ("amplicon,start,end\na,0,9\n", "line 2: start is 0"),
        ("amplicon,start,end\na,1,\n", "line 2: give both"),
        ("amplicon,forward\na,P1\n", "line 2: the forward primer 'P1' is not DNA"),
        ("amplicon,reverse\na,ACGT\n", "line 2: the reverse primer 'ACGT' is under 15"),
        (f"amplicon,forward\na,{PRIMER}\na,A{PRIMER}\n", "line 3: a second amplicon is named 'a'"),
    ],
)
def test_faulty_rows_are_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("formats/sheets/bistro2/amplicons_hg38.bed.gz", 7, ("7", 128241036, 128241347)),
        ("formats/sheets/methpanel/amplicons.tsv.gz", 2, ("chr1", 33882333, 33882420)),
        ("formats/sheets/methycoverageparser/AmpliconCD.bed.gz", 22, ("chr22", 30267280, 30267412)),
        ("formats/sheets/tabsat/target_list_tmap.csv.gz", 33, ("chr1", 156627113, 156627680)),
        ("formats/calls/bismark_cov_amplicon/regions.bed.gz", 36, ("chr10", 128435236, 128435628)),
        ("reads/epialleler_caller_bams/capture.bed.gz", 565, ("chr1", 3067647, 3069703)),
    ],
)
def test_the_lists_of_labs(public_data, name, count, first):
    regions = read_amplicons(public_data / name)
    assert len({region.name for region in regions}) == count
    assert regions[0][1:4] == first
