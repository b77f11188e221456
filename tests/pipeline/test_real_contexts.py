"""Cytosines outside CpG in public data, against the calls of those who published it."""

from collections import Counter

import pandas as pd
import pytest

import bisulfy


def letters(molecules, column, sites):
    """A row for each molecule that has a pattern, and a column for each position."""
    patterns = molecules.set_index("name")[column].dropna()
    return pd.DataFrame(map(list, patterns), patterns.index, sites.pos)


def test_arabidopsis_has_bs_seekers_levels_in_three_contexts(public_data):
    folder = public_data / "reads" / "meh_arabidopsis"
    options = bisulfy.CallOptions(contexts=("CHG", "CHH"))
    result = bisulfy.call(
        folder / "tair10_from_XG.fa.gz", folder / "AT31_40kb.bam", options=options
    )
    rows = pd.concat([result.sites.assign(context="CG"), result.cytosines])
    totals = rows.groupby(["contig", "context"])[["methylated", "unmethylated"]].sum()
    # BS-Seeker2's tags count copies, biased ends, and the overlap of mates twice.
    expected = [0.302, 0.019, 0.012, 0.654, 0.325, 0.061]
    assert (totals.methylated / totals.sum(axis=1)).tolist() == pytest.approx(expected, abs=0.01)
    assert result.samples.unconverted.tolist() == [0]
    assert result.samples.status.tolist() != ["fail"]


def test_nome_clones_have_nomeplots_calls(public_data):
    folder = public_data / "reads" / "nomeplot_wnt1"
    result = bisulfy.call(folder / "Wnt1-Reference-Genomic.txt", folder / "Wnt1")
    # NOMePlot's reference began 169 bases earlier, and its rows have no names.
    theirs = pd.concat(
        [pd.read_csv(folder / name, index_col=0) for name in ("df_end.csv", "df_exo.csv")], axis=1
    ).rename(columns=lambda pos: int(pos) - 169)
    theirs = theirs.map("UM".__getitem__)
    ours = pd.concat(
        [
            letters(result.molecules, "pattern", result.sites),
            letters(result.molecules, "gpc_pattern", result.cytosines),
        ],
        axis=1,
    )
    assert result.cytosines.pos.isin(theirs.columns).all()
    ours = ours.loc[:, (ours != ".").any()]
    assert ours.shape == (16, 6 + 19)
    # This clone has a G after the GpC, and so a GCG.
    assert ours.at["Wnt1-seq3", 73] == "."
    ours.at["Wnt1-seq3", 73] = "U"
    assert Counter(map(tuple, ours.values)) == Counter(map(tuple, theirs[ours.columns].values))
    # The other two GpCs lie within a primer's length of the reference's ends.
    assert result.cytosines.dropna(subset="flags").pos.tolist() == [20, 253]


def test_454_molecules_have_methylscapers_calls(public_data):
    folder = public_data / "reads" / "methylscaper_454_mapit"
    result = bisulfy.call(folder / "reference.fa.gz", folder / "seq_file.fasta.gz")
    theirs = pd.read_table(folder / "expected" / "gch.tsv.gz", index_col=0, dtype=str)
    theirs = theirs.rename(columns=int).map({"2": "M", "-2": "U"}.get)
    assert result.cytosines.pos.tolist() == theirs.dropna(axis=1, how="all").columns.tolist()

    unflagged = result.cytosines.pos[result.cytosines["flags"].isna()]
    ours = letters(result.molecules, "gpc_pattern", result.cytosines).loc[theirs.index, unflagged]
    pairs = Counter(zip(ours.values.ravel(), theirs[unflagged].values.ravel(), strict=True))
    agreed, opposed = pairs["M", "M"] + pairs["U", "U"], pairs["M", "U"] + pairs["U", "M"]
    # The two put a gap at different places in a miscounted run of Ts.
    assert opposed < 0.005 * agreed
    # We give no call where a read has a CpG in the GpC's place, or may have either base.
    assert pairs[".", "M"] + pairs[".", "U"] < 0.02 * agreed
