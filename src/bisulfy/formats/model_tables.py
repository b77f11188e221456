"""The tables of `evaluate` and `words`."""

from bisulfy.formats.schema import Table, columns

SCORES = Table(
    "scores.tsv",
    columns(str, "model folds")
    | columns(int, "sites")
    | columns(float, "accuracy balanced_accuracy auroc majority")
    | columns(float, "accuracy_low accuracy_high balanced_accuracy_low balanced_accuracy_high")
    | columns(float, "auroc_low auroc_high")
    | columns(int, "regions width"),
)
FLANK_LENGTHS = Table("flank_lengths.tsv", SCORES.columns)
LOGO_TESTS = Table(
    "logo_tests.tsv",
    columns(int, "position")
    | columns(str, "base")
    | columns(float, "susceptible resistant difference p q"),
)
WORDS = Table(
    "words.tsv",
    columns(int, "rank index")
    | columns(str, "word")
    | columns(float, "accuracy")
    | columns(str, "folds"),
)
WORD_RANKS = Table(
    "word_ranks.tsv", columns(str, "method") | dict(WORDS.columns) | columns(float, "score")
)
