import random
import re
from itertools import pairwise

import pytest
from molecules import between_primers, converted, counts, cpgs, random_dna, reverse_complement
from sheared import GENOME, calls, level, sample, sequenced, sheared, treated


def repaired(molecules, most, seed):
    rng = random.Random(seed)
    cuts = (len(molecule) - rng.randint(0, most) for molecule in molecules)
    return [m[:cut] + m[cut:].replace("C", "T") for m, cut in zip(molecules, cuts, strict=True)]


@pytest.mark.parametrize(("paired", "cycles"), [(True, 75), (True, 250), (False, 250)])
@pytest.mark.parametrize("most", [12, 50])
def test_end_repair_lowers_no_level(call, paired, cycles, most):
    reads = sequenced(repaired(sheared(5_000, 0.7, 1), most, 2), cycles, paired)
    result = call(GENOME, *reads)
    assert level(result) == pytest.approx(0.7, abs=0.01)
    assert (sample(result).library, sample(result).hidden_5p) == ("shotgun", 0)
    assert 0.8 * most <= sample(result).hidden_3p <= most + 5
    assert level(call(GENOME, *reads, ignore_3p_r2=0)) < 0.685


def test_a_repair_that_reaches_past_the_middle_leaves_the_sound_end(call):
    molecules = repaired(sheared(4_000, 0.9, 41, lengths=(130, 170)), 95, 42)
    result = call(GENOME, *sequenced(molecules))
    assert level(result) == pytest.approx(0.9, abs=0.01)
    assert sample(result).hidden_5p == 0


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("true_level", [0, 1])
def test_random_primers_move_neither_level_nor_conversion(call, paired, true_level):
    rng = random.Random(3)

    def primed(molecule):
        end = (rng.choice("CT") if base in "CT" else base for base in molecule[-6:])
        return reverse_complement(molecule[:-6] + "".join(end))

    result = call(GENOME, *sequenced(list(map(primed, sheared(3_000, true_level, 4))), 80, paired))
    assert level(result) == true_level
    assert (sample(result).conversion, sample(result).hidden_3p) == (1, 6)


def test_a_tail_is_not_taken_for_failed_conversion(call):
    rng = random.Random(5)
    tailed = [m + "".join(rng.choices("CCT", k=rng.randint(2, 20))) for m in sheared(4_000, 0, 6)]
    result = call(GENOME, *sequenced(tailed))
    assert sample(result).conversion > 0.9995
    assert level(result) < 0.001


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_clean_library_keeps_its_calls(call, paired, seed):
    reads = sequenced(sheared(1_500 * (seed + 1), 0.5, seed), paired=paired)
    result = call(GENOME, *reads)
    assert (sample(result).hidden_5p, sample(result).hidden_3p) == (0, 0)
    assert calls(result) >= 0.97 * calls(call(GENOME, *reads, keep_duplicates=True, ignore_5p=0))


@pytest.mark.parametrize("tagmented", [False, True])
def test_a_level_that_really_changes_towards_an_end_is_not_hidden(call, tagmented):
    rng, amplicon = random.Random(7), between_primers(random_dna(400, 7))
    molecules = [
        treated(amplicon[:350], 0.9, rng) + treated(amplicon[350:], 0.1, rng) for _ in range(3_000)
    ]
    if tagmented:
        molecules = [m[rng.randrange(330) :][: rng.randint(110, 220)] for m in molecules]
    result = call(amplicon, *sequenced(molecules, 250))
    assert (sample(result).hidden_5p, sample(result).hidden_3p) == (0, 0)
    assert sample(result).library == ("shotgun" if tagmented else "amplicon")


@pytest.mark.parametrize("site", ["CCGG", "TCGA"])
@pytest.mark.parametrize(("paired", "cycles"), [(True, 40), (True, 125), (False, 60)])
@pytest.mark.parametrize("true_level", [0, 1])
def test_the_filled_in_cytosine_of_rrbs_gives_no_call(call, site, paired, cycles, true_level):
    rng = random.Random(8)
    pieces = [re.sub("CCGG|TCGA", "CTAG", random_dna(rng.randint(45, 110), n)) for n in range(30)]
    genome = site.join(pieces)
    cuts = [match.start() + 1 for match in re.finditer(site, genome)]
    strands = [genome[start : end + 2] for start, end in pairwise(cuts)]
    strands += map(reverse_complement, strands[:])
    filled = "TG" if true_level else "CG"
    molecules = [converted(strand, true_level)[:-2] + filled for strand in strands] * 7
    result = call(genome, *sequenced(molecules, cycles, paired))
    assert (sample(result).library, sample(result).duplicate) == ("rrbs", 0)
    assert level(result) == true_level
    assert {cut + 1 for cut in cuts} <= set(counts(result))


def test_a_cut_site_that_only_the_sample_has_gives_no_filled_in_call(call):
    pieces = [random_dna(70, 50 + n).replace("CCGG", "CAGG") for n in range(20)]
    own = "CCGG".join(pieces)
    cuts = [match.start() + 1 for match in re.finditer("CCGG", own)]
    fragments = [own[start : end + 2] for start, end in pairwise(cuts)]
    strands = [*fragments, *map(reverse_complement, fragments)]
    molecules = [converted(strand)[:-2] + "TG" for strand in strands] * 10
    reference = own[: cuts[9] + 2] + "T" + own[cuts[9] + 3 :]
    assert level(call(reference, *sequenced(molecules))) == 1


@pytest.mark.parametrize("adapter", ["AGATCGGAAGAG", "CTGTCTCTTATA"])
@pytest.mark.parametrize("complementary", [False, True])
def test_a_trimmers_choice_moves_no_level(call, adapter, complementary):
    amplicon = between_primers(random_dna(60, 9) + "AGATCGTCGACGCGATTCGA" + random_dna(60, 10))
    trimmed = re.compile(f"({'|'.join(adapter[:n] for n in range(12, 0, -1))})$")
    for cycles in range(84, 108):
        molecules = [converted(amplicon, n % 4 == 0) for n in range(60)]
        reads = (reverse_complement(m) if complementary else m for m in molecules)
        result = call(amplicon, [trimmed.sub("", read[:cycles]) for read in reads])
        assert set(counts(result).values()) == {(15, 45)}


def test_a_cpg_whose_strands_differ_hides_nothing_on_a_narrow_target(call):
    rng, molecules = random.Random(70), []
    genome = GENOME[:650] + "ACGT" + GENOME[650:1_200]
    strands = converted(genome), converted(reverse_complement(genome))
    strands = strands[0][:651] + "T" + strands[0][652:], strands[1]
    for n in range(3_000):
        start, end = round(rng.gauss(500, 25)), round(rng.gauss(700, 25))
        molecules.append(strands[1][-end:-start] if n % 2 else strands[0][start:end])
    result = sample(call(genome, *sequenced(molecules, 150)))
    assert (result.library, result.hidden_5p, result.hidden_3p) == ("shotgun", 0, 0)


def test_end_repair_on_a_narrow_target_leaves_the_sound_end(call):
    rng, molecules = random.Random(71), []
    for n in range(2_000):
        piece = GENOME[round(rng.gauss(500, 25)) : round(rng.gauss(780, 25))]
        molecules.append(treated(reverse_complement(piece) if n % 2 else piece, 0.8, rng))
    result = call(GENOME[:1_200], *sequenced(repaired(molecules, 30, 72), 150))
    assert level(result) == pytest.approx(0.8, abs=0.015)
    assert sample(result).hidden_5p == 0


def test_a_few_trimmed_pairs_are_known_as_trimmed(call):
    amplicon = between_primers(random_dna(100, 43) + "ACGA" + random_dna(100, 44))
    cycles = len(amplicon) - amplicon.index(random_dna(100, 43)) - 101
    firsts, seconds = sequenced([converted(amplicon, n % 4 == 0) for n in range(24)], cycles)
    seconds = [read.removesuffix("A") for read in seconds]
    result = call(amplicon, [read[:80] for read in firsts], seconds)
    assert sample(result).pretrimmed == "yes"
    assert set(counts(result).values()) <= {(6, 18), (0, 0)}


@pytest.mark.parametrize("least", [1, 3])
def test_last_bases_are_hidden_only_if_the_trimmer_cuts_them(call, least):
    trimmed = re.compile(f"({'|'.join('AGATCGGAAGAG'[:n] for n in range(least, 12))})$")
    called = []
    for true_level in (0, 1):
        mates = sequenced(sheared(2_000, true_level, 3, lengths=(200, 230)), 75)
        result = call(GENOME, *([trimmed.sub("", read) for read in reads] for reads in mates))
        assert sample(result).pretrimmed == "yes"
        called.append(calls(result) / calls(call(GENOME, *mates)))
    assert called[0] == pytest.approx(called[1], abs=0.001)
    assert (min(called) > 0.998) == (least == 3)


@pytest.mark.parametrize("methylated", [False, True])
@pytest.mark.parametrize(("quality", "is_called"), [("-", True), (".", False)])
def test_only_a_hopeless_base_for_the_g_allows_a_call(call, methylated, quality, is_called):
    amplicon = between_primers("TTAGGATTCGATTAGGTA" + random_dna(40, 14))
    read, guanine = converted(amplicon, methylated), cpgs(amplicon)[0]
    qualities = "I" * guanine + quality + "I" * (len(read) - guanine - 1)
    result = call(amplicon, [(read[:guanine] + "A" + read[guanine + 1 :], qualities)] * 3)
    assert (guanine in counts(result)) == is_called


@pytest.mark.parametrize("overrun", [4, 5, 6])
def test_a_single_reads_last_bases_of_adapter_give_no_call(call, overrun):
    amplicon = between_primers(random_dna(60, 11))
    reference = amplicon + "AGACGT" + random_dna(40, 12)
    result = call(reference, [converted(amplicon) + "AGATCG"[:overrun]] * 3)
    assert list(counts(result)) == cpgs(amplicon)


@pytest.mark.parametrize(("quality", "errors"), [("#", 0.3), ("+", 0.1)])
@pytest.mark.parametrize("true_level", [0, 1])
def test_a_hopeless_stretch_gives_no_call(call, quality, errors, true_level):
    rng, amplicon = random.Random(13), between_primers(random_dna(250, 13))
    molecule = converted(amplicon, true_level)
    reads = []
    for start in rng.choices(range(100, 240), k=400):
        poor = (rng.choice("ACGT") if rng.random() < errors else b for b in molecule[start:][:50])
        bases = molecule[:start] + "".join(poor) + molecule[start + 50 :]
        reads.append((bases, ("I" * start + quality * 50).ljust(len(bases), "I")))
    hidden, shown = (call(amplicon, reads, min_quality=least) for least in (None, 0))
    assert abs(level(hidden) - true_level) < 0.1 * abs(level(shown) - true_level)
    assert calls(hidden) > 0.75 * calls(shown)


def test_the_poor_quality_of_a_run_of_ts_hides_nothing(call):
    amplicon = between_primers("ACTCCTTCTCCTCGA" * 6)
    reads = [converted(amplicon, state) for state in (True, False)]
    poor = [(r, re.sub("[^$]", "I", re.sub("T{9,}", lambda m: "$" * len(m[0]), r))) for r in reads]
    assert set(counts(call(amplicon, poor)).values()) == {(1, 1)}


def test_read_2_has_its_own_ignored_ends(call):
    amplicon = random_dna(400, 14)
    firsts, seconds = sequenced([converted(amplicon)], 150)
    result = call(amplicon, firsts, seconds, ignore_5p=10, ignore_5p_r2=60, ignore_3p_r2=30)
    assert list(counts(result)) == [p for p in cpgs(amplicon) if 10 < p <= 150 or 280 < p <= 340]


@pytest.mark.parametrize(("in_cwg", "elsewhere"), [(0.5, 0.02), (0.08, 0.08)])
def test_methylation_outside_cpg_is_told_from_a_poor_treatment(call, in_cwg, elsewhere):
    rng, molecules = random.Random(48), []
    for n, start in enumerate(rng.sample(range(5_000), 600)):
        piece = GENOME[start:][:150]
        strand = reverse_complement(piece) if n % 2 else piece
        strand = re.sub("C(?=[AT]G)", lambda _: "c" if rng.random() < in_cwg else "T", strand)
        strand = re.sub("C", lambda _: "c" if rng.random() < elsewhere else "T", strand)
        molecules.append(strand.upper())
    reason = sample(call(GENOME, *sequenced(molecules))).reasons.split(" | ")[0]
    is_real = in_cwg > elsewhere
    assert ("CAG and CTG" in reason, "fresh reagent" in reason) == (is_real, not is_real)


def test_an_allele_whose_reads_lose_their_mates_is_no_end_bias(call):
    genome = GENOME[:3_000]
    firsts, seconds = sequenced(sheared(2_000, 0.9, 81, genome))
    lone, _ = sequenced(sheared(400, 0, 82, genome))
    result = call(genome, firsts + lone, seconds + ["N" * 100] * len(lone))
    assert (sample(result).hidden_5p, sample(result).hidden_3p) == (0, 0)
