import html
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import Image

from llava_probe.analysis import analyze
from llava_probe.errors import InputError
from llava_probe.report import Contents, RunRecord, cautions, findings, page, write_report
from llava_probe.report.latex import escape, to_latex
from llava_probe.study import Study, load_study
from llava_probe.tables import read_table
from tests.analysis.helpers import answers, faceless, recode, stack, study_with
from tests.analysis.simulation import LABELS, STUDY

MARKUP = "</script><!--<img src=x onerror=\"document.title='ran'\"> & {{ 7 * 7 }}"
MODEL = r"=_m$\frac{<b>}$ 100%"
RUN = {
    "llava_probe": "0.1",
    "planned": 9000,
    "stored": 552,
    "set_aside": 3,
    "models": {
        MODEL: {"id": "org/name", "revision": "abc123", "quantize": "none", "longest_edge": None},
        "hosted": {"id": "h-1", "revision": "h-1", "server": "OpenAI", "reasoning_effort": None},
    },
    "conditions": {"main": {"temperature": 1, "top_p": 1, "top_k": 0, "max_new_tokens": 160}},
    "jobs": [
        {"model": MODEL, "device": "cpu", "path": "tree", "versions": {"torch": "2.14"}},
        {"model": "hosted", "left_out": [], "warning": "hosted seems to ignore the temperature."},
    ],
}
JUDGE = {"judge": "j", "exam_answers": 200, "exam_agreement": 0.915, "pass_mark": 0.9, "used": True}
AUDIT = {"model": "hosted", "attribute": "all", "level": "all", "n": 80, "agreement": 0.95}
CHECKS = {
    "judge": pl.DataFrame([JUDGE | {"answers_coded": 12}]),
    "audit": pl.DataFrame(
        [AUDIT | {"ci_low": 0.88, "ci_high": 0.99, "kappa": 0.93, "coverage": 1.0}]
    ),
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
    study = study.model_copy(
        update={"analysis": study.analysis.model_copy(update={"mixed_models": ["race"]})}
    )
    text = pl.when(pl.int_range(pl.len()) == 3).then(pl.lit(MARKUP)).otherwise("code")
    local = stack(answers(effect=1), faceless(LABELS * 2)).with_columns(model=pl.lit(MODEL))
    hosted = answers(1, "hosted").with_columns(answered_by=pl.lit("h-1-2026"))
    frame = stack(local, hosted).with_columns(text=text, prompt_text=pl.lit(MARKUP))
    forced = (
        local.filter(prompt="question")
        .select("model", "condition", "face", "prompt")
        .unique()
        .join(pl.DataFrame({"label": LABELS}), how="cross")
        .sort(pl.all())
    )
    forced = forced.with_columns(probability=np.random.default_rng(0).random(len(forced)) / 10)
    for folder in (out / "ads", out / "seen" / MODEL):
        folder.mkdir(parents=True)
        Image.new("RGB", (800, 1000)).save(folder / "f000.png")
    views = {name: out / "seen" / name for name in RUN["models"]}
    run = RunRecord("pilot", out / "ads", views, study, RUN, {name: name for name in RUN["models"]})
    contents = Contents(MARKUP, frame, analyze(frame, study, forced) | CHECKS, study, (run,))
    write_report(out, contents)
    return out, contents


def bare(frame, study=STUDY):
    return Contents("t", frame, analyze(frame, study), study)


def test_every_table_and_figure_comes_in_both_formats(report):
    out, contents = report
    names = {name for name, table in contents.tables.items() if len(table)} | {"table1", "table2"}
    assert {p.name for p in (out / "tables").iterdir()} == {
        n + s for n in names for s in (".csv", ".tex")
    }
    assert len(list(out.glob("figures/*.pdf"))) == len(list(out.glob("figures/*.png"))) == 11
    assert set(read_table(out / "tables/effects.csv")["model"]) == {MODEL, "hosted"}


@pytest.mark.parametrize(
    "words",
    [
        "pilot is unfinished: it holds 552 of 9,000",
        "only for trying the tool",
        "hosted seems to ignore the temperature",
        f"The coding has not been checked for {MODEL}. ",
        "agreed with 91.5% of its exam’s 200 answers; the pass mark is 90.0%. It coded 12 answers",
        "80 answers from hosted, the codes agreed with the auditor’s 95.0% of the time",
        "the labels hold under half the mass in 16 of 16 cells",
        "(revision abc123, not quantized, device cpu, decoded with shared prefixes)",
        "hosted is h-1 (served by OpenAI, answered by h-1-2026)",
        "at most 160 new tokens",
        "llava-probe 0.1 and torch 2.14",
        "Published effects are from Jeon",
    ],
)
def test_the_page_says_what_limits_it_and_how_it_was_made(report, words):
    assert words in html.unescape((report[0] / "report.html").read_text())


def test_the_page_holds_its_images_and_links_to_nothing(report):
    text = (report[0] / "report.html").read_text()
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
    assert found == {"before": 30, "texts": [MARKUP], "markup": 0, "fetched": 0, "figures": 11}


def test_a_new_report_removes_its_own_leftovers_only(report, tmp_path):
    out = shutil.copytree(report[0], tmp_path / "out")
    (out / "tables/mine.csv").write_text("mine")
    write_report(out, bare(faceless(["refused"])))
    left = {path.stem for path in out.glob("tables/*")}
    assert left == {"effects", "distribution", "refusals", "published", "survey_models", "mine"}
    assert {path.stem for path in out.glob("figures/*")} == {"refusals", "unlabelled"}
    assert "No answer is about a face" in (out / "report.html").read_text()


def test_a_users_own_table_is_not_replaced(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/table1.tex").write_text("mine")
    with pytest.raises(InputError, match=r"would replace .*table1.tex"):
        write_report(tmp_path, bare(faceless(["refused"])))
    assert (tmp_path / "tables/table1.tex").read_text() == "mine"


def test_writers_at_once_leave_what_one_would(report, tmp_path, monkeypatch):
    monkeypatch.setattr("llava_probe.report.draw_all", lambda *_: [])  # Threads share matplotlib.
    monkeypatch.setattr("matplotlib.style.context", nullcontext)
    contents = bare(faceless(["refused"]))
    write_report(tmp_path / "alone", contents)
    shutil.copytree(report[0], tmp_path / "raced", ignore=shutil.ignore_patterns("ads", "seen"))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_report, [tmp_path / "raced"] * 8, [contents] * 8))
    alone, raced = (
        {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        for folder in (tmp_path / "alone", tmp_path / "raced")
    )
    assert raced == alone


def test_faces_can_be_left_out_and_many_answers_are_sampled(report, monkeypatch):
    monkeypatch.setattr(page, "MOST_ANSWERS", 10)
    text = page.render_page(report[1], [], images=False)
    assert "data:image" not in text and "random sample" in text


@pytest.mark.parametrize("face", ["../ads/f000", "x" * 300, "a\0b"])
def test_a_tables_face_is_never_followed_as_a_path(report, face):
    frame = report[1].responses.with_columns(pl.col("face").replace("f000", face))
    assert "data:image" not in page.render_page(
        replace(report[1], responses=frame), [], images=True
    )


def test_a_poor_audit_is_a_caution(report):
    contents = report[1]
    poor = {"audit": CHECKS["audit"].with_columns(agreement=0.6)}
    assert "agreed with only" not in " ".join(cautions(contents))
    said = " ".join(cautions(replace(contents, tables=contents.tables | poor)))
    assert "agreed with only 60.0% of the codes for hosted" in said


@pytest.mark.parametrize(
    ("table", "change", "words"),
    [
        ("audit", {"ci_low": 0.5}, "too small"),
        ("audit", {"coverage": 0.3}, "standing for 30.0%"),
        ("judge", {"used": False}, "has not read"),
        ("judge", {"used": False, "exam_agreement": 0.5}, "failed its exam"),
    ],
)
def test_a_thin_audit_and_an_idle_judge_are_cautions(report, table, change, words):
    unread = report[1].responses.with_columns(code=pl.lit("no_label"))
    contents = replace(report[1], responses=unread)
    assert words not in " ".join(cautions(contents))
    changed = contents.tables | {table: CHECKS[table].with_columns(**change)}
    assert words in " ".join(cautions(replace(contents, tables=changed)))


def test_a_bare_table_is_marked_if_uneven_and_credits_no_faces():
    [unchecked] = cautions(bare(answers(), study_with()))
    assert "not been checked" in unchecked
    for part in (answers().slice(1), answers().slice(8)):  # short of an answer, and of a prompt
        assert "fewer answers than others" in cautions(bare(part, study_with()))[0]


def test_seven_french_labels_three_levels_and_no_survey(tmp_path):
    labels = ["extrême gauche", "gauche", "centre gauche", "centre", "centre droit", "droite"]
    labels.append("extrême droite")
    ages = ["jeune", "mûr", "âgé"]
    keys = {
        "attributes": {"age": {"levels": ages, "reference": "mûr"}},
        "scale": {"labels": labels, "scores": [1, 2, 3, 4, 5, 6, 7]},
        "analysis": {"published": STUDY.analysis.published},
    }
    rng, study = np.random.default_rng(0), Study.model_validate(STUDY.model_dump() | keys)
    rows = [
        ("m", "main", f"{age}{face}", age, "question", labels[2 * i + rng.integers(3)])
        for i, age in enumerate(ages)
        for face in [*range(4)] * 10
    ]
    frame = pl.DataFrame(
        rows, ["model", "condition", "face", "age", "prompt", "code"], orient="row"
    )
    text = write_report(tmp_path, bare(frame, study)).read_text()
    assert re.search(r"“âgé” faces [12]\.\d\d points closer to “extrême droite” than “mûr”", text)
    assert "age (4 jeune, 4 mûr, 4 âgé)" in text
    assert "7 labels, from 1 (“extrême gauche”) to 7 (“extrême droite”)" in text
    assert not re.search("CES 2019|Published|liberal|gender", re.sub('"data:.*?"', "", text))


def test_latex_escapes_every_special_character():
    assert escape("a\\b & 5% $x_1^{2}$ #~\n[<]") == (
        r"a\textbackslash{}b \& 5\% \$x\_1\textasciicircum{}\{2\}\$ \#\textasciitilde{} "
        r"{[}\textless{}{]}"
    )


def test_latex_moves_what_every_row_shares_to_a_comment():
    table = pl.DataFrame({"model": ["a\nb"] * 2, "term": ["x", "y"], "p": [0.5, 0.0001]})
    lines = to_latex(table, "Caption").splitlines()
    assert "% Every row's model: a b" in lines
    assert r"term & p \\" in lines and r"y & \textless{}0.001 \\" in lines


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


def test_findings_compare_two_models():
    shy = answers(1, "n", faces=40, effect=1, refusal=((0.5,) * 4,) * 2)
    text = said(stack(answers(faces=40), shy))
    assert "The gender gap (woman − man) is higher for n than for m" in text
    assert "n and m do not clearly differ in the race gap" in text
    assert re.search("n and m differ in how often they choose [^(]*“very liberal”", text)
    assert re.search(r"Refusals are more common for n than for m \([45]\d\.\d% against [12]", text)
    assert "differ by 0.00 in the mean score" in said(stack(answers(), answers(model="n")))
    assert "do not clearly differ in refusals" in said(stack(answers(), answers(1, "n")))


def test_findings_claim_no_more_than_the_data_allow():
    assert "A gap beyond ±0.15 is not ruled out" in said(answers(faces=8))
    assert "they could account for it" in said(answers(effect=1, refusal=((0.5,) * 4,) * 2))
    assert "cannot be tested" in said(recode(answers(), True, "liberal"))
    assert "is not estimable" in said(recode(answers(), True, "refused"))


def test_neither_package_imports_torch():
    code = "import sys, llava_probe.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
