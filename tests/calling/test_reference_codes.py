"""N and IUPAC codes in the reference, and sequence too simple to place a read."""

import random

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
    write_fasta,
)

import bisulfy
from bisulfy.targets.amplicons import load_targets

GENE = random_dna(260, 31)


def both_strands(bases, methylated=True):
    return [converted(bases, methylated), converted(reverse_complement(bases), methylated)]


def variant_sites(result):
    return [row.pos for row in result.sites.itertuples() if "variant" in str(row.flags)]


def masked(bases, places, letter="N"):
    return "".join(letter if i in places else base for i, base in enumerate(bases))


@pytest.mark.parametrize(
    "places",
    [range(100, 190), range(70), range(200, 258), range(40, 260, 9), {*range(5, 60), 63, 259}],
)
def test_unknown_bases_cost_nothing(call, places):
    reference = masked(GENE, places)
    result = call(reference, both_strands(GENE), min_identity=1)
    assert counts(result) == dict.fromkeys(cpgs(reference), (2, 0))


def test_unknown_bases_cost_an_aligned_read_nothing(tmp_path):
    reference = masked(GENE, range(60, 150))
    record = f"r\t0\tg\t1\t60\t260M\t*\t0\t0\t{converted(GENE)}\t*\tXG:Z:CT\n"
    (tmp_path / "s.sam").write_text(f"@SQ\tSN:g\tLN:260\n{record}")
    fasta, options = write_fasta(tmp_path / "g.fa", g=reference), {"min_identity": 1}
    result = bisulfy.call(fasta, tmp_path / "s.sam", options=bisulfy.CallOptions(**options))
    assert counts(result) == dict.fromkeys(cpgs(reference), (1, 0))


def test_a_masked_target_keeps_its_reads_from_a_close_copy(call):
    copy = GENE
    for at in (20, 210, 240):
        copy = substituted(copy, at, "A" if GENE[at] != "A" else "G")
    references = {"gene": masked(GENE, range(100, 180)), "copy": copy}
    result = call(references, [converted(GENE), converted(copy, methylated=False)])
    assert dict(result.amplicons[["amplicon", "level"]].values) == {"gene": 1, "copy": 0}


@pytest.mark.parametrize(
    ("code", "other"), [("CR", "CA"), ("SG", "GG"), ("CK", "CT"), ("MG", "AG"), ("YR", "TA")]
)
def test_a_cpg_written_with_a_code_is_a_flagged_site(call, code, other):
    left, right = GENE[:120] + "A", "A" + GENE[124:]
    reads = [converted(left + "CG" + right), converted(left + other + right, methylated=False)]
    result = call(left + code + right, reads, min_identity=1)
    assert counts(result)[122] == (1, 0)
    assert variant_sites(result) == [122]


def test_an_island_with_a_code_at_every_cpg_is_read_on_both_strands(call):
    island = "".join(f"{random_dna(6, seed)}CACG" for seed in range(20)) + "AT"
    result = call(island.replace("CG", "YG"), both_strands(island), min_identity=1)
    assert counts(result) == dict.fromkeys(cpgs(island), (2, 0))
    assert variant_sites(result) == cpgs(island)


def test_coded_cpgs_are_found_wherever_the_file_is_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("bisulfy.formats.fasta.BLOCK_CHARACTERS", 7)
    monkeypatch.setattr("bisulfy.targets.reference.JUDGED_BASES", 30)
    unit = "CACRTYGTCNNGWGCGGA"
    fasta = write_fasta(tmp_path / "g.fa", g=unit * 60)
    expected = [len(unit) * i + at for i in range(60) for at in (2, 5)]
    assert list(load_targets(fasta).loci[0].coded_cpgs) == expected

    (tmp_path / "a.bed").write_text("g\t400\t500\n")
    (locus,) = load_targets(fasta, tmp_path / "a.bed").loci
    inside = [at for at in expected if locus.start <= at < locus.end - 1]
    assert [locus.start + at for at in locus.coded_cpgs] == inside


@pytest.mark.parametrize("tract", [64, 300])
@pytest.mark.parametrize("bases", ["AG", "CT"])
def test_a_match_to_a_simple_tract_is_off_target(call, tract, bases):
    rng = random.Random(tract)
    reference = GENE + "".join(rng.choices(bases, k=tract)) + random_dna(200, 32)
    strays = [
        converted(random_dna(25, i) + "".join(rng.choices(stray, k=60)) + random_dna(20, 2 * i))
        for i, stray in enumerate(["AG", "CT"] * 40, start=100)
    ]
    result = call(reference, [*strays, *both_strands(reference[220:380])])
    assert fates(result) == {"used": 2, "off_target": 80}
    assert result.samples.conversion[0] == 1
    assert fates(call(reference, [reference[220:380]])) == {"unconverted": 1}


def test_a_simple_primer_still_makes_a_primer_dimer(call):
    reference = "AGCTCTCCTTTCCTCTCTTC" + "GA" + GENE
    read = converted(reference[:20]) + random_dna(15, 33) + ADAPTER
    assert fates(call(reference, [read])) == {"primer_dimer": 1}
