"""Builds libraries of sheared molecules by hand, apart from the simulator."""

import random

from molecules import ADAPTER, random_dna, reverse_complement

GENOME = random_dna(20_000, 90)


def treated(strand, level, rng):
    """The strand after bisulfite, with each CpG methylated by the chance `level`."""
    first, *others = strand.split("CG")
    parts = (("CG" if rng.random() < level else "TG") + part.replace("C", "T") for part in others)
    return first.replace("C", "T") + "".join(parts)


def sheared(count, level, seed, genome=GENOME, lengths=(110, 230)):
    """Converted molecules of either strand, with random ends."""
    rng, molecules = random.Random(seed), []
    for _ in range(count):
        length = rng.randint(*lengths)
        start = rng.randrange(len(genome) - length - 1)
        piece = genome[start : start + length + 1]
        strand = reverse_complement(piece) if rng.random() < 0.5 else piece
        molecules.append(treated(strand, level, rng)[:-1])
    return molecules


def sequenced(molecules, cycles=100, paired=True):
    """The first reads, and their mates or None."""
    firsts, seconds = (
        [(end + ADAPTER).ljust(cycles, "G")[:cycles] for end in ends]
        for ends in (molecules, map(reverse_complement, molecules))
    )
    return firsts, seconds if paired else None


def misread(reads, rate, seed):
    rng = random.Random(seed)
    return ["".join(rng.choice("ACGT") if rng.random() < rate else b for b in r) for r in reads]


def calls(result):
    return result.sites.methylated.sum() + result.sites.unmethylated.sum()


def level(result):
    return result.sites.methylated.sum() / calls(result)


def sample(result):
    return result.samples.iloc[0]
