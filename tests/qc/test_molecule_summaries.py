"""What the summary says of alleles and other contexts holds for the samples that can be trusted."""

import pytest
from molecules import between_primers, random_dna, substituted, write_fasta, write_fastq

import bisulfy

AMPLICON = between_primers(random_dna(80, 5) + "GAGAG" + random_dna(80, 6))
ALLELE = substituted(AMPLICON, AMPLICON.index("GAGAG") + 2, "A")
SPIKE_IN = between_primers(random_dna(150, 7))


def summary(folder, samples, **options):
    reference = write_fasta(folder / "ref.fa", H19=AMPLICON, spike=SPIKE_IN)
    files = [write_fastq(folder / f"{name}.fq", reads) for name, reads in samples.items()]
    options = bisulfy.CallOptions(contexts=("CHG", "CHH"), **options)
    return "\n".join(bisulfy.call(reference, files, options=options).summary)


def test_a_failed_sample_gives_the_summary_neither_alleles_nor_levels(tmp_path):
    converted = [bases.replace("C", "T") for bases in (AMPLICON, SPIKE_IN, ALLELE)]
    samples = {"good": converted[:2] * 40, "untreated": [AMPLICON, SPIKE_IN, converted[2]] * 40}
    said = summary(tmp_path, samples, conversion_control="spike")
    assert "untreated (fail)" in said
    assert "Alleles" not in said
    assert "CHG 0.0%, CHH 0.0%" in said


@pytest.mark.parametrize("control", [None, "spike"])
def test_a_control_is_asked_for_only_if_taps_reads_have_none(tmp_path, control):
    pieces = [own[start : start + 80] for own in (AMPLICON, SPIKE_IN) for start in range(100)]
    said = summary(
        tmp_path, {"leaf": pieces}, chemistry="taps", library="shotgun", conversion_control=control
    )
    assert ("with --conversion-control" in said) == (control is None)
