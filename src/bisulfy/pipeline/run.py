"""`run`: `call`, `label`, `evaluate`, `compare` and `report` in one go."""

from collections.abc import Iterable
from dataclasses import replace

from bisulfy.core.arrays import StrPath
from bisulfy.core.guards import guarded
from bisulfy.formats.tables.flanks import read_words
from bisulfy.formats.tables.reader import TableSource, files_among
from bisulfy.labels.rules import choose_voters
from bisulfy.models.limits import NotEnoughData
from bisulfy.options.call import CallOptions, QualityOptions
from bisulfy.options.counts import CompareOptions, LabelOptions
from bisulfy.options.models import EvaluateOptions
from bisulfy.pipeline.call import CallResult, call_inputs
from bisulfy.pipeline.compare import CompareResult, compare_tables
from bisulfy.pipeline.evaluate import EvaluateResult, evaluate_flanks, word_set_file
from bisulfy.pipeline.inputs import gather_inputs
from bisulfy.pipeline.label import LabelResult, label_sites
from bisulfy.pipeline.report import write_report
from bisulfy.pipeline.result import Result, optional_results
from bisulfy.results.tables import FLANKS, SITES

_STEPS = ("call", "label", "evaluate", "compare", "report")


class RunResult(CallResult, LabelResult, EvaluateResult, CompareResult):
    """The tables of every step. Those of a step that could not be done are empty."""


@guarded
def run(
    reference: StrPath,
    reads: StrPath | Iterable[StrPath] = (),
    *,
    samples: "TableSource | None" = None,
    amplicons: "TableSource | None" = None,
    variants: StrPath | None = None,
    output: StrPath | None = None,
    options: CallOptions = CallOptions(),
    quality: QualityOptions = QualityOptions(),
    labelling: LabelOptions = LabelOptions(),
    evaluation: EvaluateOptions = EvaluateOptions(),
    comparing: CompareOptions = CompareOptions(),
    threads: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> RunResult:
    """Go from reads to labels, scores and a report. The inputs are those of `call`.

    Groups are compared if the sheet has any. The report needs an `output` folder.
    """
    inputs = gather_inputs(reference, reads, samples, amplicons, variants)
    members = inputs.run.samples
    # A mistyped group or word set should show before the reads are aligned, not after.
    choose_voters(members, labelling.group)
    if evaluation.word_set:
        read_words(evaluation.word_set)
    if evaluation.max_identity == labelling.max_identity:
        evaluation = replace(evaluation, max_identity=None)
    files = files_among(*inputs.paths, word_set_file(evaluation))
    with optional_results(output, _STEPS, force=force, inputs=files) as folder:
        called = call_inputs(inputs, options, quality, folder, threads, scheduler)
        labelled = label_sites(inputs.reference, called.tables[SITES], members, labelling, folder)
        steps: list[Result] = [called, labelled]
        try:
            steps.append(evaluate_flanks(labelled.frame(FLANKS), evaluation, folder, threads))
        except NotEnoughData as shortage:
            steps.append(Result({}, [f"No models were scored: {shortage}"]))
        if any(sample.group for sample in members):
            steps.append(
                compare_tables({t: called.frame(t) for t in called.tables}, comparing, folder)
            )
        tables = {table: step.frame(table) for step in steps for table in step.tables}
        if folder is not None:
            write_report(tables, folder)
    return RunResult(tables, [line for step in steps for line in step.summary])
