"""The results, as rows of a Markdown table."""

from math import isnan

from benchmarks.measuring import Measurement

_COLUMNS = (
    "Case", "Run", "Wall s", "CPU s", "Peak MB", "Time ratio", "Memory ratio",
    "RMSE", "Worst site", "Calls kept",
)  # fmt: skip


def header() -> str:
    """Give the first two lines of the table."""
    return _line(*_COLUMNS) + "\n" + _line("---", "---", *["---:"] * (len(_COLUMNS) - 2))


def row(case: str, name: str, run: Measurement, first: Measurement | None) -> str:
    """Give a run's row. Its ratios are to the `first` run of its case."""
    cost = [_number(run.wall, ".3f" if run.wall < 1 else ",.2f"), _number(run.cpu, ",.2f")]
    ratios = [run.wall / first.wall, run.memory / first.memory] if first else [None, None]
    cells = [*cost, _number(run.memory, ",.0f"), *(_number(ratio, ",.2f") for ratio in ratios)]
    if score := run.score:
        cells += [_number(score.rmse, ".2f"), _number(score.worst, ".2f"), f"{score.kept:.1%}"]
    return _line(case, name, *cells)


def itemized_rows(case: str, run: Measurement) -> str:
    """Give a row for each time that a run printed, with its share of the first."""
    items = [line.split("\t") for line in run.output.splitlines() if "\t" in line]
    whole = float(items[0][1])
    return "\n".join(
        _line(case, name, "", f"{float(cpu):.3f}", "", f"{float(cpu) / whole:.1%}")
        for name, cpu in items
    )


def failed_row(case: str, name: str) -> str:
    """Give the row of a run that ended badly."""
    return _line(case, name, "failed")


def _number(value: float | None, style: str) -> str:
    return "" if value is None or isnan(value) else format(value, style)


def _line(*cells: str) -> str:
    return "| " + " | ".join([*cells, *[""] * (len(_COLUMNS) - len(cells))]) + " |"
