"""Which reads, and which of their bases, go into each column of the tables."""

import pytest
from molecules import converted, counts, cpgs, fates, random_dna, reverse_complement, substituted

REFERENCE = random_dna(200, 61)
METHYLATED, UNMETHYLATED = converted(REFERENCE), converted(REFERENCE, methylated=False)


def with_controls(number):
    """A sequence with one CpG and so many other cytosines, none of them in GpC."""
    spacers = random_dna(4 * number + 100, 62).replace("C", "A")
    middle = "".join(f"{spacers[i : i + 4]}ACA" for i in range(50, 4 * number + 50, 4))
    return f"{spacers[:50]}ACGA{middle}{spacers[-50:]}"


def noisy(read):
    """The read with errors enough to fail on identity, but not to be off target."""
    return "".join(
        "AG"[base == "A"] if 30 < i < 180 and i % 6 == 0 else base for i, base in enumerate(read)
    )


def cycles(result):
    rows = result.cycles.itertuples()
    return {(row.mate, row.cycle): (row.methylated, row.unmethylated) for row in rows}


@pytest.mark.parametrize("methylated", [False, True])
@pytest.mark.parametrize(
    ("controls", "kept", "fate"),
    [
        (10, 2, "used"),
        (10, 3, "unconverted"),
        (29, 3, "unconverted"),
        (30, 3, "used"),
        (50, 5, "used"),
        (50, 6, "unconverted"),
    ],
)
def test_a_read_is_unconverted_with_three_cytosines_and_over_a_tenth(
    call, controls, kept, fate, methylated
):
    reference = with_controls(controls)
    read = converted(reference.replace("ACA", "AxA", kept), methylated).replace("x", "C")
    result = call(reference, [read])
    assert fates(result) == {fate: 1}
    assert result.samples.conversion[0] == pytest.approx(1 - kept / controls, abs=1e-6)


@pytest.mark.parametrize("bottom", [False, True])
def test_a_methylated_cpg_that_the_reference_lacks_is_no_failed_conversion(call, bottom):
    strand = with_controls(20)
    read = converted(strand.replace("ACA", "ACG", 4))
    result = call(reverse_complement(strand) if bottom else strand, [read])
    assert fates(result) == {"used": 1}
    assert result.samples.conversion[0] == 1


@pytest.mark.parametrize("swapped", [False, True])
def test_a_mate_of_low_identity_gives_no_calls_and_does_not_spoil_the_other(call, swapped):
    reads = [METHYLATED[:100]], [reverse_complement(noisy(UNMETHYLATED))]
    result = call(REFERENCE, *(reads[::-1] if swapped else reads))
    assert fates(result) == {"used": 1}
    assert counts(result) == {pos: (1, 0) for pos in cpgs(REFERENCE) if pos <= 100}
    assert set(result.cycles.mate) == {1 + swapped}


def test_mates_that_run_the_same_way_are_not_one_molecule(call):
    result = call(REFERENCE, [METHYLATED[:120]], [UNMETHYLATED[130:]])
    assert counts(result) == {pos: (1, 0) for pos in cpgs(REFERENCE) if pos <= 120}


@pytest.mark.parametrize("apart", [False, True])
def test_a_pair_goes_where_its_mates_lie_within_5000_bases(call, apart):
    first, second = random_dna(99, 63) + "A", random_dna(99, 64) + "A"
    # Both mates fit "exact" better, but only one of them can count there if they are too far apart.
    genes = {
        "exact": first + "A" * (5_000 + apart) + second,
        "flawed": substituted(first, first.index("A", 50), "G") + second,
    }
    result = call(genes, [converted(first)], [reverse_complement(converted(second))])
    assert result.amplicons.depth.tolist() == ([0, 1] if apart else [1, 0])


def test_a_read_of_low_identity_says_nothing_of_conversion(call):
    result = call(REFERENCE, [METHYLATED, noisy(REFERENCE[:30] + METHYLATED[30:])])
    assert fates(result) == {"used": 1, "low_identity": 1}
    assert result.samples.conversion[0] == 1


def test_dropped_reads_have_a_level_of_their_own_and_no_cycles(call):
    unconverted_but_for_cpgs = REFERENCE.replace("CG", "TG")
    result = call(REFERENCE, [METHYLATED, REFERENCE, *[unconverted_but_for_cpgs] * 3])
    assert fates(result) == {"used": 1, "unconverted": 4}
    assert result.amplicons[["level", "dropped", "dropped_level"]].values.tolist() == [[1, 4, 0.25]]
    assert cycles(result) == {(1, pos): (1, 0) for pos in cpgs(REFERENCE)}


@pytest.mark.parametrize("bottom", [False, True])
def test_each_mate_has_its_own_cycles_counted_from_its_first_base(call, bottom):
    strand = reverse_complement(REFERENCE) if bottom else REFERENCE
    first, second = converted(strand), reverse_complement(converted(strand, methylated=False))
    expected = {(1, pos): (1, 0) for pos in cpgs(strand)}
    expected |= {(2, 201 - pos): (0, 1) for pos in cpgs(strand)}
    assert cycles(call(REFERENCE, [first], [second])) == expected


def test_the_minus_columns_count_the_bottom_strand_alone(call):
    strand = reverse_complement(REFERENCE)
    bottom = [converted(strand)] * 3 + [converted(strand, methylated=False)] * 4
    sites = call(REFERENCE, [METHYLATED, UNMETHYLATED, UNMETHYLATED, *bottom]).sites
    columns = ["methylated", "unmethylated", "methylated_minus", "unmethylated_minus"]
    assert sites[columns].values.tolist() == [[4, 6, 3, 4]] * len(cpgs(REFERENCE))


def test_median_depth_is_over_the_cpgs_that_have_a_call(call):
    depths = {"a": 1, "b": 2, "c": 9, "d": 0, "e": 0}
    genes = {
        name: substituted(random_dna(120, seed).replace("CG", "CA"), 60, "ACGA")
        for seed, name in enumerate(depths)
    }
    reads = [converted(genes[name]) for name, depth in depths.items() for _ in range(depth)]
    result = call(genes, reads)
    assert len(result.sites) == len(genes)
    assert result.samples.median_depth[0] == 2
