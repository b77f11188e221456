"""How bisulfy and each peer go from reads to counts. Indexes are built beforehand, untimed."""

import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.bench import Benchmark, made_once
from benchmarks.measuring import BISULFY, Command, Entry, execute
from benchmarks.workloads import Workload, read_table

# The programs that each peer needs.
PEERS = {
    "abismal": ("abismal", "dnmtools", "samtools"),
    "bsbolt": ("bsbolt", "samtools"),
    "methyldackel": ("MethylDackel",),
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


def extractors(bench: Benchmark, workload: Workload) -> Iterator[Entry]:
    """Give the chosen peers that start from BAM."""
    if "methyldackel" not in bench.peers:
        return

    def calls(folder: Path) -> pl.DataFrame:
        names = ["contig", "start", "pos", "percent", "methylated", "unmethylated"]
        table = _read(folder / "out_CpG.bedGraph", names, skip_rows=1)
        return table.with_columns(pos=pl.col("start") + 1)

    extract: Command = ["MethylDackel", "extract", "--mergeContext", "-@", bench.threads]
    command = [*extract, "-o", "out", workload.reference, *workload.reads]
    yield Entry("MethylDackel", [command], lambda folder: workload.score(calls(folder)))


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
