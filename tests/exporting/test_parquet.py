import random
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from bisulfy import LabelOptions, RegionKFold, export, label

EXTREMES = LabelOptions(rule="extremes")
# Methylated and unmethylated reads: susceptible, resistant, between, and too few.
COUNTS = [(19, 1), (30, 0), (0, 12), (1, 40), (9, 9), (2, 0)]


@pytest.fixture
def study(tmp_path):
    """A contig of 1.2 Mb with a CpG about every 250 bases, and three samples' counts there."""
    chance = random.Random(0)
    between = ("".join(chance.choices("ACGT", k=chance.randrange(500))) for _ in range(4800))
    bases = "CG".join(part.replace("CG", "CA") for part in between)
    (tmp_path / "ref.fa").write_text(f">chr1\n{bases}\n")
    rows = [
        (sample, "chr1", found.start() + 1, *chance.choice(COUNTS))
        for sample in ("a", "b", "control")
        for found in re.finditer("CG", bases)
    ]
    (tmp_path / "sheet.csv").write_text("sample,group,expected\na,x,\nb,y,\ncontrol,,1\n")
    return pd.DataFrame(rows, columns=["sample", "contig", "pos", "methylated", "unmethylated"])


def labelled(tmp_path, counts, **arguments):
    folder = tmp_path / "out"
    label(tmp_path / "ref.fa", counts, output=folder, **{"options": EXTREMES} | arguments)
    return folder


def as_cov(tmp_path, study):
    """Each sample's file has another spelling of the contig, and its reads on both strands."""
    for sample, own in study.groupby("sample"):
        lines = (
            f"1\t{at}\t{at}\t{100 * m / (m + u)}\t{m}\t{u}\n"
            for _, _, pos, all_m, all_u in own.itertuples(index=False)
            for at, m, u in [
                (pos, all_m // 2, all_u // 2),
                (pos + 1, -(-all_m // 2), -(-all_u // 2)),
            ]
            if m + u
        )
        (path := tmp_path / f"{sample}.cov").write_text("".join(lines))
        yield path


def assert_pooled(table, study, voters):
    depth = study.methylated + study.unmethylated
    level = study.methylated / depth
    voted = study["sample"].isin(voters) & (depth >= 10) & ((level >= 0.9) | (level <= 0.1))
    sums = study.assign(depth=depth)[voted].groupby("pos")[["methylated", "depth"]].sum()
    sums = sums.loc[table.pos]
    assert table.depth.tolist() == sums.depth.tolist()
    np.testing.assert_allclose(table.level, sums.methylated / sums.depth)


@pytest.mark.parametrize("in_pieces", [False, True])
def test_sites_have_their_voters_reads_and_folds_that_do_not_leak(
    study, tmp_path, small_pieces, in_pieces, monkeypatch
):
    folder = labelled(tmp_path, list(as_cov(tmp_path, study)), samples=tmp_path / "sheet.csv")
    if in_pieces:
        monkeypatch.setattr("bisulfy.exporting.flanks._GROUP_BASES", 70_000)
        small_pieces(rows=1000, block_bytes=50_000)
    result = export(folder, "parquet")
    table, flanks = pd.read_parquet(result.files[0]), pd.read_table(folder / "flanks.tsv")
    assert list(table) == [*flanks, "level", "depth", "region", "fold"]
    assert_pooled(table, study, ["a", "b"])
    kept = flanks.pos.isin(table.pos)
    assert table[list(flanks)].values.tolist() == flanks[kept].values.tolist()

    folds = np.empty(len(flanks), int)
    splits = RegionKFold(sites=flanks.assign(pos=flanks.pos - 1)).split(flanks.flank, flanks.label)
    for fold, (_, tested) in enumerate(splits):
        folds[tested] = fold
    assert table.fold.tolist() == folds[kept].tolist()
    assert (table.fold.nunique(), table.groupby("region").fold.nunique().max()) == (10, 1)
    near = abs(flanks.pos.to_numpy()[:, None] - flanks.pos.to_numpy()) <= 1000
    would_leak = (near & (folds[:, None] != folds)).any(axis=1)
    assert kept.tolist() == (~would_leak).tolist()
    assert f"Left out {would_leak.sum()} sites within 1,000 bases" in str(result)


def test_a_moved_folder_finds_its_own_sites_and_groups(study, tmp_path):
    (tmp_path / "out").mkdir()
    study.to_csv(tmp_path / "out/sites.tsv", sep="\t", index=False)
    shutil.copy(tmp_path / "sheet.csv", tmp_path / "out/samples.tsv")
    folder = labelled(tmp_path, tmp_path / "out", options=LabelOptions(rule="extremes", group="y"))
    (path,) = export(folder.rename(tmp_path / "moved"), "parquet").files
    assert_pooled(pd.read_parquet(path), study, ["b"])


@pytest.mark.parametrize("loss", ["removed", "changed", "a frame"])
def test_without_the_counts_levels_are_empty_and_the_summary_says_why(study, tmp_path, loss):
    path = next(as_cov(tmp_path, study))
    folder = labelled(tmp_path, study if loss == "a frame" else path)
    if loss == "changed":
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:100]))
    else:
        path.unlink()
    result = export(folder, "parquet", output=tmp_path / "a.parquet")
    table = pd.read_parquet(tmp_path / "a.parquet")
    assert table[["level", "depth"]].isna().all(axis=None)
    assert table.fold.nunique() == 10
    assert "Level and depth are empty" in str(result)


def test_flanks_without_positions_are_grouped_by_their_overlap(tmp_path):
    chance = random.Random(0)
    flanks = ["CG".join("".join(chance.choices("ACGT", k=30)) for _ in "ab") for _ in range(20)]
    labels = ["susceptible", "resistant"] * 20
    table = pd.DataFrame({"label": labels, "flank": flanks * 2})
    table.to_csv(tmp_path / "flanks.tsv", sep="\t", index=False)
    found = pd.read_parquet(export(tmp_path, "parquet").files[0])
    assert found.fold[:20].tolist() == found.fold[20:].tolist()
    assert found.region.nunique() == 20
