"""Times work that is only part of a process. Each probe prints its seconds."""

import re
import subprocess
import sys
import time
from http.client import HTTPConnection
from pathlib import Path

import polars as pl
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

from bisulfy.core.arrays import Bools, Floats
from bisulfy.models.elimination import eliminate
from bisulfy.models.words import WordCounter

WORDS = 500
# scikit-learn takes two steps from this many words, where a candidate costs less than at 500.
FEW_WORDS = 20
_FOLDS = StratifiedKFold(10, shuffle=True, random_state=0)


def our_search(flanks: str) -> float:
    """Time the whole backward search."""
    counts, labels = _word_counts(flanks)
    splits = list(_FOLDS.split(counts, labels))
    # Loading the kernels is no part of the search.
    eliminate(counts[:, :FEW_WORDS], labels, splits, seed=0)
    start = time.perf_counter()
    eliminate(counts, labels, splits, seed=0)
    return time.perf_counter() - start


def sklearn_search(flanks: str) -> float:
    """Time two cheap steps, and scale by the number of candidates to a bound on the whole."""
    counts, labels = _word_counts(flanks)
    selector = SequentialFeatureSelector(
        KNeighborsClassifier(1, metric="cosine"),
        n_features_to_select=FEW_WORDS - 2,
        direction="backward",
        cv=_FOLDS,
    )
    start = time.perf_counter()
    selector.fit(counts[:, :FEW_WORDS], labels)
    return (time.perf_counter() - start) / (2 * FEW_WORDS - 1) * sum(range(2, WORDS + 1))


def request(fasta: str, *server: str) -> float:
    """Start a server that names its port, and time the quickest of three requests for the page."""
    with subprocess.Popen(server, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = process.stderr or ()
            port = next(int(at[1]) for line in lines if (at := re.search(r":(\d+)/", line)))
            return min(_post(port, Path(fasta).read_bytes()) for _ in range(3))
        finally:
            process.terminate()


def _post(port: int, body: bytes) -> float:
    start = time.perf_counter()
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("POST", "/", body)
    with connection.getresponse() as response:
        response.read()
        if response.status != 200:
            sys.exit(f"the server answered {response.status}")
    return time.perf_counter() - start


def _word_counts(flanks: str) -> tuple[Floats, Bools]:
    table = pl.read_csv(flanks, separator="\t")
    counts = WordCounter().transform(table["flank"])
    return counts[:, :WORDS], (table["label"] == "susceptible").to_numpy()


if __name__ == "__main__":
    _, name, *arguments = sys.argv
    print(globals()[name](*arguments))
