"""Simulated tables of labelled flanks, and the outside programs that our models are held to."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest


def random_bases(rng, length, shares=None):
    return "".join(rng.choice(list("ACGT"), length, p=shares))


def reverse_complement(flank):
    return flank[::-1].translate(str.maketrans("ACGT", "TGCA"))


def labels_of(susceptible):
    return np.where(susceptible, "susceptible", "resistant")


def unrelated_sites(count, width=30, signal=0.0, seed=0):
    """Sites without positions. `signal` is how much richer in C and G the resistant ones are."""
    rng = np.random.default_rng(seed)
    susceptible = rng.permutation(count) % 2 == 0
    flanks = []
    for lean in np.where(susceptible, -signal, signal) / 4:
        bases = random_bases(rng, width, 0.25 + lean * np.array([-1, 1, 1, -1]))
        flanks.append(bases[: width // 2 - 1] + "CG" + bases[width // 2 + 1 :])
    return pd.DataFrame({"label": labels_of(susceptible), "flank": flanks})


def overlapping_sites(regions, sites, width, spacing, seed=0):
    """Regions with a label drawn at random for each, so that only a leak can predict it."""
    rng = np.random.default_rng(seed)
    rows = []
    for region, label in enumerate(labels_of(rng.permutation(regions) % 2 == 0)):
        bases = list(random_bases(rng, width + sites * spacing))
        starts = range(0, sites * spacing, spacing)
        for start in starts:
            bases[start + width // 2 - 1 : start + width // 2 + 1] = "CG"
        for start in starts:
            flank = "".join(bases[start : start + width])
            rows.append((f"amplicon{region}", start + width // 2, label, flank))
    return pd.DataFrame(rows, columns=["contig", "pos", "label", "flank"])


def real_sites(public_data, width=1000):
    sites = pd.read_csv(public_data / "sites" / "blood.flanks.tsv.gz", sep="\t")
    return sites.assign(flank=sites["flank"].str[500 - width // 2 : 500 + width // 2])


def write_fasta(path, flanks):
    path.write_text("".join(f">{number}\n{flank}\n" for number, flank in enumerate(flanks)))
    return path


def run_program(*arguments):
    """Give the output of an outside program, or skip the test if it is not installed."""
    if not shutil.which(arguments[0]):
        pytest.skip(f"{arguments[0]} is not installed")
    return subprocess.run(map(str, arguments), capture_output=True, text=True, check=True).stdout
