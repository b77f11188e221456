import random

import pytest
from molecules import converted, random_dna, reverse_complement

from bisulfy.core.errors import InputError
from bisulfy.formats.reads.batching import read_chunks


def pairs(count, seed, directional=True):
    rng = random.Random(seed)
    for _ in range(count):
        strand = converted(random_dna(120, rng.random()), rng.random() < 0.5)
        mates = strand[:80], reverse_complement(strand)[:80]
        yield mates if directional or rng.random() < 0.5 else mates[::-1]


def run(name, reads):
    return "".join(f"@{name.format(n)}\n{b}\n+\n{'I' * len(b)}\n" for n, b in enumerate(reads, 1))


def count(tmp_path, text, batch_size=1000):
    (tmp_path / "a.fq").write_text(text)
    chunks = list(read_chunks(tmp_path / "a.fq", None, batch_size))
    return sum(len(chunk.parse().starts) for chunk in reversed(chunks))


@pytest.mark.parametrize("batch_size", [7, 1000])
@pytest.mark.parametrize(
    ("first", "second", "size", "directional"),
    [
        ("r{}/1", "r{}/2", 5, True),
        ("r{}/2", "r{}/1", 900, True),
        ("M1:7:{} 1:N:0:ACGT", "M1:7:{} 2:N:0:ACGT", 900, False),
        ("SRR7.{}.1 length=80", "SRR7.{}.2 length=80", 5, True),
        ("SRR7.{}", "SRR7.{}", 900, True),
        ("r{}", "r{}", 100, False),
    ],
)
def test_mates_joined_end_to_end_are_refused(
    tmp_path, first, second, size, directional, batch_size
):
    firsts, seconds = zip(*pairs(size, 1, directional), strict=True)
    with pytest.raises(InputError, match="joined end to end"):
        count(tmp_path, run(first, firsts) + run(second, seconds), batch_size)


def test_marked_mates_are_noticed_though_each_file_was_filtered_by_itself(tmp_path):
    firsts, seconds = zip(*pairs(400, 1), strict=True)
    late = run("r{}/2", seconds).splitlines(keepends=True)[4 * 30 :]
    with pytest.raises(InputError, match="joined end to end"):
        count(tmp_path, run("r{}/1", firsts) + "".join(late))


@pytest.mark.parametrize("directional", [True, False])
@pytest.mark.parametrize("name", ["{}", "SRR7.{}", "r{}/1", "r{} 1:N:0", "r{} LANE:1101:5", "same"])
def test_single_runs_that_repeat_names_are_read(tmp_path, name, directional):
    runs = (
        run(name.replace("LANE", str(seed)), [first for first, _ in pairs(300, seed, directional)])
        for seed in range(1, 7)
    )
    assert count(tmp_path, "".join(runs)) == 1800
