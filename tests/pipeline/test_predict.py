import gzip
import io
import json
import re
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyBigWig
import pytest
from flank_tables import overlapping_sites, random_bases, unrelated_sites

import bisulfy
from bisulfy.models import scanning, surroundings
from bisulfy.models.catalogue import make_model
from bisulfy.models.regions import regions_by_sequence
from bisulfy.options.base import DEFAULT_SEED
from bisulfy.options.models import STORABLE_MODELS

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL = EXAMPLES / "format-1.model"
QUICK = bisulfy.TrainOptions(folds=2)


def write_fasta(path, **sequences):
    path.write_text("".join(f">{name}\n{bases}\n" for name, bases in sequences.items()))
    return path


@pytest.fixture
def genome(tmp_path):
    rng = np.random.default_rng(0)
    sequences = {
        "chr1": "CG" + random_bases(rng, 1500) + "N" * 50 + random_bases(rng, 500).lower() + "CG",
        "007": "ACGT",
        "none": "ACCTAG",
        "NA": random_bases(rng, 300),
    }
    return write_fasta(tmp_path / "genome.fa", **sequences), sequences


def plain_flanks(sequences, width):
    return {
        (name, cpg.start() + 1): padded[cpg.start() + 1 : cpg.start() + 1 + width]
        for name, bases in sequences.items()
        for padded in ["N" * (width // 2) + bases.upper() + "N" * width]
        for cpg in re.finditer("CG", bases.upper())
    }


@pytest.mark.parametrize("name", STORABLE_MODELS)
def test_a_stored_model_predicts_as_its_estimator(name, genome, tmp_path):
    fasta, sequences = genome
    sites = unrelated_sites(41, width=100, signal=0.3)
    options = bisulfy.TrainOptions(model=name, folds=2, word_length=4, start_words=40)
    bisulfy.train(sites, output=tmp_path / "model", options=options)
    found = bisulfy.predict(tmp_path / "model", fasta).predictions

    settings = {"words": {"k": 4}, "selected-words": {"k": 4, "start": 40, "cv": 2}}
    estimator = make_model(name, DEFAULT_SEED).set_params(**settings.get(name, {}))
    estimator.fit(sites["flank"], sites["label"])
    expected = plain_flanks(sequences, 100)
    flanks = list(expected.values())
    assert list(zip(found["contig"], found["pos"], strict=True)) == list(expected)
    assert list(found["label"]) == list(estimator.predict(flanks))
    if hasattr(estimator, "predict_proba"):
        probability = estimator.predict_proba(flanks)[:, 1]
        np.testing.assert_allclose(found["probability"], probability, atol=1e-4)
    else:
        in_order = found["probability"].to_numpy()[np.argsort(estimator.decision_function(flanks))]
        assert (np.diff(in_order) >= 0).all()
        assert in_order[0] < 0.5 < in_order[-1]


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_the_example_models_still_predict_the_same_without_scikit_learn(name, tmp_path):
    script = (
        "import sys; from bisulfy.cli.main import invoke; "
        "sys.modules['sklearn'] = sys.modules['pandas'] = None; sys.exit(invoke())"
    )
    command = ["predict", EXAMPLES / f"{name}.model", EXAMPLES / f"{name}.fa"]
    command += ["-o", tmp_path / "found.tsv"]
    subprocess.run([sys.executable, "-c", script, *command], check=True)
    found, expected = (
        pd.read_csv(path, sep="\t") for path in (tmp_path / "found.tsv", EXAMPLES / f"{name}.tsv")
    )
    pd.testing.assert_frame_equal(found, expected, atol=2e-4)


def test_train_records_the_scores_of_evaluate_and_predict_shows_them(cli, genome, tmp_path):
    sites = unrelated_sites(60, signal=0.4)
    sites.to_csv(tmp_path / "liver.csv", index=False)
    trained = cli("train", tmp_path / "liver.csv", "-o", tmp_path / "model", "--folds", 2)
    predicted = cli("predict", tmp_path / "model", genome[0], "-o", tmp_path / "out.tsv")

    options = bisulfy.EvaluateOptions(model=("boost",), folds=2)
    scores = bisulfy.evaluate(sites, options=options).scores.set_index("folds").loc["grouped"]
    regions = regions_by_sequence(sites["flank"]).max() + 1
    for shown in (trained.out, predicted.out):
        assert f"liver.csv: 30 susceptible and 30 resistant CpGs in {regions} regions" in shown
        assert f"accuracy {scores['accuracy']:.1%}" in shown
        assert f"AUROC {scores['auroc']:.3f}" in shown
    assert "What matters most" in trained.out


def test_a_description_is_stored_and_shown(cli, genome, tmp_path):
    unrelated_sites(20).to_csv(tmp_path / "sites.csv", index=False)
    command = ("train", tmp_path / "sites.csv", "-o", tmp_path / "model", "--model", "bayes")
    assert "up to 300 characters" in cli(*command, "--description", "x" * 301).error
    assert "with --description" in cli(*command).out
    assert "--description" not in cli(*command, "--force", "--description", " mouse\nβ cells").out
    assert bisulfy.TrainedModel.load(tmp_path / "model").card.description == "mouse β cells"
    assert "bayes for mouse β cells, " in str(bisulfy.predict(tmp_path / "model", genome[0]))
    assert bisulfy.TrainedModel.load(MODEL).card.description == ""


@pytest.mark.parametrize(
    ("accuracy", "low", "auroc_low", "warning"),
    [
        (0.9, 0.85, 0.8, None),
        (0.7, 0.65, 0.6, "are no better than guessing"),
        (0.85, 0.78, 0.8, "rule out chance"),
        (0.9, 0.85, 0.5, "rule out chance"),
        (0.9, None, None, "too few regions to tell"),
    ],
)
def test_a_model_warns_unless_it_surely_beats_guessing(accuracy, low, auroc_low, warning):
    model = bisulfy.TrainedModel.load(MODEL)
    scores = {"accuracy": accuracy, "accuracy_low": low, "auroc_low": auroc_low, "majority": 0.8}
    model = replace(model, card=replace(model.card, scores=model.card.scores | scores))
    assert warning in model.describe()[-1] if warning else model.warning is None


def test_a_title_without_its_mark_shifts_no_prediction(tmp_path):
    (tmp_path / "genes.txt").write_text("BRCA1\nACCGTACCATTAGG\n\nMGMT\nCGCCATTAGGACCA\n")
    found = bisulfy.predict(MODEL, tmp_path / "genes.txt").predictions
    assert found[["contig", "pos"]].to_numpy().tolist() == [["BRCA1", 3], ["MGMT", 1]]


def test_a_model_is_the_same_bytes_whatever_the_threads(tmp_path):
    sites = unrelated_sites(80, signal=0.3)
    for threads in (1, 3):
        bisulfy.train(sites, output=tmp_path / str(threads), options=QUICK, threads=threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_random_folds_are_never_passed_off_as_grouped():
    result = bisulfy.train(overlapping_sites(2, 12, 30, 4), options=QUICK)
    assert result.model.card.scores == {}
    assert "no grouped scores" in str(result)


def test_a_few_amplicons_give_a_score_without_an_interval(genome, tmp_path):
    sites = unrelated_sites(60).assign(contig=["a", "b", "c"] * 20, pos=range(100, 160))
    bisulfy.train(sites, output=tmp_path / "model")
    assert "(too few regions for an interval)" in str(
        bisulfy.predict(tmp_path / "model", genome[0])
    )


def test_train_says_what_it_lacks_and_leaves_no_file(cli, tmp_path):
    unrelated_sites(8).to_csv(tmp_path / "few.csv", index=False)
    command = ("train", tmp_path / "few.csv", "-o", tmp_path / "model")
    assert "--folds 4" in cli(*command).error
    assert "'alignment' is not one of" in cli(*command, "--model", "alignment").error
    assert "--word-length must be at most 6" in cli(*command, "--word-length", 7).error
    assert [path.name for path in tmp_path.iterdir()] == ["few.csv"]


def test_predictions_do_not_depend_on_how_the_work_is_cut(genome, tmp_path, monkeypatch):
    fasta, sequences = genome
    whole = bisulfy.predict(MODEL, fasta).predictions
    known = [1 - flank.count("N") / 1000 for flank in plain_flanks(sequences, 1000).values()]
    np.testing.assert_allclose(whole["known"], known)
    monkeypatch.setattr(surroundings, "CHUNK_BASES", 37)
    monkeypatch.setattr(scanning, "BATCH_BASES", 3000)
    for threads in (1, 3):
        result = bisulfy.predict(MODEL, fasta, output=tmp_path / f"{threads}.gz", threads=threads)
        pd.testing.assert_frame_equal(result.predictions, whole, atol=2e-4)
    assert (tmp_path / "1.gz").read_bytes() == (tmp_path / "3.gz").read_bytes()
    assert b"\n007\t2\t" in gzip.decompress((tmp_path / "1.gz").read_bytes())


def test_regions_give_each_of_their_cpgs_once_with_its_whole_flank(genome, tmp_path):
    bed = tmp_path / "regions.bed"
    bed.write_text("NA\t0\t100\n1\t700\t900\n1\t0\t1\n1\t600\t800\n1\t650\t700\n007\t2\t4\n")
    whole = bisulfy.predict(MODEL, genome[0]).predictions
    expected = whole.query(
        "contig == 'chr1' and (pos == 1 or 600 < pos <= 900) or contig == 'NA' and pos <= 100"
    )
    found = bisulfy.predict(MODEL, genome[0], regions=bed).predictions
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), atol=2e-4)


@pytest.mark.parametrize("name", ["p.bw", "p.bigWig", "p.bedGraph", "p.bg.gz", "p.csv"])
def test_the_ending_names_the_format(name, genome, tmp_path):
    fasta, sequences = genome
    table = bisulfy.predict(MODEL, fasta).predictions
    result = bisulfy.predict(MODEL, fasta, output=(path := tmp_path / name))
    pd.testing.assert_frame_equal(result.predictions, table)
    if name == "p.csv":
        assert path.read_text().startswith("contig,pos,probability,label,known\nchr1,1,")
        return
    if name in ("p.bw", "p.bigWig"):
        with pyBigWig.open(str(path)) as track:
            assert track.chroms() == {n: len(s) for n, s in sequences.items() if n != "none"}
            rows = [(n, *row) for n in ("chr1", "007", "NA") for row in track.intervals(n)]
    else:
        rows = pd.read_table(path, header=None, dtype={0: str}, keep_default_na=False).to_numpy()
    contigs, starts, ends, values = zip(*rows, strict=True)
    assert list(contigs) == list(table["contig"])
    assert list(starts) == list(table["pos"] - 1)
    assert list(ends) == list(table["pos"] + 1)
    np.testing.assert_allclose(values, table["probability"], atol=1e-6)


def test_an_unknown_ending_and_an_empty_bigwig_are_refused(cli, genome, tmp_path):
    for name in ("p.bed", "p.bw.gz", "p.parquet"):
        assert "no known format" in cli("predict", MODEL, genome[0], "-o", tmp_path / name).error
    fasta = write_fasta(tmp_path / "none.fa", none="ACCTAG")
    assert "no CpG" in cli("predict", MODEL, fasta, "-o", tmp_path / "p.bw").error
    assert {path.suffix for path in tmp_path.iterdir()} == {".fa"}


def test_a_sequence_without_cpgs_gives_a_header(cli, tmp_path):
    fasta = write_fasta(tmp_path / "none.fa", none="ACCTAG")
    assert "no CpG" in cli("predict", MODEL, fasta, "-o", tmp_path / "out.tsv").out
    assert (tmp_path / "out.tsv").read_text() == "contig\tpos\tprobability\tlabel\tknown\n"
    assert bisulfy.predict(MODEL, fasta).predictions.empty


def test_bad_input_gets_one_line_and_leaves_no_table(cli, genome, tmp_path):
    fasta, sequences = genome
    output = tmp_path / "out" / "predictions.tsv"
    converted = re.sub("C(?!G)", "T", sequences["NA"])
    late = write_fasta(tmp_path / "late.fa", fine=sequences["chr1"], clone=converted)
    (tmp_path / "regions.bed").write_text("chr2\t0\t10\n")
    assert "'clone' reads as bisulfite-converted" in cli("predict", MODEL, late, "-o", output).error
    assert "is not a model" in cli("predict", fasta, MODEL, "-o", output).error
    assert "is an input" in cli("predict", MODEL, fasta, "-o", fasta, "--force").error
    elsewhere = cli("predict", MODEL, fasta, "-o", output, "--regions", tmp_path / "regions.bed")
    assert "'chr2' is not in the reference" in elsewhere.error
    assert not list(output.parent.iterdir())


def test_a_damaged_model_is_refused_or_unharmed(tmp_path):
    rng = np.random.default_rng(0)
    content, intact = MODEL.read_bytes(), bisulfy.TrainedModel.load(MODEL)
    flanks = rng.integers(0, 4, (4, 1000), np.uint8)
    damaged = [content[:end] for end in (0, 1, 100, len(content) // 2, len(content) - 1)]
    # Most of the zip's structure lies in its last bytes.
    for at in [*rng.integers(len(content), size=100), *rng.integers(-500, 0, 200)]:
        damaged.append(changed := bytearray(content))
        changed[at] ^= 1 << int(rng.integers(8))
    refused = 0
    for changed in damaged:
        (tmp_path / "model").write_bytes(changed)
        try:
            model = bisulfy.TrainedModel.load(tmp_path / "model")
        except bisulfy.InputError:
            refused += 1
        else:
            assert model.card == intact.card
            assert (model.log_odds(flanks) == intact.log_odds(flanks)).all()
    assert refused > len(damaged) / 2


def as_npy(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


@pytest.mark.parametrize(
    ("card", "members", "message"),
    [
        ({"format_version": 3}, {}, "later bisulfy"),
        ({"width": 30}, {}, "is damaged"),
        ({"width": 10**12}, {}, "is damaged"),
        ({"form": "forest"}, {}, "is damaged"),
        ({"scores": {"accuracy": "high"}}, {}, "is damaged"),
        ({}, {"weights.npy": as_npy(np.zeros(3))}, "is damaged"),
        ({}, {"intercept.npy": as_npy([np.nan])}, "is damaged"),
        ({}, {"intercept.npy": as_npy(np.array([1.0], object))}, "is damaged"),
    ],
)
def test_a_sound_zip_with_unsound_content_is_refused(card, members, message, tmp_path):
    with zipfile.ZipFile(MODEL) as old, zipfile.ZipFile(tmp_path / "model", "w") as new:
        members |= {"model.json": json.dumps(json.loads(old.read("model.json")) | card)}
        for name in old.namelist():
            new.writestr(name, members.get(name) or old.read(name))
    with pytest.raises(bisulfy.InputError, match=message):
        bisulfy.TrainedModel.load(tmp_path / "model")
