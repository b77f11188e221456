import io
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bisulfy

pytest.importorskip("flask")
pytest.importorskip("waitress")

from bisulfy.web.app import MAX_BYTES, MAX_CPGS, MAX_SEQUENCES, create_app

EXAMPLES = Path(__file__).parents[1] / "examples"
MODEL, FASTA = EXAMPLES / "format-1.model", EXAMPLES / "format-1.fa"
ODD_NAMES = ["</textarea><script>alert(1)</script>", "=1+1", "{{7*7}}", "007", "β-actin"]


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
        {"data": text},
        {"data": text, "content_type": "application/x-www-form-urlencoded"},
    ]
    for request in requests:
        answer = client.post("/predict.json", **request).json
        assert answer["predictions"] == expected.to_dict("records")
        assert answer["model"]["width"] == 1000
    table = pd.read_csv(io.StringIO(client.post("/predict.tsv", data=text).text), sep="\t")
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("", 400, "holds no sequence"),
        (">a\nACGT\nAC!T", 400, "line 3"),
        (">a\nACGT\n>a\nACGT", 400, "two sequences are named"),
        ("TTYGATT", 400, "bisulfite-converted"),
        ("A" * MAX_BYTES, 413, "the limit is 2 MB"),
        ("CCG" * (MAX_CPGS + 1), 413, "50,000 CpGs"),
        (">a\nA\n" * (MAX_SEQUENCES + 1), 413, "5,000 sequences"),
    ],
    ids=["empty", "letter", "names", "converted", "bytes", "cpgs", "sequences"],
)
def test_a_refusal_names_its_cause(client, text, status, message):
    page, as_json = (client.post(path, data={"sequence": text}) for path in ("/", "/predict.json"))
    assert page.status_code == as_json.status_code == status
    assert message in re.search('role="alert">(.*)', page.text)[1]
    assert message in as_json.json["error"]


def test_a_sequence_without_cpgs_is_no_error(client):
    assert "There is no CpG" in client.post("/", data={"sequence": "A"}).text
    assert client.post("/predict.json", data="A").json["predictions"] == []


def test_a_missing_extra_names_the_command_that_installs_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "waitress", None)
    assert 'pip install ".[web]"' in cli("serve", MODEL).error


def test_a_port_in_use_gets_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli("serve", MODEL, "--port", taken.getsockname()[1]).error


@pytest.fixture
def address():
    command = [sys.executable, "-m", "bisulfy", "serve", MODEL, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = next(line for line in server.stderr if "Serving" in line)
            yield re.search(r"http://127\.0\.0\.1:\d+/", said)[0]
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(120_000)
        yield page


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_text("Download the table").click()
    return pd.read_csv(download.value.path(), sep="\t", dtype={"contig": str})


def test_chromium_uploads_pastes_plots_and_downloads(page, address, expected):
    complaints, requests = [], []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    assert "Up to 2 MB" in page.inner_text("form")

    page.set_input_files("[name=file]", FASTA)
    page.get_by_role("button", name="Predict").click()
    pd.testing.assert_frame_equal(downloaded(page), expected)
    dots = "".join(path.get_attribute("d") for path in page.locator("svg path").all())
    assert dots.count("M") == len(expected)

    pasted = "".join(f">{name}\nACCGTA\n" for name in ODD_NAMES)
    page.fill("textarea", pasted)
    with page.expect_navigation():
        page.get_by_role("button", name="Predict").click()
    assert list(downloaded(page)["contig"]) == [ODD_NAMES[0], "'=1+1", *ODD_NAMES[2:]]
    assert page.locator("figcaption strong").all_inner_texts() == ODD_NAMES
    assert page.locator("td:first-child").all_inner_texts() == ODD_NAMES
    assert page.input_value("textarea") == pasted
    assert page.locator("script").count() == 0
    assert complaints == []
    assert set(requests) == {address}
