"""CpGs in repeats are flagged where an allele's reads may go astray, and only there."""

import pytest
from molecules import between_primers, converted, counts, cpgs, random_dna, substituted

UNIT = "GATAGGACGTTAGAGTGGAATTGACGATGGTAAGTGA"
LEFT, RIGHT = (between_primers(random_dna(70, seed)) for seed in (71, 72))


def flagged(result, flag):
    return result.sites.pos[result.sites["flags"].str.contains(flag, na=False)].tolist()


def test_reads_that_a_longer_repeat_keeps_from_aligning_flag_it(call):
    left = LEFT + "GGATAGTA"
    reference, allele = (left + "CG" * units + "TA" + RIGHT for units in (8, 60))
    reads = [converted(reference[at:][:90], 0) for at in range(len(left) - 70, len(left) - 10)]
    lost = [converted(allele[at:][:90]) for at in range(len(left) - 30, len(left) - 20)] * 9
    result = call(reference, reads + lost, library="shotgun", keep_duplicates=True)
    assert result.samples.used[0] == len(reads)
    assert set(range(len(left) + 1, len(left) + 16, 2)) <= set(flagged(result, "variant"))


@pytest.mark.parametrize(("gapped", "expected"), [(0, False), (2, False), (6, True)])
def test_a_few_long_gaps_flag_the_repeat_around_them_and_no_more(call, gapped, expected):
    reference = LEFT + UNIT * 3 + RIGHT
    reads = [converted(reference, 0)] * 100 + [converted(LEFT + UNIT * 2 + RIGHT)] * gapped
    in_repeat = [len(LEFT) + pos for pos in cpgs(UNIT * 3)]
    assert flagged(call(reference, reads), "variant") == in_repeat * expected


@pytest.mark.parametrize("has_allele", [False, True])
def test_a_unit_that_one_base_tells_from_another_is_flagged_if_reads_are_ambiguous(
    call, has_allele
):
    unit = between_primers(UNIT)
    other = substituted(unit, 25, "A")
    reference = LEFT + other + RIGHT + unit + random_dna(60, 73)
    # This allele's base fits neither copy.
    allele = [converted(substituted(unit, 25, "T"))] * 30 * has_allele
    result = call(reference, [converted(unit, 0)] * 30 + allele)
    assert len(counts(result)) == 2
    assert flagged(result, "lost_reads") == list(counts(result)) * has_allele


def test_targets_that_one_base_tells_apart_are_no_repeat(call):
    unit = between_primers(UNIT)
    reads = [converted(unit, 0), converted(substituted(unit, 25, "T"))] * 30
    result = call({"a": unit, "b": substituted(unit, 25, "A")}, reads)
    assert result.samples.ambiguous[0] == 30
    assert flagged(result, "lost_reads") == []
