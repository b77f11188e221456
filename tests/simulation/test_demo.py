from dataclasses import replace

import pandas as pd
import pytest

import bisulfy
from bisulfy.simulation.files import read_demo_table
from bisulfy.simulation.kim import DISFAVOURED, FAVOURED, design_demo


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return bisulfy.demo(output=tmp_path_factory.mktemp("demo"))


@pytest.fixture
def short_demo(monkeypatch):
    """Cuts the demo down to one sample of a few reads."""
    library = design_demo()[0]
    short = replace(library, options=replace(library.options, reads=20))
    monkeypatch.setattr("bisulfy.pipeline.demo.design_demo", lambda: [short])


def test_only_the_spoiled_sample_fails(result):
    samples = result.samples.set_index("sample")
    assert samples["reads"].sum() == 294_631
    assert samples.query("status != 'pass'")["status"].to_dict() == {"bloodC": "fail"}
    assert samples["conversion"]["bloodC"] == pytest.approx(0.9, abs=0.005)


def test_it_ends_with_its_distance_from_the_known_answer(result):
    sound = (table.query("sample != 'bloodC'") for table in (result.sites, result.truth))
    score = bisulfy.score(*sound)
    assert score.rmse < 0.2
    assert score.kept > 0.98
    assert str(result).endswith(str(score))
    assert "simulated" in str(result)
    assert list(result.accuracy["sample"]) == list(result.samples["sample"])


def test_labels_agree_with_the_planted_levels(result):
    labels = result.labels.merge(result.truth, on=["sample", "contig", "pos"])
    assert labels.query("label == 'susceptible'")["planted"].min() > 0.5
    assert labels.query("label == 'resistant'")["planted"].quantile(0.99) < 0.01
    assert result.flanks["label"].value_counts()[["susceptible", "resistant"]].min() > 100


def test_the_planted_preference_is_found(result):
    def matches(flank, context):
        return sum(a == b for a, b in zip(flank[10:20], context, strict=True))

    preference = [matches(f, FAVOURED) - matches(f, DISFAVOURED) for f in result.flanks["flank"]]
    means = pd.Series(preference).groupby(result.flanks["label"]).mean()
    assert means["susceptible"] > means["resistant"] + 1
    assert result.scores.query("folds == 'grouped'")["auroc"].max() > 0.8


def test_groups_differ_where_that_was_planted(result):
    amplicons = read_demo_table("amplicons.tsv").to_pandas()
    planted = set(amplicons.query("tumour != normal")["gene"])
    found = set(result.comparison.query("pos.isna() and q < 0.05")["amplicon"])
    assert len(found & planted) >= 10
    assert len(found - planted) <= 1


@pytest.mark.usefixtures("short_demo")
def test_a_second_demo_replaces_the_first_and_nothing_else(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("demo").status == 0
    notes = [tmp_path / "demo" / "notes.txt", tmp_path / "demo" / "input" / "notes.txt"]
    for path in notes:
        path.write_text("mine")
    assert cli("demo").status == 0
    assert [path.read_text() for path in notes] == ["mine", "mine"]


@pytest.mark.usefixtures("short_demo")
@pytest.mark.parametrize("name", ["sites.tsv", "accuracy.tsv", "input/reference.fa"])
def test_a_users_file_of_the_same_name_is_never_replaced(cli, tmp_path, name):
    (tmp_path / "input").mkdir()
    (tmp_path / name).write_text("mine")
    for _ in range(2):
        assert "--force" in cli("demo", "-o", tmp_path).error
    assert (tmp_path / name).read_text() == "mine"


def test_a_users_results_are_refused_before_anything_is_written(cli, tmp_path):
    cli("simulate", "-o", tmp_path, "--reads", 1)
    assert "not the demo's" in cli("demo", "-o", tmp_path).error
    assert not (tmp_path / "input").exists()
