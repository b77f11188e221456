import gzip
import random

import pytest

from bisulfy import InputError, LabelOptions, label

PLAIN = LabelOptions(rule="extremes", label_depth=1)


def levels(reference, counts, **settings):
    table = label(reference, counts, options=PLAIN, **settings).labels
    return list(zip(table["contig"], table["pos"], table["mean"], strict=True))


def strands(genome, top, bottom, shift=0, sites=slice(None)):
    """Rows with `top` methylated reads on each C, and `bottom` unmethylated ones on each G."""
    rows = [((pos, top, 0), (pos + 1, 0, bottom)) for pos in genome.cpgs()[sites]]
    return [("chr1", pos + shift, m, u) for pair in rows for pos, m, u in pair if m + u]


def test_two_strands_become_one_row_in_the_order_of_the_reference(genome, cov):
    rows = [*strands(genome, 3, 1), ("chr2", 304, 1, 1), ("chr2", 1, 0, 5)]
    random.Random(0).shuffle(rows)
    expected = [("chr2", 1, 0), ("chr2", 303, 0.5), *(("chr1", p, 0.75) for p in genome.cpgs())]
    assert levels(genome.path, cov(rows)) == expected


@pytest.mark.parametrize("span", [(0, 1), (-1, 0), (-1, 1)], ids=["merged", "0-based", "both"])
def test_the_reference_settles_what_a_headerless_range_means(genome, write, span, caplog):
    path = write("s", [("chr1", pos + span[0], pos + span[1], 25, 1, 3) for pos in genome.cpgs()])
    assert levels(genome.path, path) == [("chr1", pos, 0.25) for pos in genome.cpgs()]
    assert "shifted" not in caplog.text


@pytest.mark.parametrize(
    ("top", "bottom", "shift"),
    [(9, 9, 1), (9, 9, -1), (9, 0, 1), (9, 0, -1), (0, 9, 1), (100, 3, 1), (3, 100, -1)],
)
def test_a_shift_by_one_is_refused(genome, cov, top, bottom, shift):
    with pytest.raises(InputError, match=f"one base .* shift them by \\{-shift:+}"):
        label(genome.path, cov(strands(genome, top, bottom, shift)))


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_shift_is_refused_at_a_single_site_with_a_strand(genome, write, shift):
    report = write("s", [("chr1", genome.cpgs()[5] + shift, "+", 2, 1, "CG", "CGA")])
    with pytest.raises(InputError, match="one base"):
        label(genome.path, report)


def test_a_shifted_merged_cov_is_refused(genome, write):
    with pytest.raises(InputError, match="one base after"):
        label(genome.path, write("s", [("chr1", p + 1, p + 2, 25, 1, 3) for p in genome.cpgs()]))


def test_a_bottom_strand_amplicon_is_taken_with_a_warning(genome, cov, caplog):
    found = levels(genome.path, cov(strands(genome, 0, 9, sites=slice(20))))
    assert found == [("chr1", pos, 0) for pos in genome.cpgs()[:20]]
    assert "taken as the bottom strand" in caplog.text


def test_a_wide_bottom_strand_panel_needs_saying(genome, cov):
    path = cov(strands(genome, 0, 9))
    with pytest.raises(InputError, match="--bottom-strand"):
        label(genome.path, path)
    assert [pos for _, pos, _ in levels(genome.path, path, bottom_strand=True)] == genome.cpgs()


def test_many_shallow_rows_off_the_cpgs_of_a_deep_amplicon_are_left_out(genome, cov, caplog):
    cpgs = genome.cpgs()[:15]
    others = [i + 1 for i in range(cpgs[-1]) if genome.contigs["chr1"][i] == "C"]
    rows = [("chr1", pos, 3000, 1000) if pos in cpgs else ("chr1", pos, 0, 4) for pos in others]
    with caplog.at_level("INFO"):
        assert levels(genome.path, cov(rows)) == [("chr1", pos, 0.75) for pos in cpgs]
    assert f"left out {len(others) - 15} of {len(others)} rows" in caplog.text


def test_one_stray_row_beside_a_cpg_is_no_shift(genome, cov):
    beside = genome.contigs["chr1"].index("CCG") + 1
    rows = [*strands(genome, 9, 0, sites=slice(20)), ("chr1", beside, 0, 9)]
    assert levels(genome.path, cov(rows)) == [("chr1", pos, 1) for pos in genome.cpgs()[:20]]


def test_a_cov_of_every_context_gives_its_cpgs_unless_shifted(genome, cov):
    cytosines = [i + 1 for i, base in enumerate(genome.contigs["chr1"][:-1]) if base in "CG"]
    found = levels(genome.path, cov([("chr1", pos, 1, 9) for pos in cytosines]))
    assert [pos for _, pos, _ in found] == genome.cpgs()
    with pytest.raises(InputError):
        label(genome.path, cov([("chr1", pos + 1, 1, 9) for pos in cytosines]))


@pytest.mark.parametrize("moved_from", [0, 4000, 7000])
def test_another_build_is_refused_even_if_only_part_has_moved(genome, cov, moved_from):
    rows = [("chr1", pos - 37 * (pos > moved_from), 5, 5) for pos in genome.cpgs()[10:]]
    with pytest.raises(InputError, match="give the reference that the reads were aligned to"):
        label(genome.path, cov(rows))


def test_one_wrong_contig_is_refused_beside_a_deep_right_one(genome, cov):
    rows = strands(genome, 900, 900) + [("chr2", pos, 1, 1) for pos in range(10, 290, 9)]
    with pytest.raises(InputError, match="chr2 has no CpG here"):
        label(genome.path, cov(rows))


def test_our_own_sites_must_all_be_cpgs(genome, write):
    rows = [("s", "chr1", pos, 5, 5) for pos in [*genome.cpgs(), genome.cpgs()[0] + 1]]
    path = write("sites.tsv", rows, "sample\tcontig\tpos\tmethylated\tunmethylated\n")
    with pytest.raises(InputError, match=f"line {len(rows) + 1}: chr1 has no CpG here"):
        label(genome.path, path)


def test_a_row_past_the_end_or_twice_is_refused(genome, cov):
    with pytest.raises(InputError, match="line 2: lies past the end of the reference's chr2"):
        label(genome.path, cov([("chr2", 1, 1, 1), ("chr2", 305, 1, 1)]))
    with pytest.raises(InputError, match="line 3: repeats"):
        label(genome.path, cov([("chr2", 1, 1, 1), ("chr2", 2, 1, 1), ("chr2", 1, 1, 1)]))


def test_contig_names(genome, cov, caplog):
    assert levels(genome.path, cov([("2", 1, 1, 1), ("lambda", 4, 0, 9)])) == [("chr2", 1, 0.5)]
    assert "the reference lacks, such as 'lambda'" in caplog.text
    with pytest.raises(InputError, match=r"'NC_2' .* 'chr2'"):
        label(genome.path, cov([("NC_2", 1, 1, 1)]))


@pytest.mark.parametrize("order", [1, -1])
def test_the_exact_name_wins_over_another_spelling(tmp_path, cov, order):
    (tmp_path / "r.fa").write_text("".join([">chr1\nACGTCA\n", ">1\nACTCGA\n"][::order]))
    assert levels(tmp_path / "r.fa", cov([("1", 4, 1, 1)])) == [("1", 4, 0.5)]


def test_real_positions_fit_and_their_shifts_do_not(public_data, cov):
    reference, counts = (public_data / "sites" / n for n in ("chr22_partial.fa.gz", "imr90.cov.gz"))
    result = label(reference, counts, options=LabelOptions(rule="extremes", flank=1000))
    assert len(result.labels) == 69_525
    ours = dict(zip(result.flanks["pos"], result.flanks[["label", "flank"]].values, strict=True))
    with gzip.open(public_data / "sites/imr90.flanks.tsv.gz", "rt") as file:
        for _, pos, *theirs in map(str.split, list(file)[1:]):
            assert list(ours[int(pos)]) == theirs

    with gzip.open(counts, "rt") as file:
        rows = [(row[0], int(row[1]) + 1, 5, 5) for row in map(str.split, file)]
    with pytest.raises(InputError, match="one base after"):
        label(reference, cov(rows[:2000]))


def test_a_real_report_of_every_context(public_data):
    folder = public_data / "reads/epialleler_caller_bams"
    with gzip.open(folder / "dragen-pe.CX_report.txt.gz", "rt") as file:
        rows = [row for row in map(str.split, file) if row[5] == "CG"]
    found = levels(folder / "reference.fasta.gz", folder / "dragen-pe.CX_report.txt.gz")
    assert {site[:2] for site in found} == {(row[0], int(row[1]) - (row[2] == "-")) for row in rows}
