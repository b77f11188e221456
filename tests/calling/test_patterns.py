import math
import random
from collections import Counter

import numpy as np
import pytest
from molecules import between_primers, converted, cpgs, random_dna

from bisulfy.calling import patterns
from bisulfy.calling.patterns import PatternCounter


def molecule(reference, pattern):
    bases = list(converted(reference))
    for pos, state in zip(cpgs(reference), pattern, strict=True):
        bases[pos - 1] = {"M": "C", "U": "T", ".": "N"}[state]
    return "".join(bases)


def plain_heterogeneity(drawn):
    long = [pattern for pattern in drawn if len(pattern) - pattern.count(".") >= 4]
    entropy = epipolymorphism = total = 0
    for start in range(len(drawn[0]) - 3):
        window = Counter(w for p in drawn if "." not in (w := p[start : start + 4]))
        shares = [count / window.total() for count in window.values()]
        entropy += window.total() * -sum(share * math.log2(share) for share in shares) / 4
        epipolymorphism += window.total() * (1 - sum(share**2 for share in shares))
        total += window.total()
    discordant = sum("M" in pattern and "U" in pattern for pattern in long) / len(long)
    return [discordant, entropy / total, epipolymorphism / total]


@pytest.mark.parametrize("budget", [1 << 20, 300], ids=["in memory", "on disk"])
@pytest.mark.parametrize("length", [150, 700], ids=["one word", "two words"])
def test_patterns_equal_a_plain_count(call, monkeypatch, budget, length):
    monkeypatch.setattr(patterns, "_BUDGET_WORDS", budget)
    reference, rng = between_primers(random_dna(length, 41)), random.Random(41)
    sites = len(cpgs(reference))
    kinds = ["M" * sites] + ["".join(rng.choices("MMMUUU.", k=sites)) for _ in range(300)]
    drawn = rng.choices(kinds, [1 / rank for rank in range(1, 302)], k=2_000)
    result = call(reference, [molecule(reference, pattern) for pattern in drawn], batch_size=64)

    expected, listed = Counter(drawn), result.patterns[:-1]
    assert listed["count"].tolist() == [count for _, count in expected.most_common(100)]
    assert listed["count"].tolist() == [expected[pattern] for pattern in listed.pattern]
    assert listed.pattern.is_unique
    other = result.patterns.iloc[-1]
    assert (other.pattern, other["count"]) == ("other", 2_000 - listed["count"].sum())
    assert result.patterns.share.sum() == pytest.approx(1, abs=1e-4)
    for table in (result.patterns, result.amplicons):
        measured = table[["discordant", "entropy", "epipolymorphism"]].iloc[0].tolist()
        assert measured == pytest.approx(plain_heterogeneity(drawn), abs=1e-5)


def test_equally_rare_patterns_are_listed_without_favouring_a_state(call):
    reference, rng = between_primers(random_dna(700, 43)), random.Random(43)
    drawn = ["".join(rng.choices("MU", k=len(cpgs(reference)))) for _ in range(1_000)]
    listed = call(reference, [molecule(reference, pattern) for pattern in drawn]).patterns[:-1]
    assert 30 < listed.pattern.str.startswith("M").sum() < 70


def test_counters_add_up_and_give_bounded_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "_BUDGET_WORDS", 600)
    keys = np.random.default_rng(42).integers(0, 60, (2, 40, 100, 2)).astype(np.uint64)
    counters = [PatternCounter(2, tmp_path), PatternCounter(2, tmp_path)]
    for counter, batches in zip(counters, keys, strict=True):
        for batch in batches:
            counter.add(batch)
    counters[0].absorb(counters[1])

    pieces = list(counters[0].totals())
    assert max(piece.size for piece in pieces) <= 600
    counted = sorted(((a, b), count) for piece in pieces for a, b, count in piece.tolist())
    assert counted == sorted(Counter(map(tuple, keys.reshape(-1, 2).tolist())).items())
