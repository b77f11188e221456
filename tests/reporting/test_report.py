import html
import itertools
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from flank_tables import unrelated_sites
from qc.plates import Well, plate, save

import bisulfy
from bisulfy.pipeline.report import write_report
from bisulfy.results.folder import open_results
from bisulfy.results.tables import AMPLICONS, CYCLES, PATTERNS, SITES

ODD_NAMES = ["<script>alert(1)</script>", "=1+1", "$x$", "../x", '"><b id=x>&amp;', "007", "腫瘍"]
SVG = "{http://www.w3.org/2000/svg}"


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def words_of(folder):
    page = re.sub(
        r"<style>.*?</style>|<[^>]*>", " ", (folder / "report.html").read_text(), flags=re.S
    )
    return " ".join(html.unescape(page).split())


def texts_of(figure):
    return [element.text for element in ElementTree.parse(figure).iter(f"{SVG}text")]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    wells = [Well(name, level=n / 8, group=ODD_NAMES[n % 2]) for n, name in enumerate(ODD_NAMES)]
    wells[0].depth = [0] + [1000] * 6
    folder = save(plate(wells, amplicons=ODD_NAMES), tmp_path_factory.mktemp("odd") / "results")
    bisulfy.compare(folder)
    bisulfy.report(folder)
    return folder


def test_odd_names_stay_text_in_figures_and_file_names(odd):
    assert list(odd.parent.iterdir()) == [odd]
    assert len(list((odd / "figures/amplicons").iterdir())) == len(ODD_NAMES)
    for name in ("fates", "depth", "conversion", "similarity", "level", "amplicons/007"):
        assert set(ODD_NAMES) <= set(texts_of(odd / f"figures/{name}.svg"))
    for figure in odd.rglob("*.svg"):
        assert not list(ElementTree.parse(figure).iter(f"{SVG}script"))
    assert set(pl.read_csv(odd / "comparison.tsv", separator="\t")["amplicon"]) == set(ODD_NAMES)


def test_chromium_opens_the_page_with_no_error_request_or_script(odd):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    events = []
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, lambda happening: events.append(happening))
        page.goto((odd / "report.html").as_uri())
        assert [event.url for event in events] == [page.url]
        assert page.locator("script, #x").count() == 0
        assert page.locator("h2").first.inner_text() == "Verdicts"
        assert page.locator("td.name strong").all_inner_texts() == ODD_NAMES
        assert not page.locator("#methylation svg").last.is_visible()
        page.locator("#methylation summary").last.click()
        assert page.locator("#methylation svg").last.is_visible()


def test_failed_samples_come_first_with_their_remedy(tmp_path):
    bisulfy.report(save(plate([Well("sound"), Well("spoiled", conversion=0.9)]), tmp_path))
    words = words_of(tmp_path)
    assert words.index("spoiled") < words.index("sound")
    assert "Conversion is 90%, under 95%. Repeat the bisulfite treatment" in words
    assert "spoiled (failed)" in texts_of(tmp_path / "figures/level.svg")


def test_a_library_is_shown_beside_its_verdict(tmp_path):
    profile = {"library": "rrbs", "umis": "name", "hidden_3p": 2, "duplication": 0.25}
    bisulfy.report(save(plate([Well("s", profile=profile), Well("t")]), tmp_path))
    words = words_of(tmp_path)
    assert "RRBS UMIs in the read names, 2 bases hidden at 3' ends, 25% copies" in words
    assert "Up to 0 bases at the 5' ends of molecules and 2 at their 3' ends gave no" in words
    assert "PCR copies were counted once" in words


def test_a_panel_draws_the_levels_and_patterns_of_the_tables(tmp_path):
    tables = plate([Well("s", level=[0, 0.25, 1])], amplicons=1, cpgs=3)
    patterns = pl.DataFrame({"pattern": ["UUM", "other", ".MM"], "count": [600, 100, 300]})
    tables[PATTERNS] = tables[PATTERNS].with_columns(patterns)
    bisulfy.report(save(tables, tmp_path))
    figure = tmp_path / "figures/amplicons/amp0.svg"
    line, _, *lollipops = ElementTree.parse(figure).iter(f"{SVG}path")
    low, middle, high = map(int, re.findall(r" (\d+)", line.get("d")))
    assert (low - middle) / (low - high) == 0.25
    # Each pattern is its black circles, then white ones over those that are unmethylated.
    assert [path.get("d").count("M") for path in lollipops] == [3, 2, 2, 0]
    assert texts_of(figure)[-2:] == ["60%", "30%"]


def test_the_methods_give_the_options_used(tmp_path):
    with open_results(tmp_path, ["call"], force=False) as folder:
        folder.describe("call", {"min_quality": 13, "conversion_check": False}, [])
        write_report(plate([Well("s")]), folder)
    words = words_of(tmp_path)
    assert "at a base quality of at least 13." in words
    assert "were unconverted" not in words


def test_the_methods_claim_no_filter_that_aligned_input_skips(tmp_path):
    with open_results(tmp_path, ["call"], force=False) as folder:
        folder.describe("call", {"aligned": True, "min_mapq": 20, "min_identity": 0.8}, [])
        write_report(plate([Well("s")]), folder)
    words = words_of(tmp_path)
    assert "80% identity or a mapping quality of 20 were skipped. Reads were dropped if" in words
    assert "best target" not in words
    assert "--aligned" not in words


def test_the_methods_give_the_folds_that_a_few_regions_allowed(tmp_path):
    sites = unrelated_sites(60).assign(contig=["a", "b", "c"] * 20, pos=range(100, 160))
    bisulfy.evaluate(sites, output=tmp_path, options=bisulfy.EvaluateOptions(model=("bayes",)))
    bisulfy.report(tmp_path)
    assert "by 10-fold cross-validation (grouped, random); grouped folds" in words_of(tmp_path)
    assert "in testing, and were only 3." in words_of(tmp_path)


def test_equally_common_patterns_are_drawn_without_favour(tmp_path):
    tables = plate([Well("s")], amplicons=1, cpgs=10, patterns=1024)
    patterns = pl.Series(map("".join, itertools.product("MU", repeat=10)))
    tables[PATTERNS] = pl.DataFrame(
        {"sample": "s", "amplicon": "amp0", "pattern": patterns, "count": 1}
    )
    with open_results(tmp_path, ["report"], force=False) as folder:
        write_report(tables, folder)
    paths = ElementTree.parse(tmp_path / "figures/amplicons/amp0.svg").iter(f"{SVG}path")
    unmethylated = [path.get("d").count("M") for path in paths if path.get("stroke") == "#fff"]
    assert np.mean(unmethylated) == pytest.approx(5, abs=1)


@pytest.mark.parametrize(
    ("wells", "design"),
    [
        ([Well("empty", 0, conversion=None)], {}),
        ([Well("blank", 0, conversion=None, expected="blank")], {}),
        ([Well("clone", 1)], {"amplicons": 1, "cpgs": 1}),
        ([Well("a", [0, 50]), Well("b", [50, 0])], {"amplicons": 2}),
        ([Well(f"same{n}") for n in range(40)], {}),
        ([Well("bell\a", conversion=0.01)], {"cpgs": 3000}),
        ([Well("capture")], {"amplicons": 2000}),
    ],
)
def test_any_run_gets_a_small_report_with_well_formed_figures(tmp_path, wells, design):
    page = bisulfy.report(save(plate(wells, **design), tmp_path))
    assert page.stat().st_size < 1e6
    for figure in tmp_path.rglob("*.svg"):
        ElementTree.parse(figure)
        assert not re.search(r"\b(nan|inf|None)\b", figure.read_text())


def test_labels_alone_get_a_report_with_logos(tmp_path):
    (tmp_path / "ref.fa").write_text(">gene\nAACGTTTTCGAA\n")
    (tmp_path / "counts.cov").write_text("gene\t3\t3\t100\t900\t0\ngene\t9\t9\t0\t0\t900\n")
    bisulfy.label(tmp_path / "ref.fa", tmp_path / "counts.cov", output=tmp_path)
    bisulfy.report(tmp_path)
    assert "around 1 susceptible and 1 resistant" in words_of(tmp_path)
    assert "Resistant sites (1)" in texts_of(tmp_path / "figures/flank_logos.svg")


def test_a_reference_without_cpgs_gets_a_report(tmp_path):
    tables = plate([Well("a"), Well("b")])
    tables |= {table: tables[table].clear() for table in (SITES, PATTERNS, CYCLES)}
    tables[AMPLICONS] = tables[AMPLICONS].with_columns(level=np.nan)
    bisulfy.report(save(tables, tmp_path))
    assert "0 CpGs" in words_of(tmp_path)


def test_the_report_is_the_same_from_memory_and_again_from_files(cli, tmp_path):
    tables = plate([Well("a", level=0.25), Well("b", level=0.5)])
    with open_results(save(tables, tmp_path), ["report"], force=False) as folder:
        write_report(tables, folder)
    first = contents(tmp_path)
    assert cli("report", tmp_path).status == 0
    assert contents(tmp_path) == first


def test_a_file_that_is_not_ours_is_replaced_only_by_force(cli, tmp_path):
    save(plate([Well("a")]), tmp_path)
    (tmp_path / "report.html").write_text("mine")
    before = contents(tmp_path)
    assert "report.html: is not bisulfy's" in cli("report", tmp_path).error
    assert contents(tmp_path) == before
    assert cli("report", tmp_path, "--force").status == 0
    assert "Verdicts" in words_of(tmp_path)


@pytest.mark.parametrize("command", ["report", "compare"])
def test_a_folder_without_results_gets_one_line(cli, tmp_path, command):
    assert "give the folder that bisulfy wrote" in cli(command, tmp_path / "typo").error
    assert not list(tmp_path.iterdir())
