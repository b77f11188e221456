"""The cases that time each command and its Python function, on a large and a small input.

A function's time includes starting Python, and getting its main table as a DataFrame.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import datasets, tools
from benchmarks.bench import Benchmark
from benchmarks.calling import sanger_clones
from benchmarks.measuring import BISULFY, Command, Entry
from benchmarks.workloads import PYRO, standard

_PROBES: Command = (sys.executable, "-P", Path(__file__).with_name("probes.py"))
_OUT = ("-o", "out")


def start_up(bench: Benchmark) -> Iterator[Entry]:
    """`bisulfy --help`, and importing the package."""
    yield Entry("--help", [[*BISULFY, "--help"]])
    yield Entry("Python, import", [_python("")])


def call(bench: Benchmark) -> Iterator[Entry]:
    """The 454 reads, and 16 clones."""
    for size, workload in {"large": standard(bench, "pyro"), "small": sanger_clones(bench)}.items():
        function = f"call(*paths, threads={bench.threads}).sites"
        yield from _both(size, function, tools.inputs_of(workload), *_OUT, "-t", bench.threads)


def run(bench: Benchmark) -> Iterator[Entry]:
    """The demo's reads, and 16 clones, each with its report."""
    keywords, flags = f"output='out', threads={bench.threads}", (*_OUT, "-t", str(bench.threads))
    large, small = datasets.demo_reads(bench), sanger_clones(bench)
    function = f"run(paths[0], samples=paths[-1], {keywords}).labels"
    yield from _both("large", function, tools.inputs_of(large), *flags)
    yield from _both("small", f"run(*paths, {keywords}).labels", tools.inputs_of(small), *flags)


def label(bench: Benchmark) -> Iterator[Entry]:
    """A .cov of 5,000,000 CpGs, beside pandas reading it; and one of 1,000."""
    large, small = (datasets.coverage(bench, cpgs) for cpgs in (bench.scaled(5_000_000), 1000))
    read = "import sys, pandas; pandas.read_csv(sys.argv[1], sep='\\t', header=None)"
    yield Entry("pandas.read_csv", [[sys.executable, "-c", read, large[1]]])
    for size, paths in {"large": large, "small": small}.items():
        yield from _both(size, "label(*paths).labels", paths, *_OUT)


def evaluate(bench: Benchmark) -> Iterator[Entry]:
    """3,579 flanks of 1,000 bases, and 200 of 30."""
    return _on_flanks(bench, "evaluate", "scores", small_width=30)


def words(bench: Benchmark) -> Iterator[Entry]:
    """3,579 flanks of 1,000 bases, and 200."""
    return _on_flanks(bench, "words", "words", small_width=1000)


def word_search(bench: Benchmark) -> Iterator[Entry]:
    """One backward search from 500 words on 3,579 sites, beside scikit-learn's."""
    flanks = _large_flanks(bench)
    yield Entry("bisulfy", [[*_PROBES, "our_search", flanks]], self_timed=True)
    name = "SequentialFeatureSelector, at least (extrapolated)"
    yield Entry(name, [[*_PROBES, "sklearn_search", flanks]], self_timed=True)


def train(bench: Benchmark) -> Iterator[Entry]:
    """3,579 flanks of 1,000 bases, and 200 of 30."""
    return _on_flanks(bench, "train", "importances", small_width=30)


def predict(bench: Benchmark) -> Iterator[Entry]:
    """21 Mb and 10 kb, with the default model for flanks of 1,000 bases."""
    model = datasets.model(bench, _large_flanks(bench))
    for size, length in {"large": bench.scaled(21_000_000), "small": 10_000}.items():
        function = f"predict(*paths, threads={bench.threads}).predictions"
        paths = [model, datasets.genome(bench, length)]
        yield from _both(size, function, paths, *_OUT, "-t", bench.threads)


def serve(bench: Benchmark) -> Iterator[Entry]:
    """One request on loopback for the page of 1 Mb, and of 10 kb."""
    model = datasets.model(bench, _large_flanks(bench))
    function = "bisulfy.serve(*paths, options=bisulfy.ServeOptions(port=0))"
    servers = {
        "command": [*BISULFY, "serve", model, "--port", 0],
        "Python": [
            *_python(f"import logging; logging.basicConfig(level='INFO'); {function}"),
            model,
        ],
    }
    for size, length in {"large": bench.scaled(1_000_000), "small": 10_000}.items():
        for kind, server in servers.items():
            probe = [*_PROBES, "request", datasets.genome(bench, length), *server]
            yield Entry(f"{kind}, {size}", [probe], self_timed=True)


def compare(bench: Benchmark) -> Iterator[Entry]:
    """384 samples by 100 amplicons, and 6 by 5."""
    return _on_results(bench, "compare(*paths, force=True).comparison", "--force")


def report(bench: Benchmark) -> Iterator[Entry]:
    """384 samples by 100 amplicons, and 6 by 5."""
    return _on_results(bench, "report(*paths)")


def export(bench: Benchmark) -> Iterator[Entry]:
    """Bismark .cov files of 384 samples by 100 amplicons, and of 6 by 5."""
    return _on_results(bench, "export(*paths, 'cov', output='out')", "--format", "cov", *_OUT)


def demo(bench: Benchmark) -> Iterator[Entry]:
    """The demo, which has one size."""
    return _both("large", f"demo(threads={bench.threads}).accuracy", [], "-t", bench.threads)


def simulate(bench: Benchmark) -> Iterator[Entry]:
    """294,631 reads, and 1,000."""
    for size, reads in {"large": bench.scaled(PYRO.reads), "small": 1000}.items():
        function = f"simulate(output='out', options=bisulfy.SimulateOptions(reads={reads})).truth"
        yield from _both(size, function, [], *_OUT, "--reads", reads)


def _both(size: str, function: str, paths: Command, *flags: str | int) -> Iterator[Entry]:
    """Give a command, and then the call of its function, which finds its inputs in `paths`."""
    yield Entry(f"command, {size}", [[*BISULFY, function.partition("(")[0], *paths, *flags]])
    yield Entry(f"Python, {size}", [[*_python(f"bisulfy.{function}"), *paths]])


def _python(statement: str) -> Command:
    return [sys.executable, "-c", f"import sys, bisulfy; paths = sys.argv[1:]; {statement}"]


def _large_flanks(bench: Benchmark) -> Path:
    return datasets.flanks(bench, bench.scaled(3579, least=200), 1000)


def _on_flanks(bench: Benchmark, name: str, table: str, small_width: int) -> Iterator[Entry]:
    small = datasets.flanks(bench, 200, small_width)
    for size, flanks in {"large": _large_flanks(bench), "small": small}.items():
        function = f"{name}(*paths, threads={bench.threads}).{table}"
        yield from _both(size, function, [flanks], *_OUT, "-t", bench.threads)


def _on_results(bench: Benchmark, function: str, *flags: str) -> Iterator[Entry]:
    for size, shape in {"large": (bench.scaled(384, least=6), 100), "small": (6, 5)}.items():
        yield from _both(size, function, [datasets.results(bench, *shape)], *flags)


CASES = (
    start_up, call, run, label, evaluate, words, word_search, train, predict, serve,
    compare, report, export, demo, simulate,
)  # fmt: skip
