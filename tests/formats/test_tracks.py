import io

import polars as pl
import pyBigWig
import pytest

from bisulfy.formats.tracks import write_bedgraph, write_bigwig

ROWS = pl.DataFrame({"contig": ["z", "z", "a"], "pos": [0, 2, 8], "value": [0.25, 1e-05, 1.0]})


def test_a_bedgraph_covers_each_cpg():
    write_bedgraph(file := io.BytesIO(), ROWS)
    assert file.getvalue() == b"z\t0\t2\t0.25\nz\t2\t4\t0.00001\na\t8\t10\t1\n"


def test_another_library_reads_the_bigwig(tmp_path):
    write_bigwig(tmp_path / "x.part", {"z": 50, "a": 10}, ROWS.iter_slices(1))
    assert [path.name for path in tmp_path.iterdir()] == ["x.part"]
    with pyBigWig.open(str(tmp_path / "x.part")) as track:
        assert track.chroms() == {"z": 50, "a": 10}
        assert track.intervals("z") == ((0, 2, 0.25), (2, 4, pytest.approx(1e-05)))
        assert track.intervals("a") == ((8, 10, 1.0),)


def test_a_bigwig_that_the_library_gives_up_on_is_an_error(tmp_path):
    with pytest.raises(OSError, match="unfinished"):
        write_bigwig(tmp_path / "x.bw", {"z": 50}, [ROWS])
    assert not list(tmp_path.iterdir())
