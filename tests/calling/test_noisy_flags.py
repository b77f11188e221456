"""Sequencing errors make no variant of a CpG, and hide none."""

import random

import pytest
from molecules import between_primers, converted, cpgs, random_dna, substituted

AMPLICON = between_primers("".join(random_dna(14, seed) + "ATCGA" for seed in range(24)))


def noisy(bases, rng):
    """Give 4% of the bases another letter, and lose or double as many."""
    return "".join(
        rng.choices([base, rng.choice("ACGT".replace(base, "")), "", base * 2], [92, 4, 2, 2])[0]
        for base in bases
    )


@pytest.mark.parametrize("methylated", [False, True])
def test_only_the_true_variant_is_flagged_in_noisy_reads(call, methylated):
    rng, pos = random.Random(1), cpgs(AMPLICON)[12]
    alleles = AMPLICON, substituted(AMPLICON, pos, "A")
    reads = [noisy(converted(allele, methylated), rng) for allele in alleles * 15]
    sites = call(AMPLICON, reads).sites
    assert sites.pos[sites["flags"] == "variant"].tolist() == [pos]
