"""An allele that differs near the ends of its reads must be heard, or its CpGs flagged."""

import pytest
from molecules import (
    ADAPTER,
    converted,
    counts,
    fates,
    random_dna,
    reverse_complement,
    substituted,
)
from sheared import sequenced

LEFT, RIGHT = (random_dna(300, seed).replace("CG", "CA") for seed in (1, 2))


def flags_at(result, pos):
    return result.sites.fillna({"flags": ""}).set_index("pos").loc[pos, "flags"]


@pytest.mark.parametrize("distance", [2, 3])
@pytest.mark.parametrize("at_start", [True, False])
def test_a_snp_beside_a_reads_outermost_cpg_hides_no_allele(call, distance, at_start):
    reference = LEFT + "AGAGACGAGAGA" + RIGHT
    cpg = len(LEFT) + 5
    span = slice(cpg, cpg + 80) if at_start else slice(cpg - 78, cpg + 2)
    allele = substituted(reference, cpg + distance if at_start else cpg + 1 - distance, "T")
    reads = [converted(reference, False)[span]] * 30 + [converted(allele)[span]] * 30
    # Reads start at the CpG in either case, so that it cannot be taken for adapter.
    reads = reads if at_start else [*map(reverse_complement, reads)]
    assert counts(call(reference, reads, library="amplicon"))[cpg + 1] == (30, 30)


def test_a_short_end_that_an_insertion_leaves_unaligned_is_flagged(call):
    reference = LEFT + "ACGAGAGGAG" + RIGHT
    allele = LEFT + "TTTTACGAGAGGAG" + RIGHT
    span = slice(len(LEFT) - 72, len(LEFT) + 8)
    reads = [converted(reference, False)[span]] * 30 + [converted(allele)[span]] * 30
    assert flags_at(call(reference, reads, library="rrbs"), len(LEFT) + 2) == "variant"


@pytest.mark.parametrize("methylated", [True, False])
def test_a_longer_run_of_cpgs_is_flagged_in_either_state(call, methylated):
    reference, allele = (LEFT + "A" + "CG" * units + "AAGAGGAAGA" + RIGHT for units in (6, 40))
    span = slice(len(LEFT) - 60, len(LEFT) + 40)
    reads = [converted(reference)[span]] * 30 + [converted(allele, methylated)[span]] * 30
    assert flags_at(call(reference, reads, library="rrbs"), len(LEFT) + 8) == "variant"


def test_the_other_mates_umi_is_cut_with_the_adapter(call):
    insert = "CGG" + random_dna(32, 3) + "ACGA"
    reference = LEFT + insert + RIGHT
    # The second UMI reads as what follows the insert, of which it is no part.
    beyond = "CG" + RIGHT[2:8]
    reference = reference.replace(insert + RIGHT[:8], insert + beyond)
    made = [random_dna(8, umi) + converted(insert, False) + beyond for umi in range(40)]
    reads, mates = sequenced(made, len(made[0]) + len(ADAPTER) // 2)
    result = call(reference, reads, mates, umi="N" * 8, umi2="N" * 8, keep_duplicates=True)
    assert fates(result) == {"used": 40}
    assert max(counts(result)) < len(LEFT) + len(insert)


@pytest.mark.parametrize("run", [40, 90])
def test_an_adapter_is_cut_though_the_poly_g_after_it_aligns_to_a_run_of_ts(call, run):
    adapter, insert = "AGATCGGAAGAGCGTCGTGTAGGGAAAGAGTGT", random_dna(150, 76)
    lookalike = substituted(reverse_complement(adapter), 15, "A")
    reference = random_dna(100, 77) + "T" * run + lookalike + insert + random_dna(40, 74)
    read = reverse_complement(converted(insert, 0)) + adapter + "G" * 60
    result = call(reference, [read] * 5)
    assert min(counts(result)) > reference.index(insert)


def test_a_read_across_the_origin_of_a_circle_is_used(call):
    circle = random_dna(3_000, 75)
    reads = [converted(circle[-before:] + circle[: 120 - before]) for before in range(10, 120, 10)]
    assert fates(call(circle, reads)) == {"used": len(reads)}
