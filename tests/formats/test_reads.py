import gzip
import random
import zipfile
from collections import Counter
from contextlib import suppress

import pysam
import pytest
from Bio import SeqIO

from bisulfy.core.batches import MAX_READ_LENGTH, NO_QUALITY
from bisulfy.core.errors import InputError
from bisulfy.formats.reads import batching
from bisulfy.formats.reads.batching import read_chunks
from bisulfy.formats.reads.sources import first_name, is_aligned

READS = [("ACGTN", "II#5I"), ("", ""), ("TTGA", "@+!I")]
FASTQ = "".join(f"@r{n} x\n{bases}\n+\n{scores}\n" for n, (bases, scores) in enumerate(READS))
FASTA = "".join(f">r{n} x\n{bases}\n" for n, (bases, _) in enumerate(READS))


def unscored(*sequences):
    return [(bases, chr(NO_QUALITY) * len(bases)) for bases in sequences]


def read(path, mate_path=None, batch_size=2, mates=None, **options):
    reads = []
    for fragments, share, parse in read_chunks(path, mate_path, batch_size, **options):
        batch = parse()
        assert len(batch.names.starts) == fragments == len(batch.starts) // batch.mates
        assert batch.mates == (mates or 1 + bool(mate_path))
        assert 0 < len(batch.starts) <= batch_size * batch.mates
        assert 0 <= share <= 1
        bases, qualities = (array.tobytes().decode() for array in batch[:2])
        spans = zip(batch.starts, batch.ends, strict=True)
        reads += [(bases[start:end].upper(), qualities[start:end]) for start, end in spans]
    return reads


def fastq(*names, bases="ACGT", scores="IIII"):
    return "".join(f"@{name}\n{bases}\n+\n{scores}\n" for name in names)


@pytest.fixture
def save(tmp_path):
    def write(content, name="réads 1.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize(
    "change",
    [
        str,
        str.rstrip,
        lambda text: text + "\n\n",
        lambda text: "\n" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("TTGA", "tt\nga").replace("!I", "\n!I"),
        lambda text: text.replace("r1", "µ1"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text[:9].encode()) + gzip.compress(text[9:].encode()),
    ],
)
def test_files_as_people_save_them(save, change):
    assert read(save(change(FASTQ))) == READS
    assert read(save(change(FASTA))) == unscored("ACGTN", "", "TTGA")
    assert first_name(save(change(FASTA))) == "r0"


@pytest.mark.parametrize(
    "text", ["; note > 1\n> a\n 1 ACG T-A\n\n# 2\nC*\n", "ACGT\r\nAC", "  1 acgt ac\n", ">\nACGTAC"]
)
def test_pasted_sequence(save, text):
    assert read(save(text)) == unscored("ACGTAC")


@pytest.mark.parametrize("content", [b"", b"\n \n", gzip.compress(b""), b"\xef\xbb\xbf"])
def test_a_file_without_reads_yields_nothing(save, content):
    path = save(content, "none.fastq.gz")
    assert (read(path), first_name(path), is_aligned(path)) == ([], None, False)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FASTQ[:-3], "read 3: is cut short"),
        (FASTQ[:-7], "read 3: is cut short"),
        (FASTQ + "@r", "read 4: is cut short"),
        (gzip.compress(FASTQ.encode() * 999)[:-8], "cut short"),
        (gzip.compress(FASTA.encode() * 999)[:60], "cut short"),
        ("sample,reads\na,b\n", "does not hold reads"),
        (b"%PDF-1.4\0\xff", "does not hold reads"),
        (">p\nMKLFE\n", "read 'p': has 'L'"),
        (">q\n40 40 12\n", "QUAL"),
        (f">a\nA\n>b\n{'A' * (MAX_READ_LENGTH + 1)}", "read 2: is longer than"),
        (
            fastq(*range(300), scores="hhBh") + fastq("x", " y", scores="5555"),
            "read 301: has qualities",
        ),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "bytes",
)
def test_what_is_not_whole_reads_is_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read(save(content))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [("hTB@", "I5#!"), ("h@;T", 'I$"5'), ("IIII", "IIII"), ("~~h]", "~~h]"), ("SSDC", "SSDC")],
)
def test_old_qualities_are_recoded_but_high_ones_are_not(save, scores, expected):
    path = save(fastq("a", "b", "c", scores=scores))
    assert read(path, batch_size=1) == [("ACGT", expected)] * 3


def test_long_reads_make_short_batches(save, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_BASES", 100_000)
    chunks = list(read_chunks(save(f">a\n{'A' * 50_000}\n" * 100), None, 1000))
    assert sum(chunk.fragments for chunk in chunks) == 100
    assert max(chunk.fragments for chunk in chunks) < 20
    assert sum(chunk.share for chunk in chunks) == pytest.approx(1)


def test_mate_files_alternate(save):
    first = save(fastq("a/1", "b 1:N", "c.1", bases="AAAA"), "1")
    second = save(fastq("a/2", "b 2:N", "c.2", bases="CCCC"), "2")
    assert read(first, second) == [("AAAA", "IIII"), ("CCCC", "IIII")] * 3
    assert first_name(first) == first_name(second) == "a"


@pytest.mark.parametrize(
    ("names", "message"),
    [("ab", "3: has more"), ("abcd", "4: has fewer"), ("", "1: has more"), ("acb", "2: is out of")],
)
def test_mate_files_must_be_in_step(save, names, message):
    with pytest.raises(InputError, match=rf"one\.fq, read {message}.*two\.fq"):
        read(save(fastq(*"abc"), "one.fq"), save(fastq(*names), "two.fq"))


def test_names_that_differ_only_in_a_last_digit_are_not_mates(save):
    with pytest.raises(InputError, match="read 2: is out of step"):
        read(save(fastq("r0", "r1", "r2"), "one.fq"), save(fastq("r0", "r2", "r1"), "two.fq"))


@pytest.mark.parametrize(
    ("names", "mates", "lengths"),
    [
        ("a a b b", 2, "4444"),
        ("a/1 a/2 b/1 c/1 c/2 d/2", 2, "44404440"),
        ("S.1.1 S.1.2 S.2.1 S.2.2", 2, "4444"),
        ("S.1 S.2 S.3", 1, "444"),
        ("read1 read2", 1, "44"),
        ("r s s r r", 1, "44444"),
    ],
)
def test_interleaved_mates_are_pairs(save, names, mates, lengths):
    reads = read(save(fastq(*names.split())), mates=mates)
    assert "".join(str(len(bases)) for bases, _ in reads) == lengths


def test_qualities_come_from_the_qual_file(save):
    path = save(FASTA, "run.fna")
    save(">r0\n40 40 2\n20 40\n>r1\n>r2\n31 10 0 40", "run.qual")
    assert read(path) == READS
    save(">r0\n40 40\n", "run.qual")
    with pytest.raises(InputError, match=r"run\.qual, read 1: does not match .*run\.fna"):
        read(path)


def unaligned_bam(save, rows, header="@HD\tVN:1.6\n"):
    lines = [f"{name}\t{flag}\t*\t0\t0\t*\t*\t0\t0\t{text}\n" for name, flag, text in rows]
    sam = save(header + "".join(lines), "u.sam")
    pysam.view("-b", "-o", str(sam.with_suffix(".bam")), str(sam), catch_stdout=False)
    return sam.with_suffix(".bam")


def test_unaligned_bam(save):
    path = unaligned_bam(save, [("a", 4, "AC\tI5"), ("b", 20, "AAC\t*")], "@SQ\tSN:x\tLN:9\n")
    assert not is_aligned(path)
    assert read(path) == read(path.with_suffix(".sam")) == [("AC", "I5"), *unscored("GTT")]

    path = unaligned_bam(
        save, [("a", 77, "A\t*"), ("a", 141, "C\t*"), ("b", 141, "G\t*"), ("b", 77, "T\t*")]
    )
    assert read(path, mates=2) == unscored("A", "C", "T", "G")
    path.write_bytes(path.read_bytes()[:-28])
    with pytest.raises(InputError, match="cut short"):
        read(path)


def read_names(path):
    batches = (chunk.parse().names for chunk in read_chunks(path, None, 2))
    return [
        text[start:end].tobytes().decode()
        for text, starts, ends in batches
        for start, end in zip(starts, ends, strict=True)
    ]


def test_a_fragment_keeps_the_header_of_its_first_read(save):
    assert read_names(save(FASTQ)) == read_names(save(FASTA)) == ["r0 x", "r1 x", "r2 x"]
    assert read_names(save(fastq("β-actin 1", "b"))) == ["β-actin 1", "b"]
    assert read_names(save(">\nA\n>β 2\nC\n")) == ["", "β 2"]
    assert read_names(save(fastq("a/2", "a/1", "b/1 x", "b/2 y"))) == ["a/1", "b/1 x"]
    assert read_names(save("ACGT", "clones/clone 7.seq").parent) == ["clone 7"]
    rows = [("a", 77, "A\t*\tRX:Z:AC-GT"), ("a", 141, "C\t*\tRX:Z:AC-GT"), ("b", 4, "G\t*")]
    assert read_names(unaligned_bam(save, rows)) == ["a/1\tRX:Z:AC-GT", "b"]


def test_unaligned_mates_that_lie_apart_are_refused(save):
    rows = [(name, flag, "A\t*") for flag in (77, 141) for name in "abc"]
    with pytest.raises(InputError, match="samtools collate"):
        read(unaligned_bam(save, rows))


def test_a_folder_or_zip_of_clones_is_one_sample(save, tmp_path, caplog):
    save("ACGT", "x/c.1")
    save("GG", "x/c.2")
    save(">b\nTT", "x/b.fasta")
    save("TA", "x/b.seq")
    save("AAAA", "x/.hidden.seq")
    save("AAAA", "x/__MACOSX/b.seq")
    save("Dear customer", "x/letter.txt")
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for path in (tmp_path / "x").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    assert read(tmp_path / "x") == read(tmp_path / "x.zip") == unscored("TT", "ACGT", "GG")
    assert "letter.txt" in caplog.text


def test_a_folder_of_samples_is_not_taken_for_one(save):
    with pytest.raises(InputError, match="several reads"):
        read(save(FASTQ, "runs/a.fastq").parent)
    save("ACGT", "clones/a/1.seq")
    with pytest.raises(InputError, match="several subfolders"):
        read(save("ACGT", "clones/b/1.seq").parents[1])


@pytest.mark.parametrize("text", [FASTQ, FASTA])
def test_mangled_text_is_read_or_refused(save, text):
    rng = random.Random(1)
    outcomes = Counter()
    for _ in range(300):
        mangled = bytearray(text.encode())
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(mangled))
            mangled[at : at + rng.randrange(3)] = rng.choices(
                b"\n\r@+> A\0\xff\xc3", k=rng.randrange(3)
            )
        try:
            reads = read(save(bytes(mangled)))
        except InputError:
            outcomes["refused"] += 1
        else:
            outcomes["read"] += all(len(bases) == len(scores) for bases, scores in reads)
    assert outcomes.total() == 300
    assert min(outcomes["read"], outcomes["refused"]) > 10


def biopython_reads(path, parser):
    with gzip.open(path, "rt" if parser == "fastq" else "rb") as file:
        return [
            (str(record.seq).upper(), record.letter_annotations["phred_quality"])
            for record in SeqIO.parse(file, parser)
        ]


@pytest.mark.parametrize("best", range(26, 63, 2))
@pytest.mark.parametrize("name", ["clone7", "M0:1:FC:1:1101:5:9 1:N:0:1"])
def test_sanger_qualities_are_not_taken_for_an_old_encoding(tmp_path, name, best):
    scores = "".join(chr(33 + score) for score in (26, best, best, best))
    (tmp_path / "a.fastq").write_text(fastq(name, scores=scores))
    assert read(tmp_path / "a.fastq") == [("ACGT", scores)]


@pytest.mark.parametrize("name", ["HWI-EAS1:6:73:941:1973#0/1", "SRR1.1 EAS1:5:1:817:345"])
def test_a_poor_old_illumina_run_is_told_by_its_names(tmp_path, name):
    (tmp_path / "a.fastq").write_text(fastq(name, scores="BJT^"))
    assert read(tmp_path / "a.fastq") == [("ACGT", "#+5?")]


def test_every_public_fastq_variant(public_data):
    paths = sorted((public_data / "formats/fastq").glob("*.fastq.*"))
    assert len(paths) == 39
    for path in paths:
        family, _, _ = path.name.replace("_original_", "_as_").partition("_as_")
        plain = path.with_name(f"{family}_as_sanger.fastq.gz")
        expected = biopython_reads(plain if plain.exists() else path, "fastq")
        found = read(path)
        assert [bases for bases, _ in found] == [bases for bases, _ in expected]
        # Made-up scores of up to Q62 in an old encoding look just like PacBio's in the new one.
        if plain.exists() and "full_range" not in family:
            for (_, text), (_, scores) in zip(found, expected, strict=True):
                tolerance = "solexa" in path.name
                assert [ord(code) - 33 for code in text] == pytest.approx(scores, abs=tolerance)


def test_sff_reads_equal_the_fasta_and_qual_beside_them(public_data):
    folder = public_data / "formats/sff/biopython"
    expected = read(folder / "E3MFGYR02_random_10_reads.fasta.gz")
    assert [read(path) for path in folder.glob("E3M*.sff.gz")] == [expected] * 7


def test_a_pooled_sff_keeps_the_barcode_that_its_clip_covers(public_data):
    path = public_data / "formats/sff/pico_galaxy/MID4_GLZRM4E04_rnd30.sff.gz"
    pairs = zip(read(path, pooled=True), read(path), strict=True)
    barcodes = Counter(pooled.removesuffix(clipped) for (pooled, _), (clipped, _) in pairs)
    assert barcodes.most_common(1)[0][0] == "AGCACTGTAG"
    assert max(map(len, barcodes)) <= 11


@pytest.mark.parametrize("name", ["sff/biopython/E3MFGYR02_random_10_reads.sff", "ab1/310.ab1"])
def test_truncated_or_mangled_traces(public_data, save, name):
    whole = gzip.decompress((public_data / f"formats/{name}.gz").read_bytes())
    for length in (20, 500, len(whole) // 2, len(whole) - 500):
        with pytest.raises(InputError, match="cut short"):
            read(save(whole[:length]))
    rng = random.Random(1)
    for _ in range(30):
        at = rng.randrange(5, 40)
        with suppress(InputError):
            assert len(read(save(whole[:at] + rng.randbytes(1) + whole[at + 1 :]))) <= 10


def test_a_clone_with_a_trace_and_a_text_counts_once(public_data, save):
    trace = public_data / "formats/ab1/3100.ab1.gz"
    save(gzip.decompress(trace.read_bytes()), "x/clone.ab1")
    ((bases, scores),) = biopython_reads(trace, "abi")
    assert read(save("ACGT", "x/clone.seq").parent) == [
        (bases, bytes(q + 33 for q in scores).decode())
    ]


def test_qumas_clones_are_the_same_in_every_form(public_data):
    folder = public_data / "reads/quma_sanger_gm9"
    expected = read(folder / "Gm9_J1_multi_fasta.txt.gz")
    assert len(expected) == 16
    assert (
        read(folder / "Gm9_J1_fasta_seq.zip") == read(folder / "Gm9_J1_plain_seq.zip") == expected
    )
