import bz2
import gzip
import lzma
import os
import random

import pytest

from bisulfy.core.errors import InputError
from bisulfy.formats.text import BUFFER_BYTES, decode, open_binary, open_text

CONTENT = random.Random(0).randbytes(200_000).hex().encode()
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress]


def read_bytes(path):
    with open_binary(path) as file:
        return file.read()


def read_text(path):
    return decode(read_bytes(path), path)


@pytest.mark.parametrize("compress", [bytes, *COMPRESSORS])
@pytest.mark.parametrize("name", ["a.txt", "a.gz", "à b.xz"])
def test_compression_is_told_by_content(tmp_path, compress, name):
    (tmp_path / name).write_bytes(compress(CONTENT) + compress(b"more"))
    assert read_bytes(tmp_path / name) == CONTENT + b"more"


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize("kept", [20, 100_000, -8, -1])
def test_a_file_cut_short_is_refused(tmp_path, compress, kept):
    (tmp_path / "a").write_bytes(compress(CONTENT)[:kept])
    with pytest.raises(InputError, match="cut short"):
        read_bytes(tmp_path / "a")


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_damage_is_blamed_on_its_own_file(tmp_path, compress):
    damaged = bytearray(compress(CONTENT))
    damaged[100_000] ^= 0xFF
    (tmp_path / "bad").write_bytes(damaged)
    (tmp_path / "good").write_bytes(CONTENT)
    with (
        pytest.raises(InputError, match="bad: is damaged"),
        open_binary(tmp_path / "bad") as bad,
        open_binary(tmp_path / "good"),
    ):
        list(bad)


def test_errors_of_the_caller_pass_through(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(OSError, match="disk full"), open_binary(tmp_path / "a"):
        raise OSError("disk full")


@pytest.mark.parametrize(("name", "message"), [("x", "no such"), (".", "folder"), ("fifo", "pipe")])
def test_what_is_not_a_file_is_refused(tmp_path, name, message):
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(InputError, match=f": .*{message}"):
        read_bytes(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("word", ["plain", "Müller", "5 °C", "€", "Ê", "½ µg"])
def test_text_in_any_encoding_and_with_any_line_ends(tmp_path, encoding, ending, word):
    text = f"sample,reads\n{word},{word}.fq\n"
    (tmp_path / "a").write_bytes(text.replace("\n", ending).encode(encoding))
    with open_text(tmp_path / "a") as file:
        assert file.read() == read_text(tmp_path / "a") == text


@pytest.mark.parametrize("inside", [1, 2])
def test_a_character_may_straddle_the_first_buffer(tmp_path, inside):
    text = "A" * (BUFFER_BYTES - inside) + "€\n"
    (tmp_path / "a").write_bytes(text.encode())
    with open_text(tmp_path / "a") as file:
        assert file.read()[-3:] == "A€\n"


def test_binary_is_not_text(tmp_path):
    (tmp_path / "a").write_bytes(b"BAM\1\0\0\0\0")
    with pytest.raises(InputError, match="is not text"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_any_text_comes_back_as_it_was_saved(tmp_path, encoding):
    rng = random.Random(1)
    pieces = ["ACGT" * 5, "\n", ">a b", "@r1", "+", "!I#", ",", "\t", '"', "007"]
    for _ in range(200):
        extra = rng.choice([[], ["µ"], ["é", "ü"]])
        text = "".join(rng.choices(pieces + extra, k=rng.choice([1, 4, 60])))
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert read_text(tmp_path / "file") == text
