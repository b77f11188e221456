"""Builds small runs by hand, so that a test shows only what matters to it."""

import random

import numpy as np

from bisulfy.core.batches import FATE_COLUMNS, Reads
from bisulfy.core.dna import as_array
from bisulfy.targets.panel import Amplicon, Locus, Targets

ADAPTER = "AGATCGGAAGAGCACACGTCTGAACTCCAGTCACATCACGATCTCGTATGCCGTCTTCTGCTTG"


def random_dna(length, seed):
    return "".join(random.Random(seed).choices("ACGT", k=length))


def reverse_complement(bases):
    return bases.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def cpgs(bases):
    """The 1-based position of each CpG."""
    return [i + 1 for i in range(len(bases)) if bases[i : i + 2] == "CG"]


def converted(bases, methylated=True):
    """The strand after bisulfite, with all of its CpGs methylated or none."""
    if not methylated:
        return bases.replace("C", "T")
    return bases.replace("CG", "mG").replace("C", "T").replace("m", "C")


def between_primers(bases):
    """An amplicon that has no CpG where its primers must lie."""
    return "GATTAGGATAGTGAGTTAGATGGTA" + bases + "ATGGTTGAGAGTATGAGATTGGAGA"


def substituted(bases, index, base):
    return bases[:index] + base + bases[index + 1 :]


def write_fasta(path, **sequences):
    path.write_text("".join(f">{name}\n{bases}\n" for name, bases in sequences.items()))
    return path


def write_fastq(path, reads):
    """Each read is its bases, or its bases and qualities."""
    records = [(read, "I" * len(read)) if isinstance(read, str) else read for read in reads]
    path.write_text("".join(f"@r{i}\n{b}\n+\n{q}\n" for i, (b, q) in enumerate(records)))
    return path


def as_targets(sequences):
    loci = [Locus(f"t{i}", 0, bases.encode()) for i, bases in enumerate(sequences)]
    sizes = {locus.contig: len(locus.bases) for locus in loci}
    amplicons = [Amplicon(name, i, 0, n, 0, n) for i, (name, n) in enumerate(sizes.items())]
    return Targets(loci, amplicons, sizes)


def as_reads(sequences, mates=1):
    lengths = np.array([len(bases) for bases in sequences], np.int64)
    ends, joined = np.cumsum(lengths), "".join(sequences).encode()
    return Reads(as_array(joined), as_array(b"I" * len(joined)), ends - lengths, ends, mates)


def counts(result):
    """Map each called position to its methylated and unmethylated counts."""
    sites = result.sites.dropna(subset="level")
    return {row.pos: (row.methylated, row.unmethylated) for row in sites.itertuples()}


def fates(result):
    """The fates that the only sample's reads met."""
    row = result.samples.iloc[0]
    met = {fate: row[fate] for fate in FATE_COLUMNS if row[fate]}
    assert sum(met.values()) == row["reads"]
    return met
