import logging

import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.names import sample_name
from bisulfy.prepare.filenames import group_files


@pytest.fixture
def group(tmp_path):
    """Groups files given as "name" or "name=its first read", and spells out the result."""

    def group(files):
        paths = []
        for name, _, read in (file.partition("=") for file in files.split()):
            paths.append(tmp_path / name)
            paths[-1].parent.mkdir(exist_ok=True)
            paths[-1].write_text(f"@{read or 'read'}\nACGT\n+\nIIII\n")
        run = group_files(paths)
        return " ".join(
            f"{run.samples[source.members[0].sample].name}:{paths.index(source.path)}"
            + (f"+{paths.index(source.mate_path)}" if source.mate_path else "")
            for source in run.sources
        )

    return group


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("dir/s1.v2.fastq.gz", "s1.v2"),
        ("007.FQ", "007"),
        ("a b.bismark.cov.gz", "a b"),
        ("a.bedGraph", "a"),
        ("a.CpG_report.txt", "a"),
        ("0.5", "0.5"),
        (".fastq", ".fastq"),
    ],
)
def test_a_sample_is_named_without_known_extensions(file, name):
    assert sample_name(file) == name


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("a_R2.fq b.fq a_R1.fq.gz", "b:1 a:2+0"),
        ("a_R1.fq", "a_R1:0"),
        ("a_L001_R1_001.fq", "a_L001_R1_001:0"),
        ("a_S1_L001_R1_001.fq a_S1_L001_R2_001.fq a_S1_L001_I1_001.fq", "a_S1:0+1"),
        ("a_L001_R1.fq a_L002_R1.fq a_L001_R2.fq a_L002_R2.fq", "a:0+2 a:1+3"),
        ("a_R1_001.fq a_R2_001.fq a_R1_002.fq a_R2_002.fq", "a:0+1 a:2+3"),
        ("a_L001.fq a_L002.fq", "a:0 a:1"),
        ("a_L001_R1_001.fq a_L002_R1_001.fq", "a:0 a:1"),
        ("a_L001_1.fq a_L001_2.fq a_L002_1.fq a_L002_2.fq", "a:0+1 a:2+3"),
        ("Tumor_1.fq=x/1 Tumor_2.fq=x/2", "Tumor:0+1"),
        ("Tumor_1.fq=x Tumor_2.fq=y", "Tumor_1:0 Tumor_2:1"),
        ("T_1.fq T_2.fq T_3.fq", "T_1:0 T_2:1 T_3:2"),
        ("T_1_R1.fq T_1_R2.fq T_2_R1.fq T_2_R2.fq", "T_1:0+1 T_2:2+3"),
        ("T_R1_1.fq T_R1_2.fq T_R2_1.fq T_R2_2.fq", "T_R1:0+1 T_R2:2+3"),
        ("T_R1_R1.fq T_R1_R2.fq", "T_R1:0+1"),
        ("a_R1_001_val_1.fq a_R2_001_val_2.fq", "a:0+1"),
        ("a.R1.trimmed.fq a.R2.trimmed.fq", "a.trimmed:0+1"),
        ("a_1.clean.fq a_2.clean.fq", "a.clean:0+1"),
        ("one/a_R1.fq two/a_R2.fq", "a:0+1"),
        ("a_R1.bam a_R2.bam", "a_R1:0 a_R2:1"),
        ("a.1.fq a.2.fq", "a:0+1"),
        ("dose0.1.fq dose0.2.fq", "dose0.1:0 dose0.2:1"),
        ("T_1_R1.fq T_2_R1.fq", "T_1_R1:0 T_2_R1:1"),
        ("a.fna a.qual", "a:0"),
    ],
)
def test_mates_and_lanes_are_joined(group, files, expected):
    assert group(files) == expected


def test_the_log_says_what_was_joined(group, caplog):
    with caplog.at_level(logging.INFO, "bisulfy"):
        group("a_R1.fq a_R2.fq")
    assert "Sample a: a_R1.fq with its mate a_R2.fq" in caplog.text


def test_a_folder_is_one_sample(tmp_path, monkeypatch):
    for name in ["clones.seq", "T_1", "T_2"]:
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "clones.seq")
    run = group_files([".", "../T_1/", "../T_2"])
    assert [sample.name for sample in run.samples] == ["clones.seq", "T_1", "T_2"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("a.fq a.fq", "is given twice"),
        ("a.fq one/../a.fq", "is the same file as"),
        ("a.fq a.fq.gz", "would both be the sample 'a'"),
        ("one/a.fq two/a.fq", "would both be the sample 'a'"),
        ("a.fq a_R1.fq a_R2.fq", "would both be the sample 'a'"),
        ("a.fq a_L001.fq a_L002.fq", "would both be the sample 'a'"),
        ("one/a_R1.fq one/a_R2.fq two/a_R1.fq two/a_R2.fq", "would both be the sample 'a"),
    ],
)
def test_files_that_would_be_confused_are_refused(group, tmp_path, files, message):
    (tmp_path / "one").mkdir()
    with pytest.raises(InputError, match=message):
        group(files)
