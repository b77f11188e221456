"""Which parts of the inputs make up each sample, and what the sheet says of them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from bisulfy.core.arrays import StrPath
from bisulfy.core.errors import InputError
from bisulfy.formats.names import sample_name
from bisulfy.formats.tables.reader import row_error, source_name
from bisulfy.formats.tables.sheets import MERGE_FROM, MergeSheet
from bisulfy.merging.stack import Part
from bisulfy.results.metadata import column_of
from bisulfy.results.tables import SAMPLES

Plan = dict[str, list[Part]]
_DESCRIPTIONS = ("group", "expected")
# What the sequencer, Trim Galore and Bismark add to a sample's name, each in its turn.
_FILE_ENDINGS = (
    r"_bismark_.*|\.deduplicated",
    "_val_1|_trimmed",
    r"(_L\d{3})?_R?1(_001)?",
    r"_S\d+",
)


def plan_samples(
    parts: Sequence[Part], inputs: Sequence[StrPath], sheet: MergeSheet | None
) -> Plan:
    """Give each sample its parts. Those of the sheet come first, in its order.

    As for `call`, rows of the sheet that share a sample are its lanes. So a sample may have as
    many parts as it has rows.
    """
    sheet = sheet and _with_folders(sheet, parts, inputs)
    claims = _claims(sheet, parts, inputs) if sheet else {}
    unclaimed: Plan = defaultdict(list)
    for part in parts:
        if part not in claims:
            unclaimed[part.sample].append(part)
    plan = _by_name(sheet, unclaimed, inputs) if sheet else {}
    for part, sample in claims.items():
        plan[sample].append(part)
    for name, unlisted in unclaimed.items():
        _check_count(sorted([*plan.get(name, [])[:1], *unlisted]), 1, name, inputs)
        plan[name] = unlisted
    return {sample: sorted(own) for sample, own in plan.items()}


def parts_of(plan: Plan, samples: Iterable[str]) -> Iterator[tuple[str, Part]]:
    """Give every part of some samples, each with its sample's name."""
    return ((name, part) for name in samples for part in plan[name])


def describe_parts(rows: pl.DataFrame, sheet: MergeSheet | None) -> pl.DataFrame:
    """Give the parts' rows of samples.tsv what the sheet says. Refuse parts that then disagree."""
    if sheet is None:
        return rows  # Then no sample has two parts.
    for column, cells in _cells(sheet, rows).items():
        earlier = rows[column] if column in rows else [None] * len(rows)
        values = [cells.get(*row) for row in zip(rows["sample"], earlier, strict=True)]
        rows = rows.with_columns(pl.Series(column, values, pl.String))
    for column in _DESCRIPTIONS:
        found = rows.group_by("sample", maintain_order=True).agg(
            pl.col(column).drop_nulls().unique()
        )
        for name, values in found.filter(pl.col(column).list.len() > 1).iter_rows():
            problem = (
                f"adds up {name!r}, whose {column} is {' and '.join(map(repr, sorted(values)))}"
            )
            raise InputError(
                source_name(sheet.source), f"{problem}; give it one in a column {column}"
            )
    return rows


def _cells(sheet: MergeSheet, rows: pl.DataFrame) -> dict[str, dict[str, str | None]]:
    """Give each column that the sheet fills, with the cell of each sample that it lists."""
    cells = {}
    for column in _DESCRIPTIONS:
        given = {sample.name: getattr(sample, column) for sample in sheet.samples}
        if any(value is not None for value in given.values()):
            cells[column] = {name: v if v is None else str(v) for name, v in given.items()}
    headings = sheet.samples[0].metadata.keys()
    # The sheet may be a samples.tsv that was edited.
    ours = SAMPLES.columns if headings >= {"status", "reasons", "used"} else ()
    for heading in headings:
        if heading not in ours:
            cells[column_of(rows, heading)] = {s.name: s.metadata[heading] for s in sheet.samples}
    return cells


def _with_folders(
    sheet: MergeSheet, parts: Sequence[Part], inputs: Sequence[StrPath]
) -> MergeSheet:
    """Let a row that names no sample name a folder of one sample, as a workflow's jobs write."""
    sizes = Counter(part.input for part in parts)
    folders = {Path(inputs[number]).name for number, size in sizes.items() if size == 1}
    folders -= {part.sample for part in parts}
    rows, taken = [], set()
    for sample, origin, line in sheet.rows:
        if origin or sample not in folders:
            rows.append((sample, origin, line))
        elif sample not in taken:  # Its lanes were called together.
            rows.append((sample, sample, line))
            taken.add(sample)
    return sheet._replace(rows=rows)


def _by_name(sheet: MergeSheet, unclaimed: Plan, inputs: Sequence[StrPath]) -> Plan:
    """Take from `unclaimed` the parts of the rows that have only a name."""
    plan: Plan = {sample.name: [] for sample in sheet.samples}
    lines = defaultdict(list)
    for sample, origin, line in sheet.rows:
        if origin is None:
            lines[sample].append(line)
    longer = _by_shorter_name(name for name in unclaimed if name not in lines)
    for sample, own in lines.items():
        # A sheet may name a sample by its file, extension and all.
        name = sample if sample in unclaimed else longer.get(sample, sample_name(sample))
        if name not in unclaimed:
            remedy = f"add its input, or give the name that it has there in a column {MERGE_FROM}"
            raise row_error(sheet.source, own[0], f"{sample!r} is in none of the inputs; {remedy}")
        _check_count(unclaimed[name], len(own), name, inputs)
        plan[sample] = unclaimed.pop(name)
    return plan


def _by_shorter_name(names: Iterable[str]) -> dict[str, str]:
    """Let `liver` stand for `liver_R1_val_1_bismark_bt2_pe`, if it can stand for no other."""
    found = defaultdict(set)
    for name in names:
        if re.search(_FILE_ENDINGS[0], short := name):
            for ending in _FILE_ENDINGS:
                short = re.sub(f"({ending})$", "", short)
                found[short].add(name)
    return {short: own.pop() for short, own in found.items() if len(own) == 1}


def _check_count(parts: Sequence[Part], most: int, name: str, inputs: Sequence[StrPath]) -> None:
    if len(parts) > most:
        raise InputError(
            inputs[parts[-1].input],
            f"holds {name!r}, as {inputs[parts[0].input]} does; to add them up, give --samples a "
            f"sheet with {len(parts)} rows of {name!r}, and to keep them apart, one with new names "
            f"and their inputs in a column {MERGE_FROM}",
        )


def _claims(sheet: MergeSheet, parts: Sequence[Part], inputs: Sequence[StrPath]) -> dict[Part, str]:
    """Give the parts that the column `MERGE_FROM` names, each with its sample."""
    if not (rows := [(sample, origin, line) for sample, origin, line in sheet.rows if origin]):
        return {}
    spellings = _spellings(parts, inputs, Path(source_name(sheet.source)).parent)
    claims: dict[Part, str] = {}
    for sample, origin, line in rows:
        found = spellings.get(origin) or spellings.get(_tidy(origin), [])
        if len({part.input for part in found}) == 1 < len(found):
            found = [part for part in found if part.sample == sample] or found
        if not found:
            problem = "which is no input and no sample of one; write it as run1/liver"
        elif len(found) > 1:
            example = f"{inputs[found[0].input]}/{found[0].sample}"
            problem = f"which fits {len(found):,} samples; name one, as in {example}"
        elif found[0] in claims:
            problem = "which an earlier row has taken; name each sample of an input once"
        else:
            claims[found[0]] = sample
            continue
        raise row_error(sheet.source, line, f"{MERGE_FROM} is {origin!r}, {problem}")
    return claims


def _spellings(
    parts: Sequence[Part], inputs: Sequence[StrPath], home: Path
) -> Mapping[str, list[Part]]:
    """Give the parts that each text may mean: a sample, an input, or an input and its sample."""
    spellings = defaultdict(list)
    for part in parts:
        path = Path(inputs[part.input]).absolute()
        ways = {path.name, path, os.path.relpath(path), os.path.relpath(path, home)}
        paths = {_tidy(str(way)) for way in ways}
        for text in {part.sample, *paths, *(f"{way}/{part.sample}" for way in paths)}:
            spellings[text].append(part)
    return spellings


def _tidy(path: str) -> str:
    # A sheet made on Windows may have backslashes.
    return os.path.normpath(path.replace("\\", "/"))
