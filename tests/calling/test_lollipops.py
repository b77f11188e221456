import random
from collections import Counter

import numpy as np
import pytest
from calling.test_patterns import molecule
from molecules import between_primers, cpgs, random_dna

from bisulfy.calling import patterns

REFERENCE = between_primers(random_dna(330, 7))
SITES = len(cpgs(REFERENCE))


def varied(count, level, rng, calls=SITES):
    letters = (rng.choices("MU", [level, 1 - level], k=calls) for _ in range(count))
    return ["".join(pattern).ljust(SITES, ".") for pattern in letters]


def drawn_from(call, molecules):
    reads = [molecule(REFERENCE, pattern) for pattern in molecules]
    return call(REFERENCE, reads, min_identity=0.7).lollipops


def test_a_few_molecules_are_all_drawn(call):
    molecules = varied(6, 0.5, random.Random(1)) * 2 + ["M".ljust(SITES, ".")]
    drawn = drawn_from(call, molecules)
    assert dict(zip(drawn["pattern"], drawn["weight"], strict=True)) == Counter(molecules)


@pytest.mark.parametrize("level", [0.2, 0.8])
def test_those_drawn_cover_the_amplicon_and_have_its_level(call, monkeypatch, level):
    rng = random.Random(2)
    whole = varied(900, level, rng) + ["U" * SITES] * 300
    molecules = whole + varied(1500, level, rng, calls=3)
    drawn = drawn_from(call, molecules)
    assert set(drawn["pattern"]) <= set(whole)
    shares = drawn["weight"] / drawn["weight"].sum()
    assert np.dot(shares, drawn["pattern"].str.count("M")) / SITES == pytest.approx(
        0.75 * level, abs=0.04
    )
    assert shares[drawn["pattern"] == "U" * SITES].item() == pytest.approx(0.25, abs=0.051)

    monkeypatch.setattr(patterns, "_BUDGET_WORDS", 300)
    assert drawn_from(call, molecules[::-1]).equals(drawn)


def test_a_rare_kind_of_long_read_does_not_stand_for_the_sample(call):
    usual = varied(2000, 0.05, random.Random(3), calls=SITES * 2 // 3)
    drawn = drawn_from(call, usual + ["M" * SITES] * 25)
    assert np.average(drawn["pattern"].isin(usual), weights=drawn["weight"]) >= 0.95


def test_where_no_read_spans_the_amplicon_both_halves_are_drawn_by_their_shares(call):
    rng = random.Random(4)
    left = varied(900, 0.9, rng, calls=SITES * 2 // 5)
    right = [pattern[::-1] for pattern in varied(300, 0.1, rng, calls=SITES * 3 // 5)]
    drawn = drawn_from(call, left + right)
    assert drawn["weight"][drawn["pattern"].isin(left)].sum() == pytest.approx(900, abs=60)
    assert drawn["weight"].sum() == pytest.approx(1200)
