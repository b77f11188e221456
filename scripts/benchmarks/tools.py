"""How bisulfy and each peer go from reads to counts. Indexes are built beforehand, untimed."""

import shlex
import shutil
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import pysam

from benchmarks.bench import Benchmark, made_once
from benchmarks.measuring import BISULFY, Command, Entry, execute
from benchmarks.workloads import Workload, read_table

# The programs that each peer needs.
PEERS = {
    "abismal": ("abismal", "dnmtools", "samtools"),
    "bitmapperbs": ("bitmapperBS", "psascan", "samtools", "MethylDackel"),
    "bsbolt": ("bsbolt", "samtools"),
    "cutadapt": ("cutadapt",),
    "methyldackel": ("MethylDackel",),
    "minibwa": ("minibwa", "samtools", "MethylDackel"),
}


def call(bench: Benchmark, workload: Workload, name: str = "bisulfy", threads: int = 0) -> Entry:
    """Give `bisulfy call` with its defaults."""
    command = [*BISULFY, "call", *inputs_of(workload), "-o", "out", "-t", threads or bench.threads]
    return Entry(name, [command], lambda at: workload.score(read_table(at / "out" / "sites.tsv")))


def inputs_of(workload: Workload) -> Command:
    """Give the arguments by which `call` and `run` take a workload."""
    samples: Command = ["--samples", workload.sheet] if workload.sheet else workload.reads
    return [workload.reference, *samples]


def installed_peers() -> tuple[str, ...]:
    """Name the peers whose programs are all on PATH."""
    return tuple(peer for peer, programs in PEERS.items() if all(map(shutil.which, programs)))


def aligners(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    """Give the chosen peers that start from FASTQ."""
    for peer, entry in {"abismal": _abismal, "bsbolt": _bsbolt}.items():
        if peer in bench.peers:
            yield entry(bench, workload)


def genome_aligners(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    """Give the chosen peers that are quick on a genome. They take only directional libraries."""
    if "bitmapperbs" in bench.peers:
        index = _index(bench, workload, "bitmapperbs", ["bitmapperBS", "--index", "reference.fa"])
        align: Command = ["bitmapperBS", "--search", index / "reference.fa", "--max", 1000]
        align = [*align, "-t", bench.threads, *_flagged(workload, "--seq1", "--seq2")]
        yield _sorted_and_counted(bench, workload, "BitMapperBS", align, index)
    if "minibwa" in bench.peers:
        index = _index(bench, workload, "minibwa", ["minibwa", "index", "--meth", "reference.fa"])
        align = ["minibwa", "map", "--meth", "-t", bench.threads, index / "reference.fa"]
        yield _sorted_and_counted(bench, workload, "minibwa", [*align, *workload.reads], index)


def extractors(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    """Give the chosen peers that start from BAM."""
    if "methyldackel" in bench.peers:
        yield _methyldackel(bench, workload)


def _sorted_and_counted(
    bench: Benchmark, workload: Workload, name: str, align: Command, index: Path
) -> Entry:
    pipeline = " | ".join(shlex.join(map(str, part)) for part in (align, _sort(bench, "-")))
    aligned = replace(workload, reference=index / "reference.fa", reads=[Path("s.bam")])
    counting = _methyldackel(bench, aligned)
    sorting = [["bash", "-o", "pipefail", "-c", pipeline], ["samtools", "index", "s.bam"]]
    return Entry(f"{name} + MethylDackel", [*sorting, *counting.commands], counting.score)


def _methyldackel(bench: Benchmark, workload: Workload) -> Entry:
    def calls(folder: Path) -> pl.DataFrame:
        names = ["contig", "start", "pos", "percent", "methylated", "unmethylated"]
        table = _read(folder / "out_CpG.bedGraph", names, skip_rows=1)
        return table.with_columns(pos=pl.col("start") + 1)

    extract: Command = ["MethylDackel", "extract", "--mergeContext", "-@", bench.threads]
    command = [*extract, "-o", "out", workload.reference, *workload.reads]
    return Entry("MethylDackel", [command], lambda folder: workload.score(calls(folder)))


def _abismal(bench: Benchmark, workload: Workload) -> Entry:
    def calls(folder: Path) -> pl.DataFrame:
        table = _read(folder / "counts", ["contig", "pos", "strand", "context", "level", "depth"])
        methylated = (pl.col("level") * pl.col("depth")).round()
        return table.with_columns(
            pos=pl.col("pos") + (pl.col("strand") == "+"),
            methylated=methylated,
            unmethylated=pl.col("depth") - methylated,
        )

    index = _index(bench, workload, "abismal", ["abismal", "idx", "reference.fa", "index"])
    threads: Command = ["-t", bench.threads]
    strands = [] if workload.directional else ["-R"]
    layout = ["-single-end"] if len(workload.reads) == 1 else []
    commands: list[Command] = [
        [
            "abismal",
            "map",
            *strands,
            *threads,
            "-i",
            index / "index",
            "-o",
            "a.sam",
            *workload.reads,
        ],
        ["dnmtools", "format", *threads, *layout, "-f", "abismal", "a.sam", "b.sam"],
        _sort(bench, "b.sam"),
        ["dnmtools", "counts", *threads, "-n", "-c", workload.reference, "-o", "counts", "s.bam"],
    ]
    return Entry("abismal + dnmtools", commands, lambda folder: workload.score(calls(folder)))


def _bsbolt(bench: Benchmark, workload: Workload) -> Entry:
    def calls(folder: Path) -> pl.DataFrame:
        names = ["contig", "base", "pos", "context", "pair", "level", "methylated", "depth"]
        return _read(folder / "out.CGmap", names).with_columns(
            pos=pl.col("pos") - (pl.col("base") == "G"),
            unmethylated=pl.col("depth") - pl.col("methylated"),
        )

    index = _index(
        bench, workload, "bsbolt", ["bsbolt", "Index", "-G", "reference.fa", "-DB", "db"]
    )
    shared: Command = ["-t", bench.threads, "-DB", index / "db", "-O", "out"]
    strands = [] if workload.directional else ["-UN"]
    any_depth = ["-min", "1", "-max", "1000000"]
    commands: list[Command] = [
        ["bsbolt", "Align", *strands, *shared, *_flagged(workload, "-F1", "-F2")],
        _sort(bench, "out.bam"),
        ["samtools", "index", "s.bam"],
        ["bsbolt", "CallMethylation", *shared, "-CG", "-text", *any_depth, "-I", "s.bam"],
    ]
    return Entry("BSBolt", commands, lambda folder: workload.score(calls(folder)))


def _index(bench: Benchmark, workload: Workload, peer: str, command: Command) -> Path:
    def build(folder: Path) -> None:
        shutil.copyfile(workload.reference, folder / "reference.fa")
        pysam.faidx(str(folder / "reference.fa"))
        execute(command, folder)

    digest = zlib.crc32(workload.reference.read_bytes())
    return made_once(bench.work / "indexes" / f"{peer}-{digest:08x}", build)


def _sort(bench: Benchmark, name: str) -> Command:
    return ["samtools", "sort", "-@", bench.threads, "-l", "1", "-o", "s.bam", name]


def _flagged(workload: Workload, *flags: str) -> Command:
    return [word for pair in zip(flags, workload.reads, strict=False) for word in pair]


def _read(path: Path, names: list[str], skip_rows: int = 0) -> pl.DataFrame:
    return pl.read_csv(
        path,
        separator="\t",
        has_header=False,
        skip_rows=skip_rows,
        new_columns=names,
        infer_schema_length=None,
    )
