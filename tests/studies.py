"""Small simulated studies, called whole and in parts, for the tests of `merge`."""

import shutil

import pandas as pd

import bisulfy

NOT_TABLES = {"run.json", "alignments.txt"}


def simulated(folder, reference=None, **options):
    """Simulate reads, and give the reference and each sample's files."""
    options = bisulfy.SimulateOptions(**{"reads": 300, "samples": 2, "targets": 3} | options)
    bisulfy.simulate(reference, output=folder, options=options)
    sheet = pd.read_table(folder / "samples.tsv")
    files = {
        row.sample: [folder / name for name in (row.reads, row.reads2) if isinstance(name, str)]
        for row in sheet.itertuples()
    }
    return reference or folder / "reference.fa", files


def call_each(reference, files, folder, **arguments):
    """Call each sample into a folder of its own."""
    for name, reads in files.items():
        bisulfy.call(reference, reads, output=folder / name, **arguments)
    return [folder / name for name in files]


def tables(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name not in NOT_TABLES}


def assert_same_tables(merged, called):
    ours, theirs = tables(merged), tables(called)
    assert sorted(ours) == sorted(theirs)
    for name in theirs:
        assert ours[name].splitlines(True) == theirs[name].splitlines(True), name


def edited(folder, copy, name, change):
    """Give a copy of a folder in which one file's bytes are changed."""
    shutil.copytree(folder, copy)
    (copy / name).write_bytes(change((copy / name).read_bytes()))
    return copy
