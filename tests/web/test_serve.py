import gzip
import html
import io
import re
import socket
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flank_tables import random_bases

import bisulfy

pytest.importorskip("flask")
pytest.importorskip("waitress")

from werkzeug.datastructures import FileStorage
from werkzeug.test import encode_multipart

from bisulfy.web.app import SEQUENCES_SHOWN, create_app
from bisulfy.web.submission import MAX_BYTES

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL, FASTA = EXAMPLES / "format-1.model", EXAMPLES / "format-1.fa"


@pytest.fixture(scope="module")
def client():
    return create_app(MODEL).test_client()


@pytest.fixture(scope="module")
def expected():
    return bisulfy.predict(MODEL, FASTA).predictions


def test_every_way_of_sending_gives_the_predictions_of_predict(client, expected):
    text = FASTA.read_text()
    windows = text.replace("\n", "\r\n").encode("utf-16")
    requests = [
        {"data": {"sequence": text}},
        {"data": {"sequence": "ACGT", "file": (io.BytesIO(windows), "saved.txt")}},
        {"data": {"file": (io.BytesIO(gzip.compress(windows)), "saved.fa.gz")}},
        {"data": gzip.compress(text.encode())},
        {"data": text},
        {"data": text, "content_type": "application/x-www-form-urlencoded"},
    ]
    for request in requests:
        answer = client.post("/predict.json", **request).json
        assert answer["predictions"] == expected.to_dict("records")
        assert answer["model"]["width"] == 1000
    table = pd.read_csv(io.StringIO(client.post("/predict.tsv", data=text).text), sep="\t")
    pd.testing.assert_frame_equal(table, expected)


def alert(page):
    return html.unescape(re.search('role="alert">(.*)', page.text)[1])


def box(page):
    return html.unescape(re.search("<textarea.*?>\n(.*)</textarea>", page.text, re.S)[1])


REFUSED_TEXT = {
    "empty": ("", 400, "pasted text: holds no sequence"),
    "letter": ("\n>a\nACGT\nAC!T", 400, "line 4"),
    "names": (">a\nACGT\n>a\nACGT", 400, "two sequences are named"),
    "converted": ("TTYGATT", 400, "bisulfite-converted"),
    "protein": (">p53\nMEEPQSDPSVEPPLSQETFSDLWKLLPENN", 400, "reads as a protein"),
    "bytes": ("A" * 2_400_000, 413, "is 2.4 MB, which is 400 kB too much (the limit is 2 MB)"),
    "cpgs": ("CCG" * 50_007, 413, "50,007 CpGs, which is 7 too many (the limit is 50,000 CpGs)"),
    "sequences": (">a\nA\n" * 5_001, 413, "1 too many (the limit is 5,000 sequences)"),
}


@pytest.mark.parametrize(("text", "status", "message"), REFUSED_TEXT.values(), ids=REFUSED_TEXT)
def test_a_refusal_names_its_one_cause_and_keeps_the_text(client, text, status, message):
    page, as_json = (client.post(path, data={"sequence": text}) for path in ("/", "/predict.json"))
    assert page.status_code == as_json.status_code == status
    assert message in alert(page)
    assert message in as_json.json["error"]
    assert box(page) == text


REFUSED_FILES = {
    "large": (lambda: b"A" * 12_000_000, "is 12 MB, which is 10 MB too much"),
    "packed": (lambda: gzip.compress(b"A" * 3_000_000), "unpacks to 3 MB, which is 1 MB too much"),
    "vast": (lambda: gzip.compress(b"A" * 1_000_000) * 900, "unpacks to over 50 MB"),
    "short": (lambda: gzip.compress(FASTA.read_bytes())[:-20], "is cut short"),
    "zip": (MODEL.read_bytes, "a Word, Excel or zip file"),
    "empty": (bytes, "holds no sequence"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED_FILES.values(), ids=REFUSED_FILES)
def test_a_refused_file_is_named_and_the_box_is_kept(client, content, message):
    fields = {"sequence": "ACGT", "file": FileStorage(io.BytesIO(content()), "mine.fa")}
    boundary, body = encode_multipart(fields)
    page = client.post("/", data=body, content_type=f"multipart/form-data; boundary={boundary}")
    assert "The file mine.fa: " in alert(page)
    assert message in alert(page)
    assert box(page) == "ACGT"


def test_the_limit_does_not_depend_on_line_ends(client):
    text = ("ACCTGGATT\n" * (MAX_BYTES // 10)).replace("\n", "\r\n")
    assert client.post("/predict.json", data=text).status_code == 200
    assert "1 byte too much" in client.post("/predict.json", data=text + "A").json["error"]


@pytest.mark.parametrize(
    ("use", "typed", "used"),
    [("sequence", "ACGT", 4), ("file", "ACGT", 6), ("sequence", " \n", 6)],
)
def test_the_button_decides_between_the_box_and_the_file(client, use, typed, used):
    fields = {"sequence": typed, "file": (io.BytesIO(b"ACCGTA"), "mine.fa")}
    (sequence,) = client.post(f"/predict.json?use={use}", data=fields).json["sequences"]
    assert sequence["length"] == used


@pytest.mark.parametrize("seed", range(5))
def test_adding_what_is_advised_gives_whole_flanks_and_less_does_not(client, seed):
    rng = np.random.default_rng(seed)
    bases = "AACG" + random_bases(rng, rng.integers(20, 1500)) + "A"
    first = client.post("/predict.json", data=bases).json
    (about,) = first["sequences"]
    unreliable = {row["pos"] for row in first["predictions"] if row["known"] < 0.75}
    assert about["unreliable"] == len(unreliable)

    def least_known(before, after):
        rows = client.post("/predict.json", data="A" * before + bases + "A" * after).json
        return min(row["known"] for row in rows["predictions"] if row["pos"] - before in unreliable)

    before, after = about["add_before"], about["add_after"]
    assert least_known(before, after) == 1
    assert least_known(before - 1, after) < 1 > least_known(before, after - 1)


def test_unknown_bases_are_not_blamed_on_an_end(client):
    page = client.post("/", data="CCTGGA" * 50 + "N" * 400 + "CG" + "CCTGGA" * 200).text
    assert "1 CpG has too many unknown bases" in page
    assert "add " not in page


def test_every_sequence_is_summed_up_with_its_whole_header(client):
    text = "".join(f">{n} dna:chromosome {n}\n{'ACCG' * (1 + n % 3)}\n" for n in range(150))
    page = client.post("/", data=text).text
    rows = re.findall(r'class="note">dna:chromosome (\d+)</span></th><td>(\d+)<.*<td>(\d+)<', page)
    assert rows == [(str(n), str(4 + 4 * (n % 3)), str(1 + n % 3)) for n in range(150)]
    assert page.count('<table class="cpgs">') == SEQUENCES_SHOWN


def test_the_page_says_what_the_model_is_for_and_warns_of_a_poor_one(client):
    page = client.get("/").text
    assert "were not recorded" in page
    assert "may do no better than guessing" in page
    model = bisulfy.TrainedModel.load(MODEL)
    scores = model.card.scores | {"accuracy_low": 0.6}
    card = replace(model.card, description="<b>mouse</b> liver", scores=scores)
    page = create_app(replace(model, card=card)).test_client().get("/").text
    assert "&lt;b&gt;mouse&lt;/b&gt; liver" in page
    assert "guessing" not in page


def test_a_sequence_without_cpgs_is_no_error(client):
    assert "There is no CpG" in client.post("/", data={"sequence": "A"}).text
    assert client.post("/predict.json", data="A").json["predictions"] == []


def test_a_missing_extra_names_the_command_that_installs_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "waitress", None)
    monkeypatch.delitem(sys.modules, "bisulfy.web.uploads", raising=False)
    assert 'pip install ".[web]"' in cli("serve", MODEL).error


def test_a_port_in_use_gets_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli("serve", MODEL, "--port", taken.getsockname()[1]).error
