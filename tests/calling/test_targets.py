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

GENE = random_dna(200, 21)
GENOME = random_dna(3_000, 22)


def depths(result):
    return dict(zip(result.amplicons.amplicon, result.amplicons.depth, strict=True))


@pytest.mark.parametrize("flank", ["", GENOME[:40]], ids=["alike", "one longer"])
@pytest.mark.parametrize("tail", ["", ADAPTER])
def test_paralogues_that_differ_by_a_and_g_are_told_apart(call, flank, tail):
    other = substituted(GENE, GENE.index("AA", 100) + 1, "G")
    reads = [converted(GENE) + tail] * 2 + [converted(other) + tail] * 3
    assert depths(call({"a": GENE, "b": flank + other + flank}, reads)) == {"a": 2, "b": 3}


@pytest.mark.parametrize("flank", ["", GENOME[:40]], ids=["alike", "one longer"])
def test_paralogues_that_differ_by_c_and_t_are_ambiguous(call, flank):
    other = substituted(GENE, GENE.index("CA", 100), "T")
    result = call({"a": GENE, "b": flank + other + flank}, [converted(GENE), converted(other)])
    assert fates(result) == {"ambiguous": 2}
    assert counts(result) == {}


def test_a_read_of_a_related_repeat_is_not_used(call):
    shared, own = converted(GENE)[:80], converted(random_dna(90, 23))
    result = call(GENE, [shared + own, shared + ADAPTER, shared + "G" * 90])
    assert fates(result) == {"used": 2, "low_identity": 1}


def test_a_larger_panel_demands_a_better_match(call):
    read = substituted(converted(GENE)[:32], GENE.index("A", 14), "G")
    assert fates(call(GENE, [read])) == {"used": 1}
    assert "used" not in fates(call(GENE + random_dna(500_000, 26), [read]))


def test_a_declared_amplicon_is_called_to_its_ends_whatever_surrounds_it(call):
    genome = GENOME[:1000] + "CG" + GENOME[1002:1198] + "CG" + GENOME[1200:]
    clone = random_dna(60, 24) + converted(genome[1000:1200]) + random_dna(60, 25)
    result = call(genome, [clone], amplicons="ref\t1000\t1200\n")
    assert list(counts(result)) == [pos for pos in cpgs(genome) if 1000 < pos < 1200]


def test_identical_targets_are_named(call, caplog):
    result = call({"one": GENE, "two": reverse_complement(GENE)}, [converted(GENE)])
    assert "one and two are identical" in caplog.text
    assert fates(result) == {"ambiguous": 1}


@pytest.mark.parametrize("as_sequences", [False, True])
def test_nested_and_overlapping_amplicons_get_their_own_reads(call, as_sequences):
    spans = {"outer": (1000, 1400), "inner": (1100, 1300), "next": (1250, 1600)}
    reads = [
        read + ADAPTER[:20]
        for copies, (start, end) in enumerate(spans.values(), 1)
        for read in [converted(GENOME)[start:end]] * copies
    ]
    if as_sequences:
        result = call({name: GENOME[start:end] for name, (start, end) in spans.items()}, reads)
    else:
        rows = "".join(f"{name}\tref\t{start + 1}\t{end}\n" for name, (start, end) in spans.items())
        result = call(GENOME, reads, amplicons="amplicon\tcontig\tstart\tend\n" + rows)

        def depth(pos, primer):
            return sum(
                n for n, (a, b) in enumerate(spans.values(), 1) if a + primer < pos <= b - primer
            )

        # Under one amplicon's primer, a CpG is called from those that read it.
        expected = {pos: (depth(pos, 20) or depth(pos, 0), 0) for pos in cpgs(GENOME)}
        assert counts(result) == {pos: n for pos, n in expected.items() if 1000 < pos < 1600}
    assert depths(result) == {"outer": 1, "inner": 2, "next": 3}


@pytest.mark.parametrize("bottom", [False, True])
def test_a_cpg_under_a_primer_is_called_only_by_the_overlapping_amplicon(call, bottom):
    genome = GENOME[:1190] + "ACGT" + GENOME[1194:]
    rows, reads = ["amplicon,forward,reverse"], []
    for name, start, end in [("left", 1000, 1200), ("right", 1100, 1300)]:
        strand = reverse_complement(genome[start:end]) if bottom else genome[start:end]
        product = converted(strand, methylated=name == "left")
        rows.append(f"{name},{product[:25]},{reverse_complement(product)[:25]}")
        reads.append(product)
    called = counts(call(genome, reads, amplicons="\n".join(rows)))
    assert called[1192] == (0, 1)
    assert called == {
        pos: (int(pos < 1175), int(pos > 1125)) for pos in cpgs(genome) if 1025 < pos < 1275
    }


@pytest.mark.parametrize(("overhang", "captured"), [(40, False), (41, True)])
def test_a_read_that_overhangs_by_a_primer_or_less_is_called_in_its_own_region(
    call, overhang, captured
):
    genome = GENOME[:990] + "ACGT" + GENOME[994:1206] + "ACGT" + GENOME[1210:]
    regions = "ref\t800\t1000\tbefore\nref\t1000\t1200\town\nref\t1200\t1400\tafter\n"
    result = call(genome, [converted(genome)[1000 - overhang : 1200 + overhang]], amplicons=regions)
    assert depths(result) == {"before": 0, "own": 1, "after": 0}
    assert (992 in counts(result), 1208 in counts(result)) == (captured, captured)


def test_a_captured_fragment_is_called_in_each_region_that_it_spans(call):
    regions = "ref\t1000\t1100\tone\nref\t1100\t1200\ttwo\n"
    result = call(GENOME, [converted(GENOME)[950:1250]], amplicons=regions)
    assert list(counts(result)) == [p for p in cpgs(GENOME) if 1000 < p < 1200 and p != 1100]


def test_a_converted_reference_gives_levels_but_no_conversion(call):
    reference = converted(GENE).replace("C", "Y")
    result = call(reference, [converted(GENE), reverse_complement(converted(GENE, False))])
    assert counts(result) == dict.fromkeys(cpgs(GENE), (1, 1))
    assert result.samples.conversion.isna().all()
