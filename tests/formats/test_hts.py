import os
from contextlib import ExitStack

import pysam
import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.bam.hts import open_hts
from bisulfy.formats.vcf import read_variants


def settings():
    return pysam.get_verbosity(), os.environ.get("REF_PATH")


@pytest.mark.parametrize("search_path", [None, "mine/%s"])
def test_the_last_file_to_close_puts_the_settings_back(tmp_path, monkeypatch, search_path):
    monkeypatch.delenv("REF_PATH", raising=False)
    if search_path:
        monkeypatch.setenv("REF_PATH", search_path)
    sam = tmp_path / "a.sam"
    sam.write_text("@SQ\tSN:a\tLN:9\n")
    # pysam's own commands, which other tests run, may have silenced it.
    pysam.set_verbosity(3)
    before = settings()

    # Threads close their files in any order, and not the last opened first.
    with ExitStack() as first, ExitStack() as second:
        first.enter_context(open_hts(sam))
        second.enter_context(open_hts(sam))
        first.close()
        with pytest.raises(InputError):
            read_variants(sam, ["a"])
        assert settings() == (0, os.devnull)
    assert settings() == before

    with pytest.raises(InputError), open_hts(tmp_path / "absent.bam"):
        pass
    assert settings() == before
