"""Sanger traces of clones and of PCR products, simulated and real."""

import struct

import numpy as np
import pytest
from molecules import converted, counts, cpgs, random_dna, write_fasta

import bisulfy

GENE = random_dna(240, 8)
SPACING = 12


def write_trace(path, levels, backwards=False, noise=0.04, overlaid=0):
    """An ABIF file of a product with these levels at its CpGs, and junk over its first bases."""
    rng = np.random.default_rng(1)
    heights = np.array([[base == dye for base in converted(GENE)] for dye in "ACGT"], float)
    places = np.array(cpgs(GENE)) - 1
    heights[1, places], heights[3, places] = levels, 1 - np.asarray(levels)
    heights = heights[::-1, ::-1] if backwards else heights
    heights += rng.uniform(0, noise, heights.shape)
    heights[:, :overlaid] += rng.uniform(0, 1.2, (4, overlaid))
    centres = SPACING * np.arange(1, len(GENE) + 1)
    shapes = np.exp(-(((np.arange(centres[-1] + SPACING) - centres[:, None]) / 3) ** 2))
    signals = (1000 * heights @ shapes).astype(">i2")
    called = "".join("ACGT"[dye] for dye in heights.argmax(axis=0))
    entries = [
        (b"PBAS", 2, 2, called.encode()),
        (b"PCON", 2, 2, bytes([8] * overlaid + [45] * (len(GENE) - overlaid))),
        (b"PLOC", 2, 4, centres.astype(">i2").tobytes()),
        (b"FWO_", 1, 2, b"GATC"),
        *(
            (b"DATA", 9 + n, 4, signals["ACGT".index(dye)].tobytes())
            for n, dye in enumerate("GATC")
        ),
    ]
    body, directory = b"", b""
    for name, number, kind, data in entries:
        size = kind // 2
        place = struct.pack(">I", 128 + len(body)) if len(data) > 4 else data
        fields = name, number, kind, size, len(data) // size, len(data), place, 0
        directory += struct.pack(">4sIHHII4sI", *fields)
        body += data
    root = b"tdir", 1, 1023, 28, len(entries), len(directory), 128 + len(body)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(struct.pack(">4sH4sIHHIII", b"ABIF", 101, *root).ljust(128) + body + directory)
    return path


@pytest.fixture
def reference(tmp_path):
    return write_fasta(tmp_path / "ref.fa", gene=GENE)


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("noise", [0, 0.04, 0.25])
def test_a_clone_keeps_every_call(tmp_path, reference, backwards, noise):
    states = np.arange(len(cpgs(GENE))) % 2
    result = bisulfy.call(reference, write_trace(tmp_path / "a.ab1", states, backwards, noise))
    assert counts(result) == {at: (s, 1 - s) for at, s in zip(cpgs(GENE), states, strict=True)}
    assert "mixed" not in result.samples.reasons.fillna("").item()


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("level", [0.15, 0.4, 0.6, 0.85])
def test_a_pcr_product_gives_no_calls_and_says_why(tmp_path, reference, backwards, level):
    result = bisulfy.call(reference, write_trace(tmp_path / "a.ab1", level, backwards))
    assert (counts(result), result.samples.status.item()) == ({}, "fail")
    assert "mixed peaks" in result.samples.reasons.item()
    assert "too short" not in result.samples.reasons.item()


@pytest.mark.parametrize("state", [0, 1])
def test_one_mixed_cpg_alone_is_not_called(tmp_path, reference, state):
    levels = np.full(len(cpgs(GENE)), float(state))
    levels[4] = abs(state - 0.3)
    found = counts(bisulfy.call(reference, write_trace(tmp_path / "a.ab1", levels)))
    assert found == {at: (state, 1 - state) for at in cpgs(GENE) if at != cpgs(GENE)[4]}


@pytest.mark.parametrize("state", [0, 1])
def test_an_overlaid_start_is_cut_off(tmp_path, reference, state):
    found = counts(bisulfy.call(reference, write_trace(tmp_path / "a.ab1", state, overlaid=70)))
    assert {at for at in cpgs(GENE) if at > 72} <= set(found) <= set(range(60, 240))
    assert set(found.values()) == {(state, 1 - state)}


def test_a_mixed_colony_among_clones_is_left_out(tmp_path, reference):
    for number, level in enumerate([1, 1, 1, 0, 0.7]):
        write_trace(tmp_path / "clones" / f"{number}.ab1", level)
    result = bisulfy.call(reference, tmp_path / "clones")
    assert set(counts(result).values()) == {(3, 1)}
    assert result.samples.status.item() == "warn"
    assert "1 trace" in result.samples.reasons.item()


def test_real_pcr_products_give_no_false_levels(public_data):
    folder = public_data / "reads/absp_direct_sanger"
    result = bisulfy.call(folder / "CDH1_sequence.fasta", sorted(folder.glob("*.ab1")))
    header, *rows = (folder / "CDH1_methylation_table_replicates.csv").read_text().splitlines()
    # The reference begins at chr16:68770940.
    places = [int(name.split("-")[0][-8:]) - 68_770_939 for name in header.split()[:-2]]
    absp = {row.split('"')[1]: row.split('"')[2].split() for row in rows}
    called = result.sites.dropna(subset="level")
    assert len(called) > 10
    for row in called.itertuples():
        name = "High methylated DNA 1" if "High" in row.sample else "Low methylated DNA 2"
        level = dict(zip(places, absp[name], strict=False)).get(row.pos, "NA")
        assert level == "NA" or abs(float(level) / 100 - row.level) < 0.15
    mixed = result.samples.reasons.str.contains("mixed peaks")
    assert mixed.tolist() == [False, True, True, False]
