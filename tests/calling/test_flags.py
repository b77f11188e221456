import pandas as pd
import pytest
from molecules import (
    between_primers,
    converted,
    counts,
    cpgs,
    random_dna,
    reverse_complement,
    substituted,
    write_fasta,
    write_fastq,
)

import bisulfy

LEFT, RIGHT = random_dna(80, 31) + "A", "A" + random_dna(80, 32)
REFERENCE = LEFT + "CG" + RIGHT
SITE = len(LEFT) + 1


def reads_of(allele, copies, bottom=False):
    bases = LEFT + allele + RIGHT
    return [converted(reverse_complement(bases) if bottom else bases)] * copies


def flagged(result, flag):
    return result.sites.pos[result.sites["flags"].str.contains(flag, na=False)].tolist()


@pytest.mark.parametrize("allele", ["CA", "CC", "CT", "AG", "GG"])
def test_a_substitution_flags_its_cpg_and_gives_no_call(call, allele):
    result = call(REFERENCE, reads_of("CG", 12) + reads_of(allele, 3))
    assert flagged(result, "variant") == [SITE]
    assert counts(result)[SITE] == (12, 0)


@pytest.mark.parametrize(("intact", "changed"), [(2, 2), (13, 3)])
def test_too_few_substitutions_are_no_variant(call, intact, changed):
    result = call(REFERENCE, reads_of("CG", intact) + reads_of("CA", changed))
    assert flagged(result, "variant") == []


def test_substitutions_of_poor_quality_are_no_variant(call):
    poor = [(read, "+" * len(read)) for read in reads_of("CA", 10)]
    assert flagged(call(REFERENCE, reads_of("CG", 10) + poor), "variant") == []


@pytest.mark.parametrize(("allele", "blind_strand"), [("TG", False), ("CA", True)])
def test_a_transition_takes_its_level_from_the_strand_that_sees_it(call, allele, blind_strand):
    def both_alleles(bottom):
        return reads_of("CG", 5, bottom) + reads_of(allele, 5, bottom)

    assert counts(call(REFERENCE, both_alleles(blind_strand)))[SITE] == (5, 5)
    result = call(REFERENCE, both_alleles(False) + both_alleles(True))
    assert counts(result)[SITE] == (5, 0)
    assert flagged(result, "variant") == [SITE]


@pytest.mark.parametrize(("offset", "expected"), [(-1, []), (0, [SITE]), (1, [SITE]), (2, [])])
def test_known_variants_flag_the_cpgs_that_they_change(call, tmp_path, offset, expected):
    vcf = tmp_path / "known.vcf"
    vcf.write_text(
        "##fileformat=VCFv4.2\n##contig=<ID=ref>\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n"
        f"ref\t{SITE + offset}\t.\t{REFERENCE[SITE + offset - 1]}\tT\t.\t.\t.\n"
    )
    assert flagged(call(REFERENCE, reads_of("CG", 5), variants=vcf), "variant") == expected


@pytest.mark.parametrize("bottom", [False, True])
def test_gcg_and_ccg_are_flagged_only_in_a_footprinted_sample(call, bottom):
    reference = REFERENCE + "AGCGTTACGCAAT"
    strand = reverse_complement(reference) if bottom else reference
    assert flagged(call(reference, [converted(strand)] * 10), "gpc") == []

    footprinted = converted(strand.replace("GC", "Gx")).replace("x", "C")
    result = call(reference, [footprinted] * 10)
    context = [pos for pos in cpgs(reference) if reference[pos + 1 if bottom else pos - 2] in "GC"]
    assert flagged(result, "gpc") == context
    assert result.samples[["used", "conversion", "gpc_level"]].values.tolist() == [[10, 1, 1]]


@pytest.mark.parametrize(("flag", "at"), [("variant", 40), ("primer", 9)])
def test_flagged_cpgs_do_not_count_against_a_control(tmp_path, flag, at):
    plain = between_primers(random_dna(60, 33).replace("CG", "CA") + "ACGA" + "GATTA" * 6)
    bases = plain[:at] + "ACG" + plain[at + 3 :]
    doubtful, _ = cpgs(bases)
    read = substituted(converted(bases), doubtful - 1, "T")
    reads = [read] * 200 + [substituted(read, doubtful, "C")] * (100 * (flag == "variant"))
    sheet = {"sample": "s", "reads": [str(write_fastq(tmp_path / "s.fq", reads))], "expected": 1}
    result = bisulfy.call(write_fasta(tmp_path / "ref.fa", a=bases), samples=pd.DataFrame(sheet))
    assert flagged(result, flag) == [doubtful]
    assert result.sites.level.tolist() == [0, 1]
    assert result.samples.status[0] == "pass"
