import pytest
from dnaio import SequenceRecord
from molecules import between_primers, converted, cpgs, random_dna, reverse_complement, write_fasta

import bisulfy
from bisulfy.formats.reads.clones import join_clone_reads, name_primers

AMPLICON = between_primers(random_dna(600, 2))
VECTOR = random_dna(300, 3)


def joined(*names):
    records = [SequenceRecord(name, "A") for name in names]
    pairs = name_primers(records) and join_clone_reads(records)
    return [record.name for record in pairs[::2]] if pairs else None


@pytest.mark.parametrize(
    ("forward", "reverse"),
    [
        ("c1_F", "c1_R"),
        ("c1.f", "c1.r"),
        ("liver clone 1 Forward", "liver clone 1 Reverse"),
        ("c1-fwd", "C1-rev"),
        ("c1_F2", "c1_R2"),
        ("c1-T7", "c1-SP6"),
        ("c1_T7", "c1_M13R"),
        ("c1_M13_F", "c1_M13-R"),
        ("c1-M13F(-21)", "c1-M13R-pUC"),
        ("c1_M13uni-21", "c1_M13rev-29"),
        ("c1-M13F_A01", "c1-M13R_B01"),
        ("A01_c1_M13F", "B01_c1_M13R"),
        ("liver_F_1", "liver_R_1"),
        ("12F", "12R"),
        ("liver3fwd_A01", "liver3rev_B01"),
        ("c1M13F", "c1M13R"),
        ("c1F_M13F", "c1F_M13R"),
        ("F_mouse_F1_c1_F", "F_mouse_F1_c1_R"),
    ],
)
def test_names_that_say_so_are_one_clone(forward, reverse):
    assert joined(reverse, forward) == [f"{forward}+{reverse}"]


@pytest.mark.parametrize(
    "names",
    [
        ["c1_F", "c2_R"],
        ["c_R1", "c_R2"],
        ["1F", "11R"],
        ["leaf", "lear"],
        ["c_F1", "c_R2"],
        ["liver_F_1", "liver_R_2"],
        ["A01_M13F", "B01_M13R"],
        ["c1_F", "c1_T7", "c1_R"],
        [f"clone_T{number}" for number in range(1, 9)],
    ],
)
def test_other_names_are_separate_clones(names):
    assert joined(*names) is None


def test_wells_that_name_clones_are_kept():
    names = ["p_F_A01", "p_R_A01", "p_F_A02", "p_R_A03"]
    assert joined(*names) == ["p_F_A01+p_R_A01", "p_F_A02", "p_R_A03"]


@pytest.mark.parametrize("folder", [False, True])
def test_the_two_reads_of_a_clone_count_once_and_cover_it_together(tmp_path, folder):
    reads = {}
    for name, methylated, turned in [("c1", True, False), ("c2", False, True), ("c3", True, False)]:
        insert = converted(AMPLICON, methylated)
        plasmid = VECTOR[:60] + (reverse_complement(insert) if turned else insert) + VECTOR[-60:]
        reads |= {f"{name}_F": plasmid[:500], f"{name}_R": reverse_complement(plasmid)[:500]}
    reads |= {"c3_F": "NNNNN", "c4_R": reads["c1_R"]}
    if folder:
        (source := tmp_path / "clones").mkdir()
        for name, bases in reads.items():
            write_fasta(source / f"{name}.fa", trace=bases)
    else:
        source = write_fasta(tmp_path / "clones.fa", **reads)
    result = bisulfy.call(write_fasta(tmp_path / "r.fa", a=AMPLICON), source)
    rows, whole = result.molecules, len(cpgs(AMPLICON))
    assert rows.name.tolist() == ["c1_F+c1_R", "c2_F+c2_R", "c3_F+c3_R", "c4_R"]
    assert set(rows.fate) == {"used"}
    assert rows.pattern[:2].tolist() == ["M" * whole, "U" * whole]
    assert rows.pattern[2] == rows.pattern[3]
    assert rows.pattern[3].startswith(".")
    assert result.sites.iloc[[0, -1]].methylated.tolist() == [1, 3]


@pytest.mark.parametrize("methylated", [False, True])
@pytest.mark.parametrize("turned", [False, True])
def test_a_by_product_is_dropped_and_a_poor_read_is_kept(call, methylated, turned):
    def cloned(insert):
        return VECTOR[:60] + (reverse_complement(insert) if turned else insert) + VECTOR[-60:]

    whole = converted(AMPLICON, methylated)
    reads = [*[cloned(whole)] * 3, cloned(whole[-150:]), cloned(whole)[:210] + "N" * 300]
    assert call(AMPLICON, reads).molecules.fate.tolist() == [*["used"] * 3, "too_short", "used"]
    # A short product that several clones share is meant.
    assert set(call(AMPLICON, [*reads, *[reads[3]] * 2]).molecules.fate) == {"used"}
