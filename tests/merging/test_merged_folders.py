"""Folders that were called apart must merge into what one `call` gives."""

import random
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from molecules import between_primers, converted, random_dna, write_fasta, write_fastq
from studies import assert_same_tables, call_each, edited, simulated

import bisulfy
from bisulfy import CallOptions, InputError, QualityOptions

RELEASED = Path(__file__).parents[1] / "examples" / "format-1-results"
GENES = {name: between_primers(random_dna(150, seed)) for seed, name in enumerate("ABC")}


@pytest.fixture(scope="module")
def plate(tmp_path_factory):
    """A plate whose verdicts hang on each other: standards with PCR bias, blanks, a thin well."""
    folder = tmp_path_factory.mktemp("plate")
    wells = {
        "tumour 1": (0.7, 120, "case,"), 'say "007"': (0.6, 120, "case,"),
        "007": (0.2, 120, "control,"), "NA": (0.3, 120, "control,"), "thin": (0.5, 1, "case,"),
        "water": (0, 0, ",blank"), "dirty": (0.5, 60, ",blank"),
        **{f"std{level}": (level / 100, 200, f",{level}%") for level in (0, 25, 50, 75, 100)},
    }  # fmt: skip
    files, rows = {}, ["sample,reads,group,expected,Status,age"]
    for age, (name, (level, depth, about)) in enumerate(wells.items()):
        reads = []
        for gene, bias in zip(GENES.values(), (1, 1, 0.4), strict=True):
            methylated = round(depth * bias * level / (bias * level + 1 - level))
            reads += [converted(gene, number < methylated) for number in range(depth)]
        files[name] = [write_fastq(folder / f"{name}.fq", reads)]
        cell = name.replace('"', '""')
        rows.append(f'"{cell}","{cell}.fq",{about},=ill,0{age}')
    (folder / "sheet.csv").write_text("\n".join(rows))
    reference = write_fasta(folder / "ref.fa", **GENES)
    bisulfy.call(reference, samples=folder / "sheet.csv", output=folder / "whole")
    return SimpleNamespace(
        reference=reference,
        files=files,
        sheet=folder / "sheet.csv",
        whole=folder / "whole",
        folders=call_each(reference, files, folder / "each"),
    )


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_plate_merges_into_one_call(plate, tmp_path, small_pieces, monkeypatch, in_pieces):
    if in_pieces:
        small_pieces(rows=150)
        monkeypatch.setattr("bisulfy.merging.stack.BLOCK_BYTES", 500)
    folders = random.Random(1).sample(plate.folders, len(plate.folders))
    result = bisulfy.merge(plate.reference, folders, samples=plate.sheet, output=tmp_path)
    assert_same_tables(tmp_path, plate.whole)
    # The test would be idle if the samples had been judged alike when alone.
    alone = {f.name: pd.read_table(f / "samples.tsv").status[0] for f in folders}
    together = result.samples.set_index("sample").status
    assert alone["water"] == "fail" != alone["dirty"]
    assert [together[name] for name in ("water", "dirty", "thin")] == ["pass", "fail", "fail"]
    assert result.sites.calibrated.notna().any()


def test_merged_folders_merge_again(plate, tmp_path):
    sheet = pd.read_csv(plate.sheet, dtype=str, keep_default_na=False)
    halves = [tmp_path / "first", tmp_path / "second"]
    for half, rows in zip(halves, (slice(7), slice(7, None)), strict=True):
        bisulfy.merge(plate.reference, plate.folders[rows], samples=sheet[rows], output=half)
    for number, again in enumerate([None, plate.sheet, plate.whole / "samples.tsv"]):
        bisulfy.merge(plate.reference, halves, samples=again, output=tmp_path / str(number))
        assert_same_tables(tmp_path / str(number), plate.whole)


def test_text_is_copied_around_a_sample_whose_verdict_changes(plate, tmp_path, monkeypatch):
    monkeypatch.setattr("bisulfy.merging.stack._LEAST_COPIED_ROWS", 1)
    sheet = pd.read_csv(plate.sheet, dtype=str, keep_default_na=False)[:7]
    sheet["reads"] = [str(plate.files[name][0]) for name in sheet["sample"]]
    bisulfy.call(plate.reference, samples=sheet, output=tmp_path / "whole")
    bisulfy.merge(plate.reference, plate.folders[:7], samples=sheet, output=tmp_path / "merged")
    assert_same_tables(tmp_path / "merged", tmp_path / "whole")


@pytest.mark.parametrize(
    ("library", "options"),
    [
        ({"platform": "illumina", "paired": True, "snps": 1.0, "pseudogenes": 0.4}, {}),
        ({"non_cpg": 0.3}, {"contexts": ("CHG", "GCH"), "methylated_control": "target3"}),
        ({"chemistry": "taps"}, {"chemistry": "taps", "conversion_control": "target1"}),
        ({"reads": 5100}, {}),
    ],
    ids=["alleles", "contexts", "taps", "too many reads for molecules.tsv"],
)
def test_other_libraries_merge_into_one_call(tmp_path, library, options):
    reference, files = simulated(tmp_path / "in", **library)
    options = CallOptions(**options)
    every = [path for paths in files.values() for path in paths]
    called = bisulfy.call(reference, every, output=tmp_path / "whole", options=options)
    folders = call_each(reference, files, tmp_path, options=options)
    bisulfy.merge(reference, folders, output=tmp_path / "merged")
    assert_same_tables(tmp_path / "merged", tmp_path / "whole")
    in_memory = bisulfy.merge(reference, folders)
    for view in ("sites", "samples", "amplicons", "patterns", "epialleles", "cycles"):
        pd.testing.assert_frame_equal(
            getattr(in_memory, view), getattr(called, view), check_dtype=False
        )


def test_the_result_outlives_its_files(plate, tmp_path):
    folders = [shutil.copytree(f, tmp_path / "in" / f.name) for f in plate.folders[2:4]]
    result = bisulfy.merge(plate.reference, folders, output=tmp_path / "in" / "out")
    shutil.rmtree(tmp_path / "in")
    assert list(result.sites["sample"].unique()) == ["007", "NA"]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text.rstrip(b"\n"),
        lambda text: text + b"\n\n",
        lambda text: text.replace(b"\t", b";").replace(b".", b","),
    ],
    ids=["Windows", "BOM", "empty lines", "semicolons"],
)
def test_tables_that_were_saved_again_give_the_same(plate, tmp_path, save):
    folder = plate.folders[0]
    for name in ("sites.tsv", "amplicons.tsv", "samples.tsv"):
        folder = edited(folder, tmp_path / name.removesuffix(".tsv"), name, save)
    inputs = [folder, *plate.folders[1:]]
    bisulfy.merge(plate.reference, inputs, samples=plate.sheet, output=tmp_path / "out")
    assert_same_tables(tmp_path / "out", plate.whole)


def test_the_thresholds_of_the_folders_hold(plate, cli, tmp_path):
    files = {name: plate.files[name] for name in ("007", "NA")}
    folders = call_each(plate.reference, files, tmp_path, quality=QualityOptions(warn_depth=500))
    for options, verdicts in (([], "0 pass, 2 warn"), (["--warn-depth", 5], "2 pass, 0 warn")):
        merged = cli(
            "merge", plate.reference, *folders, "-o", tmp_path / "out", "--force", *options
        )
        assert verdicts in merged.out


def test_a_released_folder_joins_new_ones_and_every_command_works(cli, tmp_path):
    reference, files = simulated(tmp_path / "in", RELEASED / "reference.fa", samples=1)
    bisulfy.call(reference, files["sample1"], output=tmp_path / "new")
    sheet = tmp_path / "sheet.csv"
    sheet.write_text("sample,group,merge_from\nlate,case,new\n")
    out = tmp_path / "out"
    merged = cli("merge", reference, RELEASED, tmp_path / "new", "--samples", sheet, "-o", out)
    assert "Warning" not in merged.err
    sites, old = (pd.read_table(folder / "sites.tsv") for folder in (out, RELEASED))
    pd.testing.assert_frame_equal(
        sites[sites["sample"] != "late"].reset_index(drop=True), old, check_dtype=False
    )
    assert list(pd.read_table(out / "samples.tsv").group) == ["case"] * 3 + ["normal"] * 2
    bisulfy.label(reference, out, output=out)
    assert set(bisulfy.compare(out).comparison.unit) == {"amplicon", "cpg"}
    bisulfy.export(out, "cpg-report")
    assert "late" in bisulfy.report(out).read_text()


def other_base(bases):
    at = bases.index("TA", 40)
    return bases[:at] + "A" + bases[at + 1 :]


@pytest.mark.parametrize(
    ("genes", "arguments", "message"),
    [
        ({"D": GENES["A"][::-1]}, {}, r"has the target 'D' \(D:1-200\), which .*007 lacks"),
        ({"B": GENES["B"] + "TT"}, {}, "has 'B' at B:1-202, and .*007 has it at B:1-200"),
        ({"B": GENES["B"].replace("CG", "CA", 1)}, {}, r"CpGs in 'B' \(B:1-200\), where .*ref.fa"),
        ({"C": other_base(GENES["C"])}, {}, "called on .*other.fa, whose bases in 'C' are not"),
        ({}, {"amplicons": pd.DataFrame({"amplicon": ["A", "B"]})}, "lacks the target 'C'"),
        (
            {},
            {"options": CallOptions(chemistry="taps")},
            "with --chemistry taps, and .*007 with --chemistry bisulfite",
        ),
        (
            {},
            {"options": CallOptions(methylated_control="C")},
            "with --methylated-control C, and .*007 without --methylated-control",
        ),
    ],
)
def test_a_difference_is_named(plate, tmp_path, genes, arguments, message):
    reference = write_fasta(tmp_path / "other.fa", **GENES | genes)
    bisulfy.call(reference, plate.files["NA"], output=tmp_path / "odd", **arguments)
    with pytest.raises(InputError, match=f"odd: .*{message}"):
        bisulfy.merge(
            plate.reference, [plate.folders[2], tmp_path / "odd"], output=tmp_path / "out"
        )
    assert not (tmp_path / "out").exists()


def test_the_reference_must_be_that_of_the_folders(plate, tmp_path):
    for genes, message in (
        ({"chrA": GENES["A"]}, "has no sequence 'A', only 'chrA'"),
        (GENES | {"B": GENES["B"][:90]}, "that sequence of .* has 90 bases"),
    ):
        with pytest.raises(InputError, match=message):
            bisulfy.merge(write_fasta(tmp_path / "wrong.fa", **genes), plate.folders[:2])


def test_options_that_can_shift_levels_are_pointed_out(plate, tmp_path, caplog):
    options = CallOptions(min_identity=0.8)
    bisulfy.call(plate.reference, plate.files["NA"], output=tmp_path, options=options)
    bisulfy.merge(plate.reference, [plate.folders[2], tmp_path])
    assert "was called with --min-identity 0.8, and" in caplog.text


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("sites.tsv", lambda text: text[:-40], "sites.tsv: is cut short"),
        (
            "amplicons.tsv",
            lambda text: text.replace(b"\t200\t", b"\tx\t"),
            "copy/amplicons.tsv, line 2",
        ),
        ("samples.tsv", lambda text: text.replace(b"\nNA\t", b"\nnew\t"), "rename samples with a"),
        ("run.json", lambda text: text.replace(b'"call"', b'"label"'), "has no run.json of a"),
    ],
)
def test_a_damaged_folder_is_refused(plate, tmp_path, name, change, message):
    damaged = edited(plate.folders[3], tmp_path / "copy", name, change)
    with pytest.raises(InputError, match=message):
        bisulfy.merge(plate.reference, [plate.folders[2], damaged])


def test_an_input_is_never_replaced_or_taken_twice(plate, cli):
    first, second = plate.folders[2:4]
    assert (
        "is an input" in cli("merge", plate.reference, first, second, "-o", first, "--force").error
    )
    twice = cli("merge", plate.reference, first, first / "sites.tsv", "-o", first / "out")
    assert "given twice" in twice.error


def test_pools_merge_into_one_call(tmp_path):
    sheets = []
    for run in ("a", "b"):
        reference, _ = simulated(tmp_path / run, barcodes=1, reads=100)
        sheet = pd.read_table(tmp_path / run / "samples.tsv")
        sheets.append(
            sheet.assign(sample=run + sheet["sample"], reads=f"{tmp_path / run}/" + sheet.reads)
        )
        bisulfy.call(reference, samples=sheets[-1], output=tmp_path / f"{run}-out")
    called = bisulfy.call(reference, samples=pd.concat(sheets), output=tmp_path / "whole")
    bisulfy.merge(reference, [tmp_path / "a-out", tmp_path / "b-out"], output=tmp_path / "merged")
    assert len(called.pools) == 2
    assert_same_tables(tmp_path / "merged", tmp_path / "whole")
