import gzip
import random

import openpyxl
import polars as pl
import pytest

from bisulfy import InputError
from bisulfy.formats.tables.counts import read_counts

# The C at base 101 of the plus strand, with 2 methylated reads and 1 unmethylated.
BED = "chr1 100 101 {} 3 + 100 101 255,0,0"
MODBAM = "chr1 100 101 {} {} + 100 101 0,0,0"
METHRATIO = (
    "chr pos strand context ratio eff_CT_count C_count CT_count rev_G_count rev_GA_count "
    "CI_lower CI_upper"
)
LAYOUTS = {
    "cov": "chr1 101 101 66.6666666666667 2 1",
    "cov under a header": "chr start end percent meth unmeth\nchr1 101 101 66.67 2 1",
    "report": "chr1 99 - 5 5 CHH CAT\nchr1 101 + 2 1 CG CGA",
    "bedGraph": 'track type="bedGraph" description="x"\nchr1 100 101 66 2 1',
    "merged bedGraph": 'track type="bedGraph"\nchr1 100 102 66 2 1',
    "0-based cov": "chr1 100 101 66.67 2 1",
    "ENCODE": f"{BED.format('.')} 3 67",
    "ENCODE4": f"{BED.format('ENCLB1')} 3 67 CG CG 57",
    "modkit": f"{BED.format('h')} 3 33.33 1 0 2 0 0 0 0\n{BED.format('m')} 3 66.67 2 0 1 0 0 0 0",
    "modkit motifs": f"{BED.format('m,CG,0')} 3 66.67 2 1 0 0 0 0 0",
    "modbam2bed": f"{BED.format('5mC')} 4 66.67 1 2 1",
    "modbam2bed with 5hmC": f"{MODBAM.format('5mC', 600)} 5 66.67 0 2 1 1 1",
    "modbam2bed without counts": f"{MODBAM.format('5hmC', 428)} 7 33.33\n"
    f"{MODBAM.format('5mC', 428)} 7 66.67",
    "modkit cut short": f"{BED.format('h')} 3 33.33\n{BED.format('m')} 3 66.67",
    "dnmtools": "chr1 98 + CCG 1 4\nchr1 100 + CpG 0.666667 3",
    "methratio": f"{METHRATIO}\nchr1 99 + CHG 1.000 4.00 4 4 0 0 0.5 1.0\n"
    "chr1 101 + CG 0.667 3.00 2 6 2 4 0.2 0.9",
    "methratio without a header": "chr1 101 + CG 0.667 3.00 2 3 NA NA 0.2 0.9",
    "old methratio": "chr pos strand context ratio total_C methy_C\nchr1 97 - AAGCG 1.000 4 4\n"
    "chr1 99 + ACCCG 1.000 4 4\nchr1 101 + CCCGA 0.667 3 2",
    "methylKit": "chrBase chr base strand coverage freqC freqT\nchr1.101 chr1 101 F 3 66.67 33.33",
    "methylKit object": "chr start end strand coverage numCs numTs\nchr1 101 101 + 3 2 1",
    "DSS": "chr pos N X\nchr1 101 3 2",
    "allc": "chr1 101 + CGA 2 3 1\nchr1 104 + CAT 0 3 0",
    "CGmap": "chr1 C 1 -- -- 0.0 0 1\nchr1 C 101 CG CG 0.67 2 3",
    "sites": "sample contig pos methylated unmethylated\n007 chr1 101 2 1",
}
COV = "chr1\t101\t101\t66.7\t2\t1\n7\t2000\t2000\t0.0\t0\t1500\n"


def rows(path):
    return (
        pl.concat(read_counts(path).blocks)
        .select("contig", "pos", "methylated", "unmethylated")
        .rows()
    )


@pytest.mark.parametrize("separator", ["\t", " ", ";"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_cytosine(tmp_path, layout, separator):
    text = LAYOUTS[layout] + "\n"
    if separator == " " and layout == "cov under a header":
        separator = ","  # A header may hold spaces, so they cannot part its cells.
    (tmp_path / "x").write_text(text.replace(" ", separator))
    assert rows(tmp_path / "x") == [("chr1", 100, 2, 1)]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(COV.encode()),
        COV.encode("utf-16"),
        COV.encode("utf-8-sig"),
        COV.replace("\n", "\r\n").encode(),
        COV.replace("\n", "\r").encode(),
        COV.replace("\n", "\n\n").encode(),
        COV.replace("\n", "\t\t\n").encode(),
        COV.replace("\t", "   ").replace("\n", " \n  ").encode(),
        COV.replace("\t", ",").replace("chr1", '"chr1"').encode(),
        COV.replace("\t", ";").replace(".", ",").encode(),
        COV.replace("\t2000", "\t2e+03").replace("1500", "1500.0").encode(),
        f"Run of 12 May\n\n{COV.strip()}".encode(),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "x.txt").write_bytes(content)
    assert rows(tmp_path / "x.txt") == [("chr1", 100, 2, 1), ("7", 1999, 0, 1500)]


@pytest.mark.parametrize("separator", [" ", "\t", ","])
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("corner", [False, True])
@pytest.mark.parametrize("layout", ["methylKit", "methylKit object", "DSS", "old methratio"])
def test_row_names_from_r(tmp_path, layout, corner, quote, separator):
    """`write.table` gives them no heading, and `write.csv` an empty one."""
    header, *lines = (line.split() for line in LAYOUTS[layout].splitlines())
    table = [[f"{quote}{quote}"] * corner + [f"{quote}{name}{quote}" for name in header]]
    for number, cells in enumerate(lines, start=17):
        texts = [cell if cell[0].isdigit() else f"{quote}{cell}{quote}" for cell in cells]
        table.append([f"{quote}{number}{quote}", *texts])
    (tmp_path / "x").write_text("".join(separator.join(row) + "\n" for row in table))
    assert rows(tmp_path / "x") == [("chr1", 100, 2, 1)]


def test_modbam2bed_gives_the_same_counts_with_and_without_its_extended_columns(write):
    chance, table, expected = random.Random(0), [], []
    for pos in range(500):
        counts = [chance.choice([0, 0, 1, chance.randrange(160)]) for _ in range(6)]
        canonical, modified, _, _, other, _ = counts = counts if pos else [0, 0, 4, 0, 0, 0]
        called, coverage = canonical + modified + other, max(sum(counts), 1)
        percent = f"{100 * modified / called:.2f}" if called else chance.choice(["nan", "-nan"])
        span = pos, pos + 1
        opening = "c", *span, "5mC", 1000 * called // coverage, "+", *span, "0,0,0"
        table.append((*opening, coverage, percent, *counts[:5]))
        expected.append(("c", pos, modified, canonical + other))
    assert rows(write("long.bed", table)) == expected
    assert rows(write("short.bed", [row[:11] for row in table])) == expected


def test_dnmtools_may_list_many_contigs_first(write):
    header = "#DNMTOOLS 1.4.4\n" + "".join(f"#contig{n} 50000\n" for n in range(9000)) + "#\n"
    table = [("7", 5, "+", "CpG", 1, 9), ("7", 6, "-", "CpGx", 0.391304, 23)]
    assert rows(write("x.counts", table, header)) == [("7", 5, 9, 0), ("7", 6, 9, 14)]


def test_old_methratio_spells_the_bottom_strand_along_the_top(write):
    table = [("c", 5, "-", "ACGTT", 0.5, 2, 1), ("c", 9, "-", "AAGCG", 0.5, 2, 1)]
    header = "chr\tpos\tstrand\tcontext\tratio\ttotal_C\tmethy_C\n"
    assert rows(write("x", table, header)) == [("c", 4, 1, 1)]


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["chr1", 101, 101, 66.7, 2, 1])
    book.save(tmp_path / "x.xlsx")
    assert rows(tmp_path / "x.xlsx") == [("chr1", 100, 2, 1)]


def test_a_quoted_colour_is_one_cell(tmp_path):
    (tmp_path / "x.csv").write_text('chr1,100,101,.,3,+,100,101,"255,0,0",3,67\n')
    assert rows(tmp_path / "x.csv") == [("chr1", 100, 2, 1)]


def test_bedmethyl_depth_is_not_the_capped_score(write):
    path = write("x.bed", [("chr1", 100, 101, ".", 1000, "+", 100, 101, "0,0,0", 5000, 40)])
    assert rows(path) == [("chr1", 100, 2000, 3000)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COV + "chr1\t7\t7\t50", "line 3: lacks a value"),
        (COV + "chr1\t7\t7\t50\tone\t1\n", "line 3: methylated is 'one'"),
        (COV + "chr1\t7\t7\t50\t1.5\t1\n", "line 3: methylated is '1.5'"),
        (COV + "chr1\t7\t7\t50\t-1\t1\n", "line 3: gives -1 methylated"),
        (COV + f"chr1\t7\t7\t0\t1\t{10**12}\n", "line 3: .* from 0 to 1,000,000,000"),
        (COV + "chr1\t0\t0\t50\t1\t1\n", "line 3: lies before the first base"),
        (COV + "chr1\t7\t8\t50\t1\t1\n", "line 3: has unequal start and end"),
        (COV + "chr1\t7\t7\t50\t1\t1\t9\n", "line 3: has more cells"),
        ("chr1\t100\t600\t50\t1\t1\n", "line 1: spans 100 to 600"),
        ("chr pos N X\nchr1 101 2 3\n".replace(" ", "\t"), "line 2: .* -1 unmethylated"),
        ("track type=bedGraph\nchr1\t100\t101\t66.7\n", "does not show .* counts"),
        ("chr1\t101\t+\t2\t1\tCHH\tCAT\n", "no row on 5mC in a CpG"),
        ("chr,base,coverage,freqC,freqT\nchr1,5,4,0.5,0.5\n", "must be percentages"),
        ("chr,base,strand,coverage,freqC,freqT\nchr1,5,up,4,50,50\n", "the strand 'up'"),
        ("c,s,e,meth,unmeth,percent\nchr1,5,5,3,1,75\n", "line 2: the percentage does not fit"),
        (f"{BED.format('.')} 3 0.67", "line 1: .* not fractions"),
        ("chr1\tNA\t+\t2\t1\tCG\tCGA\nchr1\t9\t+\t2\t1\tCG\tCGA\n", "line 1: does not show"),
        (f"{MODBAM.format('5hmC', 1000)} 3 66.67", "no row on 5mC in a CpG"),
        (f"{MODBAM.format('6mA', 1000)} 3 66.67 1 2 0 0 0", "no row on 5mC in a CpG"),
        ("chr1\t100\t+\tCpG\t66.7\t3\n", "line 1: has the level 66.7"),
        (">chr1\nACGT\n", "does not show .* counts"),
    ],
)
def test_bad_tables_are_refused(tmp_path, text, message):
    (tmp_path / "x").write_text(text)
    with pytest.raises(InputError, match=message):
        rows(tmp_path / "x")


def test_a_percentage_that_belies_the_counts_is_pointed_out(write, caplog):
    assert rows(write("x", [("chr1", 5, 5, 50, 5, 10)])) == [("chr1", 4, 5, 10)]
    assert "line 1: the percentage does not fit" in caplog.text


def test_damaged_tables_give_counts_or_a_message(tmp_path):
    chance = random.Random(0)
    pieces = [
        b"",
        b"\t",
        b"\n",
        b" ",
        b'"',
        b"-",
        b"9" * 20,
        b"\xff",
        b"\0",
        b"{",
        b"nan",
        b",",
        b"#",
    ]
    refused = 0
    for _ in range(300):
        text = chance.choice(list(LAYOUTS.values())).replace(" ", "\t")
        content = bytearray(f"{text}\n{text.splitlines()[-1]}\n".encode())
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(content))
            content[start : start + chance.randint(0, 4)] = chance.choice(pieces)
        (tmp_path / "x").write_bytes(content)
        try:
            assert all(min(row[1:]) >= 0 for row in rows(tmp_path / "x"))
        except InputError:
            refused += 1
    assert 50 < refused < 300


OLIGO = "oligo_1512_adapters"
# The rows on CpGs, and the first of them, as the files themselves show.
PUBLIC = {
    "allc/allc_P0_FB_1.tsv": (None, ("1", 4849999, 12, 1)),
    "biseq/CpG_context_test_sample.cov": (1000, ("chr12", 60216, 10, 4)),
    "bismark_cov_amplicon/Sample2.cov": (540, ("chr4", 40875875, 1538, 31256)),
    "bismark_cov_amplicon2/sample_1A_trimmed_bismark_bt2.bismark.cov": (54, ("12", 48215571, 1, 0)),
    "bismark_merged_cov/patient_7": (343, ("chr14", 24751136, 0, 1)),
    "bsseq/Hypo1.first50Bed.txt": (25, ("chr1", 3000826, 2, 26)),
    "bsseq/chr21.chr22.HG002.top1000.bed": (1000, ("chr21", 5216643, 1, 91)),
    "bsseq/ctr1.chr10.chr11.bed": (1000, ("chr10", 3100021, 4, 7)),
    "bsseq/test_data.cytosineReport": (100, ("chr1", 910855, 1, 0)),
    "cgmap/wt1_demo.CGmap": (None, ("1", 109, 2, 0)),
    "encode_bedmethyl/rrbs.bed": (2999, ("chr12", 10028827, 40, 17)),
    "methyldackel/test_1.bedGraph": (48, ("chrCG", 0, 1, 0)),
    "methyldackel/test_5.methylKit": (48, ("chrCG", 0, 1, 0)),
    "methylkit/bismark_coverage_CpG.bed": (53, ("1", 5, 0, 1)),
    "methylkit/bismark_cytosineReport.txt": (4, None),
    "methylkit/generic1.CpG.txt": (6, ("chr21", 9826906, 18, 78)),
    "methylkit/test1.myCpG.txt": (1904, ("chr21", 9764538, 3, 9)),
    "modkit/bc_anchored_10_reads_nofilt_cg_motif_strand_combine.bed": (11, (OLIGO, 9, 1, 3)),
    "modkit/modbam.modpileup_nofilt.bed": (26, (OLIGO, 9, 1, 3)),
    "modkit/pileup_with_header.bed": (26, (OLIGO, 9, 1, 3)),
}  # fmt: skip


@pytest.mark.parametrize("name", PUBLIC)
def test_public_tables(public_data, name, caplog):
    number, first = PUBLIC[name]
    found = rows(public_data / "formats/calls" / f"{name}.gz")
    assert number in (None, len(found))
    assert first in (None, found[0])
    assert "percentage" not in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "methrix/C1.bedGraph",
        "methyldackel/test_3.bedGraph",
        "methyldackel/test_4.bedGraph",
        "methpat/example_methpat.tsv",
        "methpat/example_amplicons.txt",
        "bismark_cov_amplicon/regions.bed",
    ],
)
def test_public_tables_without_clear_counts_are_refused(public_data, name):
    with pytest.raises(InputError, match="does not show a position with its two counts"):
        read_counts(public_data / "formats/calls" / f"{name}.gz")
