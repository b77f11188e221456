import gzip
import random
from collections import Counter

import dnaio
import pytest

from bisulfy.core.batches import MAX_READ_LENGTH
from bisulfy.core.errors import InputError
from bisulfy.formats.reads import batching, raw_fastq
from bisulfy.formats.reads.batching import read_chunks

NAMES = ["r{n}", "r{n} {mate}:N:0\tx", "r{n}/{mate}", "S.{n}.{mate} x"]


@pytest.fixture(autouse=True)
def cut_small_files_too(monkeypatch):
    monkeypatch.setattr(batching, "MIN_RAW_BYTES", 0)
    monkeypatch.setattr(batching, "HEAD_RECORDS", 4)


def fastq_files(rng, layout, names=NAMES):
    name, end, repeats = rng.choice(names), rng.choice(["\n", "\r\n"]), rng.randrange(2)
    files = ["", ""]
    for n in range(rng.randint(2, 40)):
        for mate in range(1 + (layout != "single")):
            header, length = name.format(n=10 * n, mate=mate + 1), rng.randrange(40)
            bases = "".join(rng.choices("ACGTNacgt", k=length))
            scores = "".join(rng.choices("!#+5@I~", k=length))
            lines = [f"@{header}", bases, "+" + header * repeats, scores, ""]
            files[mate * (layout == "two files")] += end.join(lines)
    return [text.encode() for text in files if text]


def save(folder, contents):
    paths = [folder / "1.fastq", folder / "2.fastq"][: len(contents)]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return [*paths, None][:2]


def pieces(text, starts, ends):
    return [text[start:end].tobytes().decode() for start, end in zip(starts, ends, strict=True)]


def unpack(chunks):
    """Give names, bases and qualities, parsed last chunk first and after the files are closed."""
    names, bases, scores = [], [], []
    for chunk in reversed(list(chunks)):
        reads = chunk.parse()
        assert len(reads.starts) == chunk.fragments * reads.mates
        assert not any(a.flags.writeable for a in (reads.bases, reads.qualities, reads.names.text))
        names[:0] = pieces(*reads.names)
        bases[:0] = pieces(reads.bases, reads.starts, reads.ends)
        scores[:0] = pieces(reads.qualities, reads.starts, reads.ends)
    return names, bases, scores


def outcome(paths, batch_size):
    try:
        return unpack(read_chunks(*paths, batch_size))
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("layout", ["single", "two files", "interleaved"])
def test_regular_files_are_cut_raw_and_equal_dnaio(tmp_path, monkeypatch, layout):
    monkeypatch.delattr(batching._Packer, "pack")
    monkeypatch.setattr(raw_fastq, "LONGEST_RECORD_BYTES", 150)
    rng = random.Random(layout)
    for _ in range(60):
        contents = fastq_files(rng, layout, NAMES[:3] if layout == "interleaved" else NAMES)
        paths = save(tmp_path, contents)
        with dnaio.open(*filter(None, paths), interleaved=layout == "interleaved") as file:
            fragments = [[each] if layout == "single" else each for each in file]
        reads = [read for fragment in fragments for read in fragment]
        # A last line may lack its end, unless nothing would be left of it.
        whole = all(len(read) for read in fragments[-1])
        change = rng.choice(
            [gzip.compress, lambda text: text + b"\n\n", [bytes, bytes.rstrip][whole]]
        )
        paths, batch_size = save(tmp_path, [*map(change, contents)]), rng.choice([1, 3, 100])

        chunks = list(read_chunks(*paths, batch_size))
        assert unpack(chunks) == (
            [fragment[0].name for fragment in fragments],
            [read.sequence for read in reads],
            [read.qualities for read in reads],
        )
        assert all(0 < chunk.fragments <= batch_size for chunk in chunks)
        assert sum(chunk.share for chunk in chunks) == pytest.approx(1)
        assert [c.fragments for c in read_chunks(*paths, batch_size)] == [c[0] for c in chunks]


@pytest.mark.parametrize("layout", ["single", "two files", "interleaved"])
def test_mangled_files_give_the_libraries_reads_or_their_error(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(raw_fastq, "LONGEST_RECORD_BYTES", 150)
    rng = random.Random(layout)
    outcomes = Counter()
    for _ in range(300):
        contents = [bytearray(content) for content in fastq_files(rng, layout)]
        text = rng.choice(contents)
        at = rng.randrange(len(text))
        if rng.randrange(4):
            text[at : at + rng.randrange(2)] = rng.choices(
                b"\n\r\t @+12/\0\xc3", k=rng.randrange(2)
            )
        else:
            lines, at = text.splitlines(keepends=True), rng.randrange(40)
            text[:] = b"".join(lines[:at] + lines[at + rng.choice([1, 4, 999]) :])
        paths, batch_size = save(tmp_path, contents), rng.choice([1, 3, 100])
        found = outcome(paths, batch_size)
        with monkeypatch.context() as patch:
            patch.setattr(batching, "MIN_RAW_BYTES", 1 << 30)
            assert found == outcome(paths, batch_size)
        outcomes[type(found)] += 1
    assert min(outcomes[str], outcomes[tuple]) > 30


def test_long_reads_make_short_chunks_and_longer_ones_are_refused(tmp_path):
    def record(n, length):
        return b"@r%d0\n%b\n+\n%b\n" % (n, b"A" * length, b"I" * length)

    content = record(0, 1) + b"".join(record(n, MAX_READ_LENGTH) for n in range(1, 40))
    sizes = [chunk.fragments for chunk in read_chunks(*save(tmp_path, [content]), 1000)]
    assert sum(sizes) == 40
    assert max(sizes) * 2 * MAX_READ_LENGTH <= raw_fastq.MAX_CHUNK_BYTES
    paths = save(tmp_path, [content + record(40, MAX_READ_LENGTH + 1)])
    assert "read 41: is longer than" in outcome(paths, 1000)
