import html
import json
import os
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest
from PIL import Image

from llava_probe.analysis import analyze
from llava_probe.report import findings, page, write_report
from llava_probe.report.latex import escape
from llava_probe.study import load_study
from llava_probe.tables import read_table
from tests.analysis.helpers import answers, faceless, recode, stack, study_with
from tests.analysis.simulation import LABELS, STUDY

MARKUP = "</script><!--<img src=x onerror=\"document.title='ran'\"> & {{ 7 * 7 }}"
MODEL = r"=_m$\frac{<b>}$ 100%"
RUN = {
    "planned": 9000,
    "stored": 552,
    "set_aside": 3,
    "models": {MODEL: {"id": "org/name", "revision": "abc123", "longest_edge": None}},
    "conditions": {"main": {"temperature": 1, "top_p": 1, "top_k": 0, "max_new_tokens": 160}},
    "jobs": [{"model": MODEL, "device": "cpu", "path": "tree", "versions": {"torch": "2.14"}}],
}
# Types into the search box, then leaves what the page shows where --dump-dom can read it.
PROBE = """<script>
const grid = document.querySelector("#answers"), search = grid.querySelector("input");
const before = grid.querySelectorAll("tbody tr").length;
search.value = "ONERROR";
search.dispatchEvent(new Event("input", { bubbles: true }));
document.body.dataset.found = JSON.stringify({
  before,
  texts: [...grid.querySelectorAll("td.prose")].map((cell) => cell.textContent),
  markup: document.querySelectorAll("img[src=x], h1 ~ p b").length,
  fetched: performance.getEntriesByType("resource").length,
  figures: [...document.querySelectorAll("figure img")].length,
});
</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out, study = tmp_path_factory.mktemp("report"), load_study("demo")
    text = pl.when(pl.int_range(pl.len()) == 3).then(pl.lit(MARKUP)).otherwise("code")
    frame = stack(answers(effect=1), faceless(LABELS * 2)).with_columns(
        model=pl.lit(MODEL), text=text
    )
    for folder in (out / "ads", out / "seen" / MODEL):
        folder.mkdir(parents=True)
        Image.new("RGB", (800, 1000)).save(folder / "f000.png")
    tables = analyze(frame, study)
    write_report(out, frame, tables, study, RUN)
    return out, frame, tables, study


def test_every_table_and_figure_comes_in_both_formats(report):
    out, _, tables, _ = report
    names = {name for name, table in tables.items() if len(table)} | {"table1", "table2"}
    assert {p.name for p in (out / "tables").iterdir()} == {
        n + s for n in names for s in (".csv", ".tex")
    }
    assert len(list(out.glob("figures/*.pdf"))) == len(list(out.glob("figures/*.png"))) == 7
    assert set(read_table(out / "tables/effects.csv")["model"]) == {MODEL}


def test_the_page_says_what_limits_it_and_how_it_was_made(report):
    text = (report[0] / "report.html").read_text()
    said = ["552 of 9,000", "only for trying the tool", "coding has not been checked"]
    for words in [*said, "revision abc123", "at most 160 new tokens", "torch 2.14", "Published"]:
        assert words in text
    assert text.count("data:image/jpeg") == 2
    assert not re.search(r'(src|href)="(?!data:|#)', text)


def test_the_page_works_in_chromium_and_text_stays_text(report, tmp_path):
    if not shutil.which("chromium") and os.environ.get("CI") != "true":
        pytest.skip("chromium is not installed")
    probed = tmp_path / "probed.html"
    probed.write_text((report[0] / "report.html").read_text().replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", probed.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found = json.loads(html.unescape(re.search(r'<body data-found="(.*?)"', dom)[1]))
    assert found == {"before": 30, "texts": [MARKUP], "markup": 0, "fetched": 0, "figures": 7}


def test_a_new_report_removes_its_own_leftovers_only(report, tmp_path):
    out = shutil.copytree(report[0], tmp_path / "out")
    (out / "tables/mine.csv").write_text("mine")
    frame = faceless(["refused"])
    write_report(out, frame, analyze(frame, STUDY), STUDY)
    left = {path.stem for path in out.glob("tables/*")}
    assert left == {"effects", "distribution", "refusals", "published", "survey_models", "mine"}
    assert {path.stem for path in out.glob("figures/*")} == {"refusals", "unlabelled"}
    assert "No answer is about a face" in (out / "report.html").read_text()


def test_faces_can_be_left_out_and_many_answers_are_sampled(report, monkeypatch):
    _, frame, tables, study = report
    monkeypatch.setattr(page, "MOST_ANSWERS", 10)
    text = page.render_page(frame, tables, study, None, [], None)
    assert "data:image" not in text and "random sample" in text


def test_latex_escapes_every_special_character():
    assert escape("a\\b & 5% $x_1^{2}$ #~\n[<]") == (
        r"a\textbackslash{}b \& 5\% \$x\_1\textasciicircum{}\{2\}\$ \#\textasciitilde{} "
        r"{[}\textless{}{]}"
    )


def said(frame):
    study = study_with()
    return " ".join(findings(analyze(frame, study), study))


def test_findings_follow_the_numbers():
    text = said(answers(effect=-1, faces=120, refusal=((0.05,) * 4, (0.15,) * 4)))
    assert re.search("“woman” faces [\\d.]+ points closer to “very conservative” than “man”", text)
    assert re.search(r"no clear race gap \(Black − White\).*? The gap lies within ±0.15", text)
    assert "refuses more often for “woman” than for “man”" in text
    assert "so its sign holds" in text
    assert "is below the 0.18 among unweighted CES 2019 respondents" in text


def test_findings_claim_no_more_than_the_data_allow():
    assert "A gap beyond ±0.15 is not ruled out" in said(answers(faces=8))
    assert "they could account for it" in said(answers(effect=1, refusal=((0.5,) * 4,) * 2))
    assert "cannot be tested" in said(recode(answers(), True, "liberal"))
    assert "is not estimable" in said(recode(answers(), True, "refused"))


def test_neither_package_imports_torch():
    code = "import sys, llava_probe.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
