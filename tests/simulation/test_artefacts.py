"""Each artefact, as a plain reader finds it in the files of a run. Nothing here is called."""

import re
from collections import Counter, defaultdict
from itertools import chain
from types import SimpleNamespace

import dnaio
import numpy as np
import pytest

import bisulfy
from bisulfy import OptionError, SimulateOptions
from bisulfy.simulation.panel import FLANK, random_sequence

PERFECT = {"platform": "long", "error_rate": 0, "conversion": 1, "reads": 300, "targets": 1}
SHEARED = {"fragment_length": 100, "target_length": 600}
PAIRED = {"platform": "illumina", "paired": True}


@pytest.fixture
def simulate(tmp_path_factory):
    """Simulate perfect reads of whole molecules, but for what the options say."""

    def run(sequence=None, **options):
        folder, reference = tmp_path_factory.mktemp("run"), None
        if sequence:
            reference = folder / "given.fa"
            reference.write_text(f">given\n{sequence}\n")
        options = SimulateOptions(**PERFECT | options)
        result = bisulfy.simulate(reference, output=folder / "out", options=options)
        mates = [records(path) for path in result.reads]
        contigs = {record.id: record.sequence for record in records(result.reference)}
        truth = result.truth.assign(calls=result.truth.methylated + result.truth.unmethylated)
        return SimpleNamespace(
            mates=mates,
            reads=[record.sequence for record in mates[0]],
            contigs=contigs,
            dna=next(iter(contigs.values())),
            truth=truth,
            counted={r.pos - 1: (r.methylated, r.calls) for r in truth.itertuples() if r.calls},
        )

    return run


def records(path):
    with dnaio.open(path) as file:
        return list(file)


def other_strand(bases):
    return bases[::-1].translate(str.maketrans("ACGT", "TGCA"))


def letters(bases):
    return bases.replace("C", "T")


def converted(bases):
    """Convert a strand whose CpGs are all methylated."""
    return re.sub("C(?!G)", "T", bases)


def random_dna(length, seed=3):
    return random_sequence(np.random.default_rng(seed), length).decode()


def place(molecule, dna, skip=0):
    """Find a converted strand by 25 bases. Give its unconverted strand, and its start there."""
    for strand in (dna, other_strand(dna)):
        if (start := letters(strand).find(letters(molecule[skip : skip + 25]))) >= 0:
            return strand, start - skip
    return None


def along_converted(read):
    """Turn a read of either direction so that it is the one poor in C."""
    return min(read, other_strand(read), key=lambda bases: bases.count("C") - bases.count("G"))


def count_calls(molecules, dna, skip_5p=0, skip_3p=0):
    """Give {CpG: (methylated, calls)}, without some bases at each end."""
    methylated, calls = Counter(), Counter()
    for molecule in molecules:
        strand, start = place(molecule, dna, skip_5p)
        for at in range(start + skip_5p, start + len(molecule) - skip_3p):
            if strand[at : at + 2] == "CG":
                cpg = at if strand == dna else len(dna) - 2 - at
                calls[cpg] += 1
                methylated[cpg] += molecule[at - start] == "C"
    return {cpg: (methylated[cpg], calls[cpg]) for cpg in calls}


def test_rrbs_reads_run_between_mspi_sites_and_end_in_a_cpg_that_is_not_counted(simulate):
    run = simulate(random_dna(3000), rrbs=True, level=1)
    for read in run.reads:
        strand, start = place(read, run.dna)
        fragment = strand[start - 1 : start + len(read) + 1]
        assert fragment[:4] == fragment[-4:] == "CCGG"
        assert fragment.count("CCGG") == 2
        assert 40 <= len(read) - 2 <= 220
        assert read == converted(fragment[1:-1])[:-2] + "TG"
    assert len({place(read, run.dna)[0] for read in run.reads}) == 2
    assert run.counted == count_calls(run.reads, run.dna, skip_3p=2)


def test_end_repair_loses_methylation_towards_the_3p_end_alone(simulate):
    run = simulate(random_dna(600), end_repair=30, level=1, reads=2000, **SHEARED)
    shown = defaultdict(list)
    for read in run.reads:
        strand, start = place(read, run.dna)
        for offset, base in enumerate(read):
            if strand.startswith("CG", start + offset):
                shown[min((len(read) - 1 - offset) // 10, 3)].append(base == "C")
    levels = [np.mean(shown[tens]) for tens in range(4)]
    assert levels == pytest.approx([5.5 / 31, 15.5 / 31, 25.5 / 31, 1], abs=0.04)
    assert run.truth.unmethylated.sum() == 0
    assert run.truth.methylated.sum() == sum(map(sum, shown.values()))


def test_random_primers_replace_both_ends_and_the_copy_is_read_first(simulate):
    run = simulate(random_dna(600), random_primers=9, level=0, **SHEARED)
    molecules, ends = list(map(other_strand, run.reads)), []
    for molecule in molecules:
        strand, start = place(molecule, run.dna, 9)
        true = strand[start : start + len(molecule)]
        assert molecule[9:-9] == letters(true[9:-9])
        ends += zip(true[:9] + true[-9:], molecule[:9] + molecule[-9:], strict=True)
    assert 0.4 < np.mean([shown == "C" for true, shown in ends if true == "C"]) < 0.55
    assert 0.05 < np.mean([shown != true for true, shown in ends if true != "C"]) < 0.11
    assert run.counted == count_calls(molecules, run.dna, 9, 9)


def test_an_adaptase_tail_follows_the_molecule_and_begins_read_2(simulate):
    run = simulate(random_dna(600), adaptase=10, level=0, read_length=250, **SHEARED | PAIRED)
    tails = []
    for first, second in zip(*run.mates, strict=True):
        assert second.sequence == other_strand(first.sequence)
        strand, start = place(first.sequence, run.dna)
        assert letters(strand[start:]).startswith(first.sequence[:-15])
        assert set(first.sequence[-5:]) <= set("CT")
        tails.append(first.sequence.count("C"))
    assert np.mean(tails) == pytest.approx(5, abs=0.4)


def test_a_tail_or_umi_shortens_what_a_mate_reaches(simulate):
    options = {"read_length": 40, "level": 1, "fragment_length": 200, "umi": "N" * 6}
    run = simulate(random_dna(900), adaptase=1, **options | PAIRED)
    first = count_calls([read[6:] for read in run.reads], run.dna)
    second = count_calls([other_strand(mate.sequence[1:]) for mate in run.mates[1]], run.dna)
    assert run.truth.calls.sum() == sum(calls for _, calls in [*first.values(), *second.values()])


@pytest.mark.parametrize(
    ("options", "adapter"), [({}, "AGATCGGAAGAGC"), ({"tagmented": True}, "CTGTCTCTTATAC")]
)
def test_the_trimmer_cuts_at_a_single_base_of_adapter(simulate, options, adapter):
    options |= SHEARED | PAIRED | {"read_length": 100, "adapters": True}
    raw, trimmed = simulate(**options), simulate(trimmed=True, **options)
    starts = "|".join(adapter[:size] for size in range(1, 13))
    lost = Counter()
    for before, after in zip(chain(*raw.mates), chain(*trimmed.mates), strict=True):
        assert after.sequence == re.sub(f"({adapter}.*|{starts})$", "", before.sequence)
        lost[len(before) - len(after)] += 1
    assert min(lost[0], lost[1], lost[20]) > 0
    assert raw.counted == trimmed.counted


def test_poor_tails_are_noisy_and_the_trimmer_removes_them(simulate):
    clean, poor = simulate(), simulate(poor_tails=0.5)
    trimmed = simulate(poor_tails=0.5, trimmed=True)
    wrong, spoiled = [], 0
    for true, read in zip(clean.reads, poor.mates[0], strict=True):
        good = len(read.qualities.rstrip("#"))
        assert read.sequence[:good] == true[:good]
        assert good >= 0.6 * len(true)
        spoiled += good < len(true)
        wrong += map(str.__ne__, read.sequence[good:], true[good:])
    assert spoiled == pytest.approx(150, abs=30)
    assert np.mean(wrong) == pytest.approx(0.25, abs=0.02)
    assert not any("#" in read.qualities for read in trimmed.mates[0])
    assert clean.counted == poor.counted


def test_copies_come_in_uneven_families_and_count_once(simulate):
    options = {"copies": 5, "reads": 500, "umi_in_names": 14, "umi_errors": 0, **SHEARED}
    run, families = simulate(random_dna(600), **options), defaultdict(list)
    for read in run.mates[0]:
        families[read.name.split(":")[7]].append(read.sequence)
    sizes = [len(family) for family in families.values()]
    assert (len(sizes), min(sizes), sum(sizes)) == (100, 1, 500)
    assert np.var(sizes) > 2 * np.mean(sizes)
    assert all(len(set(family)) == 1 for family in families.values())
    assert run.counted == count_calls([family[0] for family in families.values()], run.dna)
    noisy = simulate(random_dna(600), error_rate=0.05, **options)
    assert len(set(noisy.reads)) > 450
    assert noisy.counted == run.counted


def test_pcr_bias_moves_the_reads_and_not_the_truth(simulate):
    run = simulate(copies=10, pcr_bias=3, level=0.5, comethylation=1, reads=5000)
    in_reads = np.mean(["C" in along_converted(read) for read in run.reads])
    assert in_reads == pytest.approx(0.1 * 0.5 + 0.9 * 0.75, abs=0.06)
    assert run.truth.methylated.sum() / run.truth.calls.sum() == pytest.approx(0.5, abs=0.06)


def test_inline_umis_begin_each_mate_and_end_the_other(simulate):
    layouts = {"umi": "NNNNNNNNCAGTA", "umi2": "NNNNT"}
    run = simulate(random_dna(600), read_length=250, **layouts | SHEARED | PAIRED)
    for first, second in zip(*run.mates, strict=True):
        assert (first.sequence[8:13], second.sequence[4]) == ("CAGTA", "T")
        assert second.sequence == other_strand(first.sequence)
    assert len({read[:8] for read in run.reads}) > 290
    assert run.counted == count_calls([read[13:-5] for read in run.reads], run.dna)


def test_each_copy_has_its_own_errors_in_its_umi(simulate):
    run = simulate(copies=1000, reads=1000, umi="N" * 10, umi_in_names=10, umi_errors=0.02)
    for umis in ([read[:10] for read in run.reads], [read.name[-10:] for read in run.mates[0]]):
        assert Counter(umis).most_common(1)[0][1] == pytest.approx(1000 * 0.98**10, abs=45)


def test_names_keep_to_their_reads_in_a_pool(simulate):
    options = {"samples": 2, "barcodes": 1, "copies": 3, "umi_in_names": 14, "umi_errors": 0}
    first, second = simulate(**options | PAIRED).mates
    assert [read.name for read in first] == [read.name for read in second]
    assert len({read.name for read in first}) == 600
    assert len({(read.name[-14:], read.sequence) for read in first}) == 200


def test_tagmented_amplicons_have_random_ends_and_one_strand(simulate):
    run = simulate(random_dna(600), tagmented=True, **SHEARED)
    molecules = [read if place(read, run.dna) else other_strand(read) for read in run.reads]
    strands, starts = zip(*(place(molecule, run.dna) for molecule in molecules), strict=True)
    assert len(set(strands)) == 1
    assert len(set(starts)) > 200
    assert 110 < sum(map(str.__eq__, molecules, run.reads)) < 190
    assert run.counted == count_calls(molecules, run.dna)


@pytest.mark.parametrize("level", [0, 1])
def test_degenerate_primers_show_half_methylation_that_is_not_counted(simulate, level):
    dna = "ATTACGATTGACTAGATCAT" + random_dna(150) + "ATGATCTAGTCAATCGTAAT"
    run = simulate(dna, degenerate_primers=True, level=level)
    shown = count_calls(map(along_converted, run.reads), dna)
    for cpg in (4, len(dna) - 6):
        assert shown.pop(cpg) == (pytest.approx(150, abs=30), 300)
    assert run.counted == shown
    assert set(shown.values()) == {(300 * level, 300)}


def versions(run):
    """Split whole amplicons by their sequence in three letters: the reference's, and the other."""
    groups = defaultdict(list)
    for molecule in map(along_converted, run.reads):
        groups[letters(molecule)].append(molecule)
    (own,) = set(groups) & {letters(run.dna), letters(other_strand(run.dna))}
    (other,) = set(groups) - {own}
    return groups[own], groups[other]


@pytest.mark.parametrize("seed", range(4))
def test_an_allele_with_snps_has_its_own_level_and_counts(simulate, seed):
    run = simulate(random_dna(500, seed), snps=1, level=0, seed=seed)
    own, other = versions(run)
    assert len(other) == pytest.approx(150, abs=30)
    assert 1 <= sum(map(str.__ne__, letters(own[0]), letters(other[0]))) <= 5
    assert "C" not in "".join(own)
    whole = run.truth[run.truth.calls == 300]
    assert set(run.truth.calls) <= {300, len(own)}
    assert whole.methylated.mean() == pytest.approx(0.95 * len(other), rel=0.04)
    assert list(whole.planted) == pytest.approx([0.475] * len(whole))


def test_an_indel_is_one_gap_and_the_cpgs_that_it_removes_count_in_one_allele(simulate):
    changes = []
    for seed in range(16):
        run = simulate(random_dna(400), indels=1, level=1, reads=40, seed=seed)
        own, other = versions(run)
        short, long = sorted([letters(own[0]), letters(other[0])], key=len)
        gap = len(long) - len(short)
        assert any(long[:at] + long[at + gap :] == short for at in range(20, len(short) - 19))
        changes.append(len(other[0]) - 400)
        lost = run.truth[run.truth.calls < 40]
        assert set(lost.calls) <= {len(own)}
        assert lost.empty or lost.pos.max() - lost.pos.min() <= max(-changes[-1], 0)
        assert changes[-1] > -50 or not lost.empty
    assert -200 <= min(changes) < -20
    assert 20 < max(changes) <= 200


def test_a_repeat_gains_or_loses_whole_units(simulate):
    left, right, counts = random_dna(100) + "G", "G" + random_dna(100, 4), set()
    for seed in range(8):
        run = simulate(left + "TAA" * 15 + right, repeats=1, reads=30, seed=seed)
        allele = letters(versions(run)[1][0])
        counts.add(count := (len(allele) - 202) // 3)
        dna = left + "TAA" * count + right
        assert allele in (letters(dna), letters(other_strand(dna)))
    assert min(counts) < 15 < max(counts)


@pytest.mark.parametrize("in_reference", [False, True])
def test_a_pseudogene_has_another_level_and_does_not_count(simulate, in_reference):
    dna = random_dna(300)
    run = simulate(dna, pseudogenes=1, pseudogenes_in_reference=in_reference, level=0)
    own, other = versions(run)
    assert 4 <= sum(map(str.__ne__, letters(own[0]), letters(other[0]))) <= 26
    assert np.mean([molecule.count("CG") for molecule in other]) > dna.count("CG") / 2
    assert set(run.counted.values()) == {(0, len(own))}
    assert run.contigs.pop("given") == dna
    assert len(run.contigs) == in_reference
    for copy in run.contigs.values():
        assert letters(other[0]) in (letters(copy), letters(other_strand(copy)))


def test_non_cpg_methylation_is_in_the_methylated_molecules_of_one_target(simulate):
    run = simulate(targets=3, non_cpg=0.4, level=0.5, comethylation=1, reads=600)
    shown = defaultdict(list)
    for molecule in map(along_converted, run.reads):
        (name,) = [name for name, dna in run.contigs.items() if place(molecule, dna)]
        strand = place(molecule, run.contigs[name])[0][FLANK:]
        kept = {"CpG": [], "other": []}
        for at, base in enumerate(molecule):
            if strand[at] == "C":
                kept["CpG" if strand[at + 1] == "G" else "other"].append(base == "C")
        shown[name, all(kept["CpG"])] += kept["other"]
    levels = {key: np.mean(kept) for key, kept in shown.items() if any(kept)}
    assert levels == {("target1", True): pytest.approx(0.4, abs=0.03)}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"rrbs": True, "fragment_length": 100}, "leave out --fragment-length"),
        ({"rrbs": True, "target_length": 60, "seed": 1}, "no MspI fragment"),
        ({"tagmented": True}, "needs --fragment-length"),
        ({"end_repair": 5}, "not for amplicons"),
        ({"end_repair": 5, "adaptase": 5, **SHEARED}, "choose one"),
        ({"degenerate_primers": True, **SHEARED}, "needs amplicons"),
        ({"pcr_bias": 2}, "needs --copies"),
        ({"pseudogenes_in_reference": True}, "needs --pseudogenes"),
        ({"umi2": "NNNN"}, "needs --paired"),
        ({"umi": "8N"}, "Ns and fixed bases"),
    ],
)
def test_a_library_that_cannot_be_made_is_refused(simulate, options, remedy):
    with pytest.raises(OptionError, match=remedy):
        simulate(**options)
