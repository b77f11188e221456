"""From simulated reads to verdicts and the report."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bisulfy
from bisulfy.core.samples import Sample
from bisulfy.pipeline.simulate import simulate_libraries
from bisulfy.simulation.library import SimulatedLibrary
from bisulfy.simulation.panel import random_lengths, random_levels, random_panel, random_sequence

GOOD = ["<script>alert(1)</script>", "=1+1", "$x$", "../x", "007", "NA"]
FAULTS = {
    "poor": ("fail", "under 95%; repeat the bisulfite treatment"),
    "half": ("fail", "of the molecules are largely unconverted; denature"),
    "dropout": ("warn", "1 amplicon dropped out: target3;"),
    "empty": ("fail", "no reads"),
    "strays": ("fail", "nearly empty"),
    "astray": ("warn", "are off target"),
    "swapped0": ("fail", "not the expected 0%"),
    "swapped100": ("fail", "not the expected 100%"),
    "dirty": ("fail", "blank is not empty"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    rng = np.random.default_rng(3)
    panel = random_panel(rng, random_lengths(rng, 4, 150))
    (usual,) = random_levels(rng, panel)
    options = bisulfy.SimulateOptions(reads=3000, platform="illumina", read_length=250)

    def well(name, expected=None, level=usual, yields=None, **faults):
        levels = np.full(len(usual), level, float)
        return SimulatedLibrary(
            Sample(name, None, expected), panel, levels, replace(options, **faults), yields
        )

    wells = [
        *(well(name) for name in GOOD),
        well("control", 0.5, level=0.5),
        well("blank", "blank", reads=4),
        well("poor", conversion=0.9),
        well("half", unconverted=0.5),
        well("dropout", yields=np.array([1.0, 1, 0, 1])),
        well("empty", reads=0),
        well("strays", reads=9),
        well("astray", reads=8000, off_target=0.6),
        well("swapped0", 0.0, level=1),
        well("swapped100", 1.0, level=0),
        well("dirty", "blank", reads=600),
    ]
    folder = tmp_path_factory.mktemp("plate")
    made = simulate_libraries(wells, folder / "in")
    bisulfy.run(made.reference, samples=made.sheet, amplicons=made.amplicons, output=folder / "out")
    return folder / "out"


def table(path):
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False).set_index("sample")


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_named_first(results, name):
    row = table(results / "samples.tsv").loc[name]
    assert row.status == FAULTS[name][0]
    assert FAULTS[name][1] in row.reasons.split(" | ")[0]


def test_every_other_sample_passes(results):
    samples = table(results / "samples.tsv").drop(list(FAULTS))
    assert samples.status.to_dict() == dict.fromkeys([*GOOD, "control", "blank"], "pass")


def test_a_failed_sample_keeps_its_counts_and_gives_no_labels(results):
    assert table(results / "sites.tsv").loc["poor"].methylated.astype(int).sum() > 0
    assert set(table(results / "labels.tsv").loc["poor"].label) == {"undetermined"}


def test_odd_names_are_kept_in_tables_and_are_text_in_the_page(results):
    for name in ("sites", "amplicons", "patterns", "labels"):
        assert set(GOOD) <= set(table(results / f"{name}.tsv").index)
    page = (results / "report.html").read_text()
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;" in page
    assert "simulated data" in page


@pytest.mark.parametrize("spike_in", [None, "lambda", "unused"])
@pytest.mark.parametrize("check", [True, False])
def test_taps_reads_fail_whatever_the_options(tmp_path, check, spike_in):
    rng = np.random.default_rng(4)
    bases = {name: random_sequence(rng, 200).decode() for name in ("gene", "lambda", "unused")}
    (tmp_path / "ref.fa").write_text("".join(f">{name}\n{bases[name]}\n" for name in bases))
    reads = [bases["gene"].replace("CG", "TG"), bases["lambda"]] * 50
    (tmp_path / "taps.fa").write_text("".join(f">r\n{read}\n" for read in reads))
    options = bisulfy.CallOptions(conversion_check=check, conversion_control=spike_in)
    samples = bisulfy.call(tmp_path / "ref.fa", tmp_path / "taps.fa", options=options).samples
    assert samples.status[0] == "fail"
    assert ("has no reads" if spike_in == "unused" else "TAPS") in samples.reasons[0]


def test_real_clones_with_one_unconverted_get_a_warning(public_data):
    folder = public_data / "reads/quma_sanger_gm9"
    clones = sorted(folder.glob("*_multi_fasta.txt.gz"))
    samples = bisulfy.call(folder / "sample_genome_fasta.txt.gz", clones).samples
    assert samples.status.tolist() == ["warn", "warn"]
    # In 16aabb, 4 of the 16 clones are off target, and one is a by-product.
    assert samples.reasons.str.contains("only 68.8% of the reads").tolist() == [True, False]
    assert samples.reasons.str.contains("largely unconverted").tolist() == [False, True]


def bisulfite(sequence, kept=()):
    """Convert every C but those that begin one of the `kept` patterns."""
    return re.sub("".join(f"(?!{pattern})" for pattern in kept) + "C", "T", sequence)


def with_substitutions(sequence, count):
    places = [match.start() for match in re.finditer("(?<!C)A", sequence)][6::3][:count]
    return "".join("G" if at in places else base for at, base in enumerate(sequence))


def verdict_of(folder, reads_of_odd, expected=None):
    """Call five sound amplicons at 25%, and one whose reads are made from its sequence."""
    rng = np.random.default_rng(5)
    bases = {name: random_sequence(rng, 260).decode() for name in ["odd", *"ABCDE"]}
    (folder / "ref.fa").write_text("".join(f">{name}\n{bases[name]}\n" for name in bases))
    reads = reads_of_odd(bases.pop("odd"))
    for sequence in bases.values():
        reads += [bisulfite(sequence, ["CG"])] * 100 + [bisulfite(sequence)] * 300
    (folder / "s.fa").write_text("".join(f">r{n}\n{read}\n" for n, read in enumerate(reads)))
    sheet = pd.DataFrame({"sample": ["s"], "reads": [str(folder / "s.fa")], "expected": [expected]})
    row = bisulfy.call(folder / "ref.fa", samples=sheet).samples.iloc[0]
    return row.status, row.reasons


@pytest.mark.parametrize(
    ("methylated", "remedy"),
    [
        (lambda odd: bisulfite(odd, ["CG", "C[ACT]G"]), "methylated outside CpG"),
        (lambda odd: bisulfite(with_substitutions(odd, 7), ["CG"]), "pseudogene"),
    ],
)
def test_one_doubtful_amplicon_is_named(tmp_path, methylated, remedy):
    status, reasons = verdict_of(
        tmp_path, lambda odd: [methylated(odd)] * 80 + [bisulfite(odd)] * 240
    )
    assert (status, reasons.count(" odd "), reasons.count("|")) == ("warn", 1, 0)
    assert remedy in reasons


@pytest.mark.parametrize(("methylated", "status"), [(100, "pass"), (240, "warn")])
def test_pcr_bias_at_one_amplicon_of_a_standard_is_named(tmp_path, methylated, status):
    def reads(odd):
        return [bisulfite(odd, ["CG"])] * methylated + [bisulfite(odd)] * (400 - methylated)

    given_status, reasons = verdict_of(tmp_path, reads, "25%")
    assert given_status == status
    assert status == "pass" or "in 1 of 6 amplicons: odd (60%); PCR bias" in reasons
