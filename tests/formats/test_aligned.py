import gzip
import random
import shutil
from collections import Counter

import numpy as np
import pysam
import pytest

from bisulfy import CallOptions
from bisulfy.align.foreign import read_alignments
from bisulfy.core.batches import NO_QUALITY, Fate
from bisulfy.core.dna import Strand
from bisulfy.core.errors import InputError
from bisulfy.core.profile import Profile
from bisulfy.formats.bam import collate, records
from bisulfy.formats.bam.header import read_provenance
from bisulfy.formats.reads.sources import is_aligned
from bisulfy.molecules.fates import decide_fates
from bisulfy.molecules.records import MOLECULE, NO_AMPLICON
from bisulfy.targets.panel import Locus, Panel, Targets
from bisulfy.targets.reference import read_contigs

GENOME = "".join(random.Random(1).choices("ACGT", k=9000))
RANGES = [(100, 300), (320, 330), (340, 600), (1000, 9000)]
TARGETS = Targets(
    [Locus("chr1", start, GENOME[start:end].encode()) for start, end in RANGES],
    [],
    {"chr1": len(GENOME)},
)
HEADER = f"@SQ\tSN:other\tLN:5000\n@SQ\tSN:1\tLN:{len(GENOME)}\n"


def line(name="r", flag=0, start=100, cigar="50M", tags="XG:Z:CT", **given):
    fields = {"contig": "1", "mapq": 60, "bases": GENOME[start : start + 50], "quals": "*"} | given
    columns = [name, flag, fields["contig"], start + 1, fields["mapq"], cigar, "*", 0, 0]
    return "\t".join(map(str, [*columns, fields["bases"], fields["quals"], *tags.split()])) + "\n"


def write(path, lines, header=HEADER, **options):
    sam = path.with_suffix(".sam")
    sam.write_text(header + "".join(lines))
    if path != sam:
        mode = {".bam": "wb", ".cram": "wc"}[path.suffix]
        with (
            pysam.AlignmentFile(sam) as source,
            pysam.AlignmentFile(path, mode, template=source, **options) as target,
        ):
            for record in source:
                target.write(record)
    return path


def fragments(path, scratch, targets=TARGETS, reference=None, min_mapq=10, batch_size=7):
    """Each fragment as (fate, locus, strand, its mates' (position, base, quality) columns)."""
    options = {"reference": reference, "min_mapq": min_mapq, "batch_size": batch_size}
    found = []
    for chunk in read_alignments(path, targets, Panel.of(targets), scratch=scratch, **options):
        batch = chunk.parse()
        assert len(batch.loci) == chunk.fragments <= batch_size
        for number, fate in enumerate(fates_of(batch)):
            reads = range(number * batch.mates, (number + 1) * batch.mates)
            locus = int(batch.loci[number])
            mates = [columns(batch, read, targets.loci[locus]) for read in reads]
            found.append((Fate(fate), locus, int(batch.strands[number]), (*mates, ())[:2]))
    return found


def fates_of(batch):
    """The fates if each locus were an amplicon, and every read were converted."""
    molecules = np.zeros(len(batch.loci), MOLECULE)
    molecules["amplicon"][np.diff(batch.first_block[:: batch.mates]) == 0] = NO_AMPLICON
    return decide_fates(batch, molecules, Profile(), CallOptions())


def columns(batch, read, locus):
    bases, qualities = (
        array[batch.starts[read] : batch.ends[read]].tolist() for array in batch[:2]
    )
    blocks = batch.blocks[batch.first_block[read] : batch.first_block[read + 1]].tolist()
    assert all(0 <= left < left + length <= len(locus.bases) for _, left, length in blocks)
    return tuple(
        (locus.start + left + step, chr(bases[offset + step]), qualities[offset + step] - 33)
        for offset, left, length in blocks
        for step in range(length)
    )


def pysam_columns(record):
    bases, qualities = record.query_sequence, record.query_qualities
    pairs = record.get_aligned_pairs(matches_only=True)
    return tuple((position, bases[offset], qualities[offset]) for offset, position in pairs)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(records, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(collate, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(collate, "PILE_BITS", 2)


@pytest.mark.parametrize("name", ["bsmap-*", "bwameth-*", "dragen-*"])
def test_public_files_read_as_pysam_reads_them(public_data, tmp_path, small_chunks, name):
    folder = public_data / "reads/epialleler_caller_bams"
    contigs = list(read_contigs(folder / "reference.fasta.gz"))
    lengths = {contig.name: len(contig.bases) for contig in contigs}
    targets = Targets([Locus(contig.name, 0, contig.bases) for contig in contigs], [], lengths)
    paths = sorted(folder.glob(f"{name}.bam"))
    assert paths
    for path in paths:
        molecules = {}
        with pysam.AlignmentFile(path) as file:
            for record in file:
                if not record.is_unmapped and not record.is_qcfail:
                    tags = dict(record.tags)
                    bottom = tags.get("YD", tags.get("ZS", tags.get("XG")))[0] in "r-G"
                    mates = molecules.setdefault((record.query_name, bottom), [(), ()])
                    mates[record.is_read2] = pysam_columns(record)
        found = fragments(path, tmp_path, targets, min_mapq=0)
        assert len(found) == 100
        assert Counter(row[2:] for row in found if row[0] == Fate.USED) == Counter(
            (bottom, tuple(mates)) for (_, bottom), mates in molecules.items()
        )


def test_an_equals_sign_is_the_base_of_the_reference(tmp_path):
    def read(bases):
        path = write(tmp_path / "a.bam", [line(start=1100, cigar="2S20M3D28M", bases=bases)])
        return fragments(path, tmp_path)

    assert read("AA" + "=" * 47 + "T") == read(f"AA{GENOME[1100:1120]}{GENOME[1123:1150]}T")


def test_random_cigars_are_clipped_to_the_locus_that_they_overlap_most(tmp_path):
    rng = random.Random(2)
    lines = []
    for number in range(300):
        operations = [
            (rng.randint(1, 30), rng.choice("MMM=XIDN")) for _ in range(rng.randint(0, 5))
        ]
        operations = [(2, "H"), (3, "S"), (5, "M"), *operations, (5, "M"), (4, "S")]
        length = sum(size for size, kind in operations if kind in "M=XIS")
        given = {"bases": "".join(rng.choices("ACGTN", k=length))}
        given["quals"] = "".join(rng.choices("!5I~", k=length))
        cigar = "".join(f"{size}{kind}" for size, kind in operations)
        tags = "XA:B:s,1,2,3 XB:f:1.5 XC:H:1A XM:i:700 YD:A:r"
        lines.append(line(f"r{number}", 0, rng.randrange(700), cigar, tags, **given))
    path = write(tmp_path / "a.bam", lines)
    with pysam.AlignmentFile(path) as file:
        for record, (fate, locus, strand, mates) in zip(
            file, fragments(path, tmp_path), strict=True
        ):
            left, right = record.reference_start, record.reference_end
            start, end = max(RANGES, key=lambda span: min(span[1], right) - max(span[0], left))
            expected = tuple(column for column in pysam_columns(record) if start <= column[0] < end)
            assert mates[0] == expected
            assert fate == (Fate.USED if expected else Fate.OFF_TARGET)
            assert not expected or (RANGES[locus], strand) == ((start, end), Strand.BOTTOM)


@pytest.mark.parametrize("suffix", [".sam", ".bam"])
def test_each_skipped_record_has_its_fate(tmp_path, suffix):
    cases = [
        (line(), Fate.USED),
        (line(flag=4, cigar="*", contig="*", start=-1, bases="ACGT"), Fate.UNMAPPED),
        (line(flag=256 + 65, bases="*"), Fate.SECONDARY),
        (line(flag=2048 + 129), Fate.SUPPLEMENTARY),
        (line(flag=512), Fate.QC_FAILED),
        (line(flag=1024), Fate.DUPLICATE),
        (line(mapq=9), Fate.LOW_MAPQ),
        (line(mapq=10), Fate.USED),
        (line(start=50), Fate.OFF_TARGET),
        (line(start=51), Fate.USED),
        (line(contig="other"), Fate.OFF_TARGET),
        (line(bases="*"), Fate.TOO_SHORT),
    ]
    found = fragments(write(tmp_path / f"a{suffix}", [text for text, _ in cases]), tmp_path)
    assert [row[0] for row in found] == [fate for _, fate in cases]
    assert found[0][3][0][0] == (100, GENOME[100], NO_QUALITY - 33)


@pytest.mark.parametrize(
    ("first", "second", "fate", "starts"),
    [
        ({}, {"start": 200}, Fate.USED, [100, 200]),
        ({"name": "r/1"}, {"name": "r/2", "start": 200}, Fate.USED, [100, 200]),
        ({"mapq": 0}, {"start": 200}, Fate.USED, [None, 200]),
        ({"start": 270}, {"start": 400}, Fate.USED, [None, 400]),
        ({"start": 250}, {"start": 299}, Fate.USED, [250, 299]),
        ({}, {"contig": "other"}, Fate.USED, [100, None]),
        ({}, {"tags": "XG:Z:GA"}, Fate.USED, [100, None]),
        ({"start": 1000}, {"start": 8000}, Fate.USED, [1000, None]),
        ({"flag": 69, "cigar": "*"}, {"start": 700}, Fate.OFF_TARGET, [None, None]),
        ({"flag": 69, "cigar": "*"}, {"flag": 1024 + 137}, Fate.DUPLICATE, [None, 100]),
    ],
)
def test_a_pair_is_one_fragment(tmp_path, first, second, fate, starts):
    lines = [line(**{"flag": 147} | second), line(**{"flag": 99} | first)]
    ((found, _, _, mates),) = fragments(write(tmp_path / "a.bam", lines), tmp_path)
    assert (found, [mate[0][0] if mate else None for mate in mates]) == (fate, starts)


def test_mates_find_each_other_in_any_order_among_orphans_and_singles(tmp_path, small_chunks):
    rng = random.Random(3)
    lines, expected = [], Counter()
    for number in range(600):
        starts = [1000 + number, 2000 + number]
        flags = rng.choice([(99, 147), (99, 147), (73, None), (None, 137), (0, None)])
        present = [(flag, at) for flag, at in zip(flags, starts, strict=True) if flag is not None]
        lines += [line(f"r{number}", flag, start) for flag, start in present]
        expected[
            tuple(None if flag is None else at for flag, at in zip(flags, starts, strict=True))
        ] += 1
    lines += [line("same", 73, 5000)] * 200
    expected[5000, None] = 200
    rng.shuffle(lines)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    found = fragments(write(tmp_path / "a.bam", lines), scratch, batch_size=100)
    assert (
        Counter(tuple(mate[0][0] if mate else None for mate in row[3]) for row in found) == expected
    )
    assert not list(scratch.iterdir())


def test_without_tags_the_strand_comes_from_the_bases_and_then_from_the_flag(tmp_path):
    plain = GENOME[100:150]
    lines = [
        line(flag=16, tags="YD:A:u", bases=plain.replace("C", "T")),
        line(flag=0, tags="XG:i:0 XM:i:5", bases=plain.replace("G", "A")),
        line(flag=0, tags=""),
        line(flag=16, tags=""),
        line(flag=145, tags=""),
    ]
    found = fragments(write(tmp_path / "a.bam", lines), tmp_path)
    assert [row[2] for row in found] == [0, 1, 0, 1, 0]


def test_bismarks_complementary_reads_get_their_true_direction(tmp_path):
    kinds = [(0, "CT", "CT"), (0, "GA", "CT"), (16, "CT", "GA"), (16, "GA", "GA")]
    lines = [line(flag=flag, tags=f"XR:Z:{read} XG:Z:{genome}") for flag, read, genome in kinds]
    options = {"reference": None, "min_mapq": 0, "batch_size": 9, "scratch": tmp_path}
    path = write(tmp_path / "a.bam", lines)
    ((_, share, parse),) = read_alignments(path, TARGETS, Panel.of(TARGETS), **options)
    batch = parse()
    assert (batch.reverse.tolist(), batch.strands.tolist(), share) == (
        [0, 1, 1, 0],
        [0, 0, 1, 1],
        1,
    )


@pytest.mark.parametrize(
    ("header", "message"),
    [("@SQ\tSN:2\tLN:9000\n", "'2' is not in.*'chr1'"), ("@SQ\tSN:1\tLN:9001\n", "9,001.*9,000")],
)
def test_another_reference_is_refused(tmp_path, header, message):
    assert fragments(write(tmp_path / "a.bam", [], header), tmp_path) == []
    with pytest.raises(InputError, match=message):
        fragments(write(tmp_path / "a.bam", [line(contig=header[7])], header), tmp_path)


def test_cram_is_decoded_with_the_users_reference_alone(tmp_path):
    header = f"@SQ\tSN:1\tLN:{len(GENOME)}\n"
    lines = [line(f"r{start}", start=start, quals="I" * 50) for start in range(100, 200)]
    original = tmp_path / "gone.fa"
    original.write_text(f">1\n{GENOME}\n")
    cram = write(tmp_path / "a.cram", lines, header, reference_filename=str(original))
    original.unlink()
    ours = tmp_path / "ours.fa.gz"
    ours.write_bytes(gzip.compress(f">chr1\r\n{GENOME.lower()}\r\n".encode()))
    assert is_aligned(cram)
    assert not read_provenance(cram).is_ours
    assert fragments(cram, tmp_path, reference=ours) == fragments(tmp_path / "a.sam", tmp_path)
    assert not list(tmp_path.glob("ours*fai"))
    second = shutil.copy(cram, tmp_path / "b.cram")
    assert fragments(second, tmp_path, reference=ours) == fragments(cram, tmp_path, reference=ours)
    assert len(list(tmp_path.glob("**/reference.fa"))) == 1

    ours.write_text(f">chr1\n{GENOME[::-1]}\n")
    with pytest.raises(InputError, match="very reference"):
        fragments(cram, tmp_path, reference=ours)
    cram.write_bytes(cram.read_bytes()[:-38])
    with pytest.raises(InputError, match="cut short"):
        fragments(cram, tmp_path, reference=ours)


@pytest.mark.parametrize(
    ("suffix", "lost"), [(".bam", 28), (".bam", 1), (".bam", 200), (".sam", 30)]
)
def test_a_truncated_file_is_refused(tmp_path, suffix, lost):
    path = write(tmp_path / f"a{suffix}", [line(start=start) for start in range(200)])
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(InputError, match="cut short"):
        fragments(path, tmp_path)


def test_mangled_records_are_read_or_refused(tmp_path):
    rng = random.Random(4)
    lines = [
        line(f"r{n // 2}", [99, 147][n % 2], 100 + n, "20M2D30M", "XA:B:c,1") for n in range(6)
    ]
    path = write(tmp_path / "a.bam", lines)
    content = gzip.decompress(path.read_bytes())
    outcomes = Counter()
    for _ in range(300):
        mangled = bytearray(content[: rng.choice([None, None, None, -rng.randint(1, 99)])])
        for _ in range(3):
            mangled[rng.randrange(90, len(mangled))] = rng.choice([0, 255, rng.randrange(256)])
        with pysam.BGZFile(str(path), "wb") as file:
            file.write(bytes(mangled))
        try:
            outcomes["read"] += len(fragments(path, tmp_path)) >= 3
        except InputError:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 50


def test_a_fragment_has_the_umi_of_either_mate(tmp_path):
    lines = [
        line("single", tags="NM:i:0 RX:Z:ACGT-TTAA XG:Z:CT"),
        line("none", tags="RX:i:7"),
        line("pair", 99),
        line("pair", 147, tags="XG:Z:CT RX:Z:GGC"),
        line("orphan", 137, tags="RX:Z:TAT"),
    ]
    options = {"reference": None, "min_mapq": 0, "batch_size": 9, "scratch": tmp_path}
    path = write(tmp_path / "a.bam", lines)
    batches = [c.parse() for c in read_alignments(path, TARGETS, Panel.of(TARGETS), **options)]
    found = [b.umis.text[s:e].tobytes() for b in batches for s, e in zip(*b.umis[1:], strict=True)]
    assert found == [b"ACGT-TTAA", b"", b"GGC", b"TAT"]


@pytest.mark.parametrize(
    ("flag", "tags", "strand", "reverse"),
    [
        (0, "XO:Z:+FW XG:Z:GA_ACGT_TT", Strand.TOP, 0),
        (16, "XO:Z:-FW XG:Z:CT_ACGT_TT", Strand.BOTTOM, 1),
        (0, "XO:Z:+RC", Strand.TOP, 1),
        (16, "XO:Z:-RC", Strand.BOTTOM, 0),
        (67, "XO:Z:+FR", Strand.TOP, 0),
        (131, "XO:Z:+FR", Strand.TOP, 1),
        (115, "XO:Z:-FR", Strand.BOTTOM, 1),
        (179, "XO:Z:-FR", Strand.BOTTOM, 0),
        (0, "XB:A:G", Strand.BOTTOM, 0),
        (16, "XB:Z:F1/CT", Strand.TOP, 1),
        (0, "ZS:Z:-- XO:i:0", Strand.BOTTOM, 0),
        (0, "CV:A:A", Strand.BOTTOM, 0),
        (16, "CV:A:A", Strand.TOP, 1),
        (16, "XG:Z:CT XR:Z:GRCh38", Strand.TOP, 1),
    ],
)
def test_each_aligners_strand_and_direction(tmp_path, flag, tags, strand, reverse):
    options = {"reference": None, "min_mapq": None, "batch_size": 9, "scratch": tmp_path}
    path = write(tmp_path / "a.bam", [line(flag=flag, tags=tags)])
    (chunk,) = read_alignments(path, TARGETS, Panel.of(TARGETS), **options)
    batch = chunk.parse()
    assert (batch.strands.item(), batch.reverse.sum()) == (strand, reverse)
