import pytest
from molecules import write_fasta, write_fastq

import bisulfy


@pytest.fixture
def call(tmp_path):
    """Calls reads, or pairs, against one sequence or several named ones."""

    def run(reference, reads, mates=None, amplicons=None, variants=None, **options):
        sequences = reference if isinstance(reference, dict) else {"ref": reference}
        files = [write_fastq(tmp_path / "s_R1.fastq", reads)]
        if mates is not None:
            files.append(write_fastq(tmp_path / "s_R2.fastq", mates))
        if amplicons is not None:
            (tmp_path / "amplicons.tsv").write_text(amplicons)
            amplicons = tmp_path / "amplicons.tsv"
        return bisulfy.call(
            write_fasta(tmp_path / "ref.fa", **sequences),
            files,
            amplicons=amplicons,
            variants=variants,
            options=bisulfy.CallOptions(**options),
        )

    return run
