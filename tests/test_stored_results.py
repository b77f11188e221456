"""A result folder of each released format must open, whole, for ever."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import bisulfy

FOLDERS = sorted((Path(__file__).parent / "examples").glob("format-*-results"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "results")


def test_it_can_be_labelled_again(stored):
    labels = bisulfy.label(
        stored / "reference.fa", stored, options=bisulfy.LabelOptions(rule="extremes")
    ).labels
    assert labels.label.tolist() == pd.read_table(stored / "labels.tsv").label.tolist()


def test_it_can_be_compared_exported_and_reported(stored):
    before = pd.read_table(stored / "comparison.tsv")
    comparison = bisulfy.compare(stored, force=True).comparison
    # Format 1 pooled an amplicon's calls, without evening out the groups' coverage of its CpGs.
    for unit, within in (("cpg", 1e-5), ("amplicon", 2e-4)):
        now, then = (rows.difference[rows.unit == unit].tolist() for rows in (comparison, before))
        assert now == pytest.approx(then, abs=within, nan_ok=True)

    bisulfy.export(stored, "matrix", output=stored / "levels.tsv")
    sites = pd.read_table(stored / "sites.tsv")
    levels = pd.read_table(stored / "levels.tsv")
    for sample, rows in sites.groupby("sample"):
        assert levels[sample].tolist() == pytest.approx(rows.level.tolist(), nan_ok=True)

    page = bisulfy.report(stored).read_text()
    assert all(name in page for name in sites["sample"].unique())


def test_a_later_format_is_refused(cli, stored):
    record = stored / "run.json"
    record.write_text(record.read_text().replace('"format_version": ', '"format_version": 99'))
    assert "upgrade" in cli("report", stored).error
