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

REFERENCE = random_dna(200, 1)
MOLECULE = converted(REFERENCE)
SITE = cpgs(REFERENCE)[5]


@pytest.mark.parametrize(
    ("first", "second"),
    [((0, 150), (50, 200)), ((20, 200), (0, 180)), ((0, 200), (140, 200)), ((0, 200), (0, 200))],
    ids=["overlap", "dovetail", "unequal", "same"],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_each_cpg_counts_once_for_a_pair(call, first, second, swapped):
    reads = [MOLECULE[slice(*first)]], [reverse_complement(MOLECULE[slice(*second)])]
    result = call(REFERENCE, *(reads[::-1] if swapped else reads))
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (1, 0))
    assert fates(result) == {"used": 1}


@pytest.mark.parametrize(
    ("first", "second", "expected"), [("I", "5", (1, 0)), ("5", "I", (0, 1)), ("I", "I", None)]
)
def test_the_better_quality_wins_and_a_tie_gives_no_call(call, first, second, expected):
    other = reverse_complement(substituted(MOLECULE, SITE - 1, "T"))
    result = call(REFERENCE, [(MOLECULE, first * 200)], [(other, second * 200)])
    assert counts(result).get(SITE) == expected


def test_cpgs_between_mates_that_do_not_meet_are_unknown(call):
    reference = random_dna(600, 2)
    molecule = converted(reference, methylated=False)
    result = call(reference, [molecule[:150]], [reverse_complement(molecule[-150:])])
    read = [pos for pos in cpgs(reference) if pos <= 150 or pos > 450]
    assert counts(result) == dict.fromkeys(read, (0, 1))
    middle = result.sites[~result.sites.pos.isin(read)]
    assert len(middle) > 5
    assert middle[["level", "ci_low", "ci_high"]].isna().all(axis=None)


@pytest.mark.parametrize("bad", [random_dna(150, 3), "G" * 150, "N" * 150, "", "A"])
@pytest.mark.parametrize("swapped", [False, True])
def test_the_good_mate_is_kept_when_the_other_fails(call, bad, swapped):
    reads = [MOLECULE], [bad]
    result = call(REFERENCE, *(reads[::-1] if swapped else reads))
    assert counts(result) == dict.fromkeys(cpgs(REFERENCE), (1, 0))


def test_one_mate_tells_paralogues_apart_for_both(call):
    index = REFERENCE.index("A", 170)
    paralogues = {"a": REFERENCE, "b": substituted(REFERENCE, index, "G")}
    result = call(paralogues, [MOLECULE[:100]], [reverse_complement(MOLECULE[100:])])
    assert result.amplicons.depth.tolist() == [1, 0]
    assert SITE in counts(result)


@pytest.mark.parametrize("flanks", ["", "AGATCGGTAGCGCAGACGT"], ids=["bare", "like the adapter"])
@pytest.mark.parametrize("paired", [False, True])
def test_adapter_and_poly_g_are_ignored(call, flanks, paired):
    amplicon = random_dna(86, 4) + "ACGT"
    reference = reverse_complement(flanks) + amplicon + flanks
    molecule, tail = converted(amplicon), ADAPTER[:33] + "G" * 27
    mates = [reverse_complement(molecule) + tail] * 5 if paired else None
    result = call(reference, [molecule + tail] * 5, mates)
    assert counts(result) == {pos + len(flanks): (5, 0) for pos in cpgs(amplicon)}
    assert result.samples.conversion[0] == 1


@pytest.mark.parametrize("overrun", [4, 5, 6])
def test_a_few_bases_of_adapter_are_given_away_by_the_mate(call, overrun):
    amplicon = random_dna(149 - overrun, 7) + "A"
    molecule, tail = converted(amplicon), ADAPTER[:overrun]
    reference = amplicon + "AGACGT" + random_dna(40, 8)
    result = call(reference, [molecule + tail], [reverse_complement(molecule) + tail])
    assert list(counts(result)) == cpgs(amplicon)


def test_an_unknown_tail_gives_no_call_where_it_happens_to_match(call):
    amplicon = random_dna(90, 5) + "A"
    reference = amplicon + "GACGTA" + random_dna(50, 6)
    result = call(reference, [converted(amplicon) + "GACGTA" + "CAAACCCAAACCCAAACC"])
    assert counts(result)
    assert max(counts(result)) < len(amplicon)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("bottom", [False, True])
@pytest.mark.parametrize(("base", "expected"), [("C", (1, 0)), ("T", (0, 1))])
def test_a_mate_that_misreads_a_cytosine_as_a_purine_yields(call, base, expected, bottom, swapped):
    first, second = (substituted(MOLECULE, SITE - 1, b) for b in (base + "A")[:: 1 - 2 * swapped])
    reference = reverse_complement(REFERENCE) if bottom else REFERENCE
    result = call(reference, [first], [reverse_complement(second)])
    assert counts(result)[len(REFERENCE) - SITE if bottom else SITE] == expected
