import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest


@dataclass
class Genome:
    path: Path
    contigs: dict[str, str]

    def cpgs(self, contig="chr1"):
        """The 1-based position of each CpG's C."""
        return [match.start() + 1 for match in re.finditer("CG", self.contigs[contig])]


@pytest.fixture
def genome(tmp_path):
    """Two random contigs. chr2 begins and ends with a CpG."""
    bases = "".join(random.Random(0).choices("ACGT", k=8300))
    contigs = {"chr2": f"CG{bases[:300]}CG", "chr1": bases[300:]}
    path = tmp_path / "genome.fa"
    path.write_text("".join(f">{name}\n{sequence}\n" for name, sequence in contigs.items()))
    return Genome(path, contigs)


@pytest.fixture
def write(tmp_path):
    """Writes rows as a tab-separated file."""

    def write_rows(name, rows, opening=""):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(opening + "".join("\t".join(map(str, row)) + "\n" for row in rows))
        return path

    return write_rows


@pytest.fixture
def cov(write):
    """Writes (contig, position, methylated, unmethylated) rows as a Bismark .cov."""
    return lambda rows, name="s.cov": write(
        name, [(contig, pos, pos, 100 * m / (m + u), m, u) for contig, pos, m, u in rows]
    )
