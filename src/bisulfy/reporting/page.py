"""Puts the report together: one page that needs no other file, and its figures on their own."""

import base64

import jinja2
import polars as pl

from bisulfy.core.messages import counted, percent
from bisulfy.options.base import flag_of
from bisulfy.options.counts import RULES
from bisulfy.qc.summary import describe_library
from bisulfy.qc.verdicts import REASON_SEPARATOR, REMEDY_SEPARATOR, STATUSES
from bisulfy.reporting.contents import Results
from bisulfy.reporting.multiqc import multiqc_files
from bisulfy.reporting.rows import MANY_ROWS
from bisulfy.reporting.sections import genome, methylation, quality, sequence
from bisulfy.results.tables import AMPLICONS, SAMPLES, SCORES
from bisulfy.version import __version__

PAGE_NAME = "report.html"

_SECTIONS = (
    quality.fates,
    quality.depth,
    genome.coverage,
    genome.duplication,
    genome.insert_sizes,
    quality.conversion,
    genome.spike_ins,
    quality.read_position,
    quality.similarity,
    methylation.levels,
    genome.levels,
    methylation.groups,
    sequence.labels,
    sequence.logos,
    sequence.scores,
)


def report_files(results: Results, title: str, *, simulated: bool) -> dict[str, str]:
    """Give the name and content of each file of a report."""
    sections = [section for make in _SECTIONS if (section := make(results))]
    samples = results[SAMPLES]
    template = _environment().get_template("report.html.jinja")
    page = template.render(
        title=title,
        simulated=simulated,
        version=__version__,
        results=results,
        verdicts=_verdicts(samples),
        amplicons=results[AMPLICONS]["amplicon"].n_unique(),
        sections=sections,
        many_rows=MANY_ROWS,
        rules=RULES,
        compared=results.test_counts["tested"].sum() > 0,
        scores=results[SCORES].to_dicts(),
    )
    figures = [figure for section in sections for figure in section.figures if figure.name]
    files = {PAGE_NAME: page} | {f"figures/{figure.name}.svg": figure.svg for figure in figures}
    if not samples.is_empty():
        files |= multiqc_files(samples, quality.fate_colours(samples))
    return files


def _verdicts(samples: pl.DataFrame) -> list[dict[str, object]]:
    """Give the samples, the gravest first, each reason parted into its problem and remedy."""
    gravity = pl.col("status").replace_strict(STATUSES, range(len(STATUSES)), default=0)
    rows = samples.sort(gravity, descending=True, maintain_order=True).to_dicts()
    for row in rows:
        reasons = filter(None, (row["reasons"] or "").split(REASON_SEPARATOR))
        row["reasons"] = [reason.rpartition(REMEDY_SEPARATOR)[::2] for reason in reasons]
        row["profile"] = describe_library(row)
    return rows


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "base64": lambda text: base64.b64encode(text.encode()).decode(),
        "flag": flag_of,
        "number": "{:,.0f}".format,
        "percent": percent,
        "counted": counted,
    }
    return environment
