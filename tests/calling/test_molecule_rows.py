import random
import re
from collections import Counter

import pandas as pd
import pytest
from molecules import (
    between_primers,
    converted,
    cpgs,
    random_dna,
    reverse_complement,
    substituted,
    write_fasta,
    write_fastq,
)
from scipy.stats import binomtest

import bisulfy
from bisulfy.core.batches import FATE_COLUMNS

AMPLICON = between_primers(random_dna(170, 4).replace("GA", "CG"))
SITES = cpgs(AMPLICON)


def molecule(pattern, bases=AMPLICON):
    """The converted top strand, with M or U for each CpG."""
    read = list(converted(bases, methylated=False))
    for pos, state in zip(cpgs(bases), pattern, strict=True):
        read[pos - 1] = "C" if state == "M" else "T"
    return "".join(read)


def patterns(count, seed, length=None):
    rng = random.Random(seed)
    return [
        "".join(rng.choices("MU", k=len(SITES) if length is None else length)) for _ in range(count)
    ]


def test_each_read_has_its_name_fate_and_pattern(call):
    mixed = patterns(1, 1)[0]
    reads = [
        molecule(mixed),
        reverse_complement(molecule("M" * len(SITES))),
        AMPLICON,
        random_dna(200, 9),
        "ACGT",
        converted(reverse_complement(AMPLICON), methylated=False),
    ]
    rows = call(AMPLICON, reads).molecules
    assert rows.name.tolist() == [f"r{i}" for i in range(6)]
    assert rows.fate.tolist() == ["used", "used", "unconverted", "off_target", "too_short", "used"]
    assert rows.pattern[[0, 1, 5]].tolist() == [mixed, "M" * len(SITES), "U" * len(SITES)]
    assert rows.strand[[0, 1, 5]].tolist() == ["top", "top", "bottom"]
    assert rows.conversion[[0, 2]].tolist() == [1, 0]
    assert rows.loc[0, ["start", "end", "identity"]].tolist() == [1, len(AMPLICON), 1]
    assert rows.loc[0, "methylated"] == mixed.count("M")
    assert rows.loc[3:4, "amplicon":].isna().all(axis=None)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("M1:7:FC:1:1101:9:10 1:N:0:7", "M1:7:FC:1:1101:9:10"),
        ("GK1 length=250 xy=1_2", "GK1"),
        ("tumour clone 3", "tumour clone 3"),
        ('β-actin "1"', 'β-actin "1"'),
        ("007", "007"),
    ],
)
def test_a_name_loses_only_an_instruments_comment(tmp_path, header, name):
    (tmp_path / "s.fa").write_text(f">{header}\n{converted(AMPLICON)}\n", encoding="utf-8")
    bisulfy.call(write_fasta(tmp_path / "r.fa", a=AMPLICON), tmp_path / "s.fa", output=tmp_path)
    assert pd.read_table(tmp_path / "molecules.tsv", dtype=str).name.tolist() == [name]


def test_rows_add_up_to_the_other_tables_however_the_work_is_cut(tmp_path, small_pieces):
    options = bisulfy.SimulateOptions(
        platform="illumina", paired=True, samples=3, reads=300, barcodes=1, seed=3
    )
    bisulfy.simulate(output=tmp_path, options=options)

    def run(**options):
        sheet = {"samples": tmp_path / "samples.tsv"}
        return bisulfy.call(
            tmp_path / "reference.fa", **sheet, options=bisulfy.CallOptions(**options)
        )

    result = run()
    rows = result.molecules
    fates = pd.crosstab(rows["sample"], rows.fate).reindex(columns=FATE_COLUMNS, fill_value=0)
    assert fates.values.tolist() == result.samples[FATE_COLUMNS].values.tolist()
    assert rows["sample"].is_monotonic_increasing
    used = rows[(rows.fate == "used") & (rows.methylated + rows.unmethylated > 0)]
    listed = result.patterns.set_index(["sample", "amplicon", "pattern"])["count"]
    assert used.value_counts(["sample", "amplicon", "pattern"]).to_dict() == listed.to_dict()
    small_pieces()
    pd.testing.assert_frame_equal(run(batch_size=37).molecules, rows)


def test_a_flagged_cpg_is_blank_in_every_molecule(call):
    whole = molecule("M" * len(SITES))
    result = call(AMPLICON, [whole] * 10 + [substituted(whole, SITES[2], "A")] * 10)
    assert set(result.molecules.pattern) == {"MM." + "M" * (len(SITES) - 3)}
    assert result.epialleles[["called", "count"]].values.tolist() == [[len(SITES) - 1, 20]]


def test_copies_are_named_and_their_molecule_has_the_consensus(call):
    truth = patterns(60, 2)
    umis = [random_dna(10, seed) for seed in range(60)]
    reads = [umi + molecule(pattern) for umi, pattern in zip(umis, truth, strict=True)] * 2
    misread = [umi + molecule("M" * len(SITES)) for umi in umis]
    rows = call(AMPLICON, misread + reads, umi="N" * 10).molecules
    assert Counter(rows.fate) == {"used": 60, "duplicate": 120}
    assert sorted(rows.pattern[rows.fate == "used"]) == sorted(truth)


@pytest.mark.parametrize("batch_size", [3_000, 10_000])
def test_only_small_runs_get_rows_unasked(call, batch_size):
    reads = [converted(AMPLICON)[:60]] * 10_000
    assert len(call(AMPLICON, reads, batch_size=batch_size).molecules) == 10_000
    assert call(AMPLICON, [*reads, "A"], batch_size=batch_size).molecules.empty
    asked = call(AMPLICON, [*reads, "A"], batch_size=batch_size, molecules=True)
    assert asked.molecules.name.tolist() == [f"r{i}" for i in range(10_001)]
    with pytest.raises(bisulfy.OptionError, match="up to 500 reads"):
        asked.alignment("r0")


@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize("flipped", [False, True])
def test_an_alignment_is_drawn_with_its_gaps_and_calls(call, bottom, flipped):
    strand = reverse_complement(AMPLICON) if bottom else AMPLICON
    read = molecule(patterns(1, 5)[0], strand)
    read = read[:70] + read[74:150] + "GAGAG" + read[150:]
    result = call(AMPLICON, [reverse_complement(read) if flipped else read])
    text = result.alignment("r0")
    lines = re.findall(r"reference +(\d+) (\S+) (\d+)\n {21}(.*)\nread +(\d+) (\S+) (\d+)", text)
    firsts, above, lasts, marks, cycles, below, _ = zip(*lines, strict=True)
    assert "".join(above).replace("-", "") == AMPLICON
    assert "".join(below).replace("-", "") == (reverse_complement(read) if bottom else read)
    assert ("".join(above).count("-"), "".join(below).count("-")) == (5, 4)
    assert (firsts[0], lasts[-1]) == ("1", str(len(AMPLICON)))
    assert cycles[0] == ("1" if bottom == flipped else str(len(read)))
    assert re.sub("[^MU]", "", "".join(marks)) == result.molecules.pattern[0].replace(".", "")


def test_epialleles_count_every_molecule_beyond_the_listed_patterns(call):
    rng = random.Random(6)
    noisy = ["".join(rng.choices("MU", (1, 9), k=len(SITES))) for _ in range(3_000)]
    truth = [*noisy, *["M" * len(SITES)] * 3]
    result = call(AMPLICON, list(map(molecule, truth)))
    assert "other" in result.patterns.pattern.tolist()
    counts = Counter(pattern.count("M") for pattern in truth)
    assert result.epialleles.set_index("methylated")["count"].to_dict() == counts
    mostly = sum(count for methylated, count in counts.items() if 2 * methylated > len(SITES))
    shares = result.amplicons.filter(like="mostly_methylated").iloc[0].tolist()
    interval = binomtest(mostly, len(truth)).proportion_ci(method="wilson")
    assert shares == pytest.approx([mostly / len(truth), *interval], rel=1e-5)


def test_a_few_calls_or_failed_conversion_make_no_methylated_epiallele(call):
    short = converted(AMPLICON)[: SITES[1] + 3]
    result = call(AMPLICON, [converted(AMPLICON, False)] * 50 + [short, AMPLICON] * 5)
    assert result.epialleles["count"].tolist() == [5, 50]
    assert result.amplicons.mostly_methylated.tolist() == [0]


def test_a_target_too_long_for_patterns_has_epialleles(call):
    target, rng = random_dna(10_000, 7), random.Random(7)
    pieces = [target[start : start + 150] for start in rng.sample(range(9_000), 40)]
    pieces = [piece.strip("CG") for piece in pieces]
    truth = [patterns(1, seed, len(cpgs(piece)))[0] for seed, piece in enumerate(pieces)]
    result = call(target, list(map(molecule, truth, pieces)), min_quality=0, ignore_5p=0)
    assert result.patterns.empty
    assert result.molecules.pattern.tolist() == truth
    counts = result.epialleles.set_index(["called", "methylated"])["count"].to_dict()
    assert counts == Counter((len(pattern), pattern.count("M")) for pattern in truth)


def test_one_epiallele_in_ten_thousand_is_found_with_umis(tmp_path):
    """PCR has copied the unmethylated molecules four times as often, and reads have errors."""
    rng = random.Random(8)
    unmethylated, methylated = (converted(AMPLICON, state) for state in (False, True))

    def misread(read):
        return substituted(read, rng.randrange(len(read)), rng.choice("ACGT"))

    def share(planted):
        families = [(unmethylated, 4)] * (10_000 - planted) + [(methylated, 1)] * planted
        reads = []
        for bases, copies in families:
            umi = "".join(rng.choices("ACGT", k=14))
            reads += [misread(umi + bases) for _ in range(copies)]
        rng.shuffle(reads)
        files = write_fasta(tmp_path / "r.fa", a=AMPLICON), write_fastq(tmp_path / "s.fq", reads)
        result = bisulfy.call(*files, options=bisulfy.CallOptions(umi="N" * 14))
        return result.amplicons.mostly_methylated[0]

    assert share(1) == pytest.approx(1e-4, rel=0.02)
    assert share(0) == 0
