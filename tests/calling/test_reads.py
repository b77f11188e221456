import pytest
from molecules import (
    ADAPTER,
    converted,
    counts,
    cpgs,
    fates,
    random_dna,
    reverse_complement,
    substituted,
)
from scipy.stats import binomtest

REFERENCE = "CG" + random_dna(196, 11) + "CG"
METHYLATED, UNMETHYLATED = converted(REFERENCE), converted(REFERENCE, methylated=False)


@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize("complementary", [False, True])
def test_every_strand_is_called_to_its_first_and_last_base(call, bottom, complementary):
    strand = reverse_complement(REFERENCE) if bottom else REFERENCE
    reads = [converted(strand), converted(strand), converted(strand, methylated=False)]
    result = call(REFERENCE, map(reverse_complement, reads) if complementary else reads)
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (2, 1))
    assert set(result.sites.methylated_minus) == {2 * bottom}
    assert result.amplicons[["top", "bottom"]].values.tolist() == [[0, 3] if bottom else [3, 0]]


def test_a_read_that_overhangs_the_reference_is_called(call):
    result = call(REFERENCE, [random_dna(300, 12) + METHYLATED.lower() + random_dna(300, 13)])
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (1, 0))


@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize(("beyond", "expected"), [("", (1, 1)), ("A", None), ("GAA", (1, 1))])
def test_a_last_c_is_called_unless_the_read_shows_no_g_after_it(call, bottom, beyond, expected):
    left, right = random_dna(80, 19) + "A", "TT" + random_dna(40, 20)
    strand = left + "CG" + right
    reads = [converted(left) + base + beyond for base in "CT"]
    result = call(reverse_complement(strand) if bottom else strand, reads)
    assert counts(result).get(len(right if bottom else left) + 1) == expected


@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize(("quality", "expected"), [("I", (1, 1)), ("5", None)])
def test_a_last_c_after_a_poorly_read_run_of_t_gives_no_call(call, bottom, quality, expected):
    left, right = random_dna(80, 19) + "ATCTCCT", random_dna(40, 20)
    strand = left + "CG" + right
    reads = [(converted(left) + base, quality * (len(left) + 1)) for base in "CT"]
    result = call(reverse_complement(strand) if bottom else strand, reads)
    assert counts(result).get(len(right if bottom else left) + 1) == expected


def test_depth_has_no_cap_and_duplicates_count(call):
    result = call(REFERENCE, [METHYLATED] * 35_000 + [UNMETHYLATED] * 35_000)
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (35_000, 35_000))


@pytest.mark.parametrize(("methylated", "unmethylated"), [(0, 9), (3, 14), (5, 0)])
def test_the_interval_is_wilsons(call, methylated, unmethylated):
    site = call(REFERENCE, [METHYLATED] * methylated + [UNMETHYLATED] * unmethylated).sites.iloc[0]
    expected = binomtest(methylated, methylated + unmethylated).proportion_ci(method="wilson")
    assert (site.ci_low, site.ci_high) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("ts", "gs"), [(5, 2), (6, 2), (8, 2), (9, 2), (7, 1), (7, 3)])
def test_a_miscounted_run_beside_a_cpg_does_not_change_its_call(call, ts, gs):
    left, right = random_dna(60, 14) + "A", "A" + random_dna(60, 15)
    reads = [converted(left) + "T" * ts + base + "G" * gs + converted(right) for base in "CCCT"]
    assert counts(call(left + "TCTCCTTCGG" + right, reads))[len(left) + 8] == (3, 1)


@pytest.mark.parametrize("bottom", [False, True])
def test_an_insertion_inside_a_cpg_gives_no_call(call, bottom):
    left, right = random_dna(60, 16) + "A", "T" + random_dna(60, 17)
    strand = left + "CG" + right
    reads = [converted(strand), converted(left + "CAG" + right)]
    result = call(reverse_complement(strand) if bottom else strand, reads)
    assert counts(result)[len(left) + 1] == (1, 0)


def test_a_read_that_ends_like_an_adapter_keeps_its_call(call):
    left = random_dna(100, 16) + "A"
    reference = left + "AGATCGGA" + random_dna(40, 17)
    flawed = substituted(converted(left), left.index("A", 20), "G")
    result = call(reference, [flawed + "AGATCGGA", flawed + "AGATTGGA"])
    assert counts(result)[len(left) + 5] == (1, 1)


def test_a_deletion_that_turns_cag_into_cg_makes_no_site(call):
    left, right = random_dna(60, 16) + "A", "A" + random_dna(60, 17)
    reference = left + "CAG" + right
    result = call(reference, [converted(left + "CG" + right)] * 10)
    assert result.sites.pos.tolist() == cpgs(reference)
    assert result.samples.conversion[0] == 1


def test_every_read_has_one_fate_and_only_used_reads_call(call):
    noisy = "".join(
        "AG"[base == "A"] if 30 < i < 180 and i % 6 == 0 else base
        for i, base in enumerate(METHYLATED)
    )
    reads = [
        UNMETHYLATED,
        *[converted(random_dna(150, seed)) for seed in range(100, 190)],
        *[METHYLATED[:22] + METHYLATED[-22:] + ADAPTER] * 4,
        *[REFERENCE] * 3,
        *["", "ACGT"],
        noisy,
    ]
    result = call(REFERENCE, reads)
    assert fates(result) == {
        "used": 1,
        "off_target": 90,
        "primer_dimer": 4,
        "unconverted": 3,
        "too_short": 2,
        "low_identity": 1,
    }
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (0, 1))
    assert result.amplicons[["level", "dropped", "dropped_level"]].values.tolist() == [[0, 4, 1]]


def test_conversion_is_from_before_the_filter_and_background_from_after(call):
    sample = call(REFERENCE, [METHYLATED] * 3 + [REFERENCE]).samples.iloc[0]
    assert sample.conversion == pytest.approx(0.75, abs=0.01)
    assert sample.background == 0


def test_without_the_conversion_check_no_read_is_dropped(call):
    result = call(REFERENCE, [METHYLATED, REFERENCE], conversion_check=False)
    assert fates(result) == {"used": 2}
    assert result.sites.background.isna().all()


def test_a_spike_in_gives_the_conversion(call):
    lambda_ = random_dna(200, 18)
    reads = [METHYLATED] * 4 + [converted(lambda_, methylated=False), lambda_]
    result = call({"gene": REFERENCE, "lambda": lambda_}, reads, conversion_control="lambda")
    assert result.samples.conversion[0] == pytest.approx(0.5, abs=0.02)
    flagged = result.sites["flags"].str.contains("spike_in", na=False)
    assert flagged.tolist() == (result.sites.contig == "lambda").tolist()


@pytest.mark.parametrize("complementary", [False, True])
def test_read_ends_are_ignored_as_sequenced(call, complementary):
    read = reverse_complement(METHYLATED) if complementary else METHYLATED
    result = call(REFERENCE, [read], ignore_5p=60, ignore_3p=20)
    left, right = (20, 140) if complementary else (60, 180)
    assert list(counts(result)) == [pos for pos in cpgs(REFERENCE) if left < pos <= right]
    cycles = [201 - pos if complementary else pos for pos in cpgs(REFERENCE)]
    assert result.cycles.cycle.tolist() == sorted(cycles)


def test_quality_matters_only_on_request(call):
    site = cpgs(REFERENCE)[3]
    read = (METHYLATED, substituted("I" * 200, site - 1, "+"))
    assert site in counts(call(REFERENCE, [read]))
    assert site in counts(call(REFERENCE, [read], min_quality=10))
    assert set(cpgs(REFERENCE)) - set(counts(call(REFERENCE, [read], min_quality=11))) == {site}
