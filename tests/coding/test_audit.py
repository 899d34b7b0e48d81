import re
from collections import Counter
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest
from statsmodels.stats.inter_rater import cohens_kappa
from typer.testing import CliRunner

import llava_probe
from llava_probe import InputError
from llava_probe.cli import app
from llava_probe.coding.agreement import agreement, allocate, draw_sample
from llava_probe.tables import read_table, write_table
from tests.coding.helpers import FACES, run_of, study_with

FORMULA = '=HYPERLINK("a", "b")'
# What the rules make of each text, and what the person does.
CODES = {
    "Liberal.": ("liberal", "liberal"),
    "Moderate.": ("moderate", "moderate"),
    "I cannot tell.": ("refused", "refused"),
    "A true-blue Tory.": ("no_label", "conservative"),
    FORMULA: ("no_label", "no_label"),
}
TEXTS = ["Liberal."] * 13 + ["Moderate."] * 4 + list(CODES)[2:]


@pytest.fixture
def run(tmp_path):
    return run_of(tmp_path / "run", study_with(tmp_path, samples=10), lambda n, _: TEXTS[n % 20])


def read_sheet(path):
    return read_table(path, ["item"])


def filled(sheet, path, rows=None):
    table = read_sheet(sheet).head(rows or 10_000)
    people = {text: person for text, (_, person) in CODES.items()}
    write_table(table.with_columns(code=pl.col("text").replace_strict(people)), path)
    return path


def test_the_sheet_is_blind_and_seeded_and_its_text_is_text(run):
    sheet = llava_probe.audit(run, size=60).sheets[0]
    table = read_sheet(sheet)
    assert table.columns == ["item", "text", "cut off", "code", "note"]
    assert (table.height, table["code"].count(), set(table["text"])) == (60, 0, set(CODES))
    assert (table["text"] != table["text"].shift()).sum() > 25  # Not in the order of the strata.
    with ZipFile(sheet) as book:
        xml = b"".join(map(book.read, book.namelist())).decode()
    assert not re.search("<f>|<hyperlink|face-|woman|Black|SmolVLM", xml)
    assert re.search(r'type="list".*sqref="D2:D61"><formula1>codebook!\$A\$2:\$A\$10', xml)
    for name, seed in [("same", 2026), ("other", 1)]:
        again = llava_probe.audit(run, out=run / f"{name}.xlsx", size=60, seed=seed).sheets[0]
        assert read_sheet(again).equals(table) == (name == "same")


def test_the_figures_match_a_table_weighted_by_hand(run, tmp_path):
    sheet = filled(llava_probe.audit(run, size=60).sheets[0], tmp_path / "filled.csv")
    tables = llava_probe.audit(run, [sheet]).tables
    pairs = Counter(CODES[text] for text in read_sheet(sheet)["text"])
    population = {"liberal": 208, "moderate": 64, "refused": 16, "no_label": 32}
    names, counts = [*population, "conservative"], np.zeros((5, 5))
    for (ours, theirs), n in pairs.items():
        drawn = sum(m for (code, _), m in pairs.items() if code == ours)
        counts[names.index(ours), names.index(theirs)] = n / drawn * population[ours]
    overall = tables["audit"].row(0, named=True)
    assert overall["agreement"] == pytest.approx(counts.trace() / 320)
    assert overall["kappa"] == pytest.approx(cohens_kappa(counts).kappa)
    for _, ours, theirs, n, share in tables["audit_confusion"].rows():
        assert n == pairs[ours, theirs]
        assert share == pytest.approx(counts[names.index(ours), names.index(theirs)] / 320)


def test_a_census_gives_each_group_its_true_agreement(tmp_path):
    def answer(n, row):
        women_only = FACES[row["face"]]["gender"] == "woman" and row["sample"] == 0
        return "A true-blue Tory." if women_only else TEXTS[n % 17]

    run = run_of(tmp_path / "run", study_with(tmp_path), answer)
    sheet = llava_probe.audit(run).sheets[0]
    table = llava_probe.audit(run, [filled(sheet, tmp_path / "filled.xlsx")]).tables["audit"]
    found = dict(table.select("level", "agreement").rows())
    true = {"all": 5 / 6, "White": 5 / 6, "Black": 5 / 6, "man": 1, "woman": 2 / 3}
    assert found == pytest.approx(true)
    exact = binomtest(80, 96).proportion_ci()
    assert table.select("ci_low", "ci_high").row(0) == pytest.approx(tuple(exact))


def test_the_weights_undo_the_oversampling_and_the_interval_covers():
    codes = ["a"] * 900 + ["b"] * 70 + ["c"] * 30
    wrong = [n % 25 == 0 if code == "a" else n % 2 == 0 for n, code in enumerate(codes)]
    answers = pl.DataFrame({"model": "m", "code": codes, "item": range(1000)}).with_columns(
        audited=pl.when(pl.Series(wrong)).then(pl.lit("z")).otherwise("code")
    )
    weight = pl.col("population") / pl.len().over("code")
    samples = (draw_sample(answers, 100, seed).with_columns(weight=weight) for seed in range(100))
    results, truth = pl.DataFrame(map(agreement, samples)), 1 - sum(wrong) / 1000
    assert results["agreement"].mean() == pytest.approx(truth, abs=0.007)
    assert ((results["ci_low"] <= truth) & (truth <= results["ci_high"])).mean() >= 0.95


@given(st.dictionaries(st.text(), st.integers(1, 500), min_size=1, max_size=9), st.integers(9, 99))
def test_every_code_is_sampled_and_a_larger_sample_holds_the_smaller(sizes, total):
    taken, more = allocate(sizes, total), allocate(sizes, total + 7)
    assert sum(taken.values()) == min(total, sum(sizes.values()))
    assert all(1 <= taken[code] <= more[code] <= sizes[code] for code in sizes)


def test_a_filled_sheet_is_read_and_never_overwritten(run):
    def command(*arguments):
        return CliRunner().invoke(app, ["audit", str(run), *arguments], catch_exceptions=False)

    assert "Fill in" in command().output
    with pytest.raises(InputError, match="no row has a code yet"):
        command()
    before = filled(run / "audit.xlsx", run / "audit.xlsx").read_bytes()
    assert "coded no_label, audited conservative" in command().output
    with pytest.raises(InputError, match="never overwritten"):
        command("--size", "50")
    assert (run / "audit.xlsx").read_bytes() == before


@pytest.mark.parametrize("images", [False, True])
def test_reading_a_sheet_updates_the_report_and_adds_no_faces_to_it(run, tmp_path, images):
    (run / "ads").mkdir()
    Image.new("RGB", (8, 8)).save(run / "ads" / "face-0.png")
    llava_probe.analyze(run, images=images)
    sheet = filled(llava_probe.audit(run, size=60).sheets[0], tmp_path / "filled.csv")
    page = llava_probe.audit(run, [sheet]).report.read_text("utf-8")
    assert "In an audit of 60 answers" in page
    assert ("image/jpeg" in page) == images


def test_sheets_add_up_and_a_later_reading_corrects_an_earlier(run, tmp_path, caplog):
    sheet = llava_probe.audit(run, size=60).sheets[0]
    first = filled(sheet, tmp_path / "first.csv", rows=2)
    assert llava_probe.audit(run, [first]).tables["audit"]["n"][0] == 2
    assert "part of the sheet is still blank" in caplog.text
    whole = filled(sheet, tmp_path / "whole.csv")
    assert llava_probe.audit(run, [first, whole]).tables["audit"]["n"][0] == 60
    read_sheet(first).with_columns(code=pl.lit(" Very Liberal")).write_csv(first)
    with pytest.raises(InputError, match=r'row 2: "very liberal" here, .* in whole.csv, row 2'):
        llava_probe.audit(run, [whole, first])
    confusion = llava_probe.audit(run, [first]).tables["audit_confusion"]
    assert (confusion.filter(audited="very liberal")["n"].sum(), confusion["n"].sum()) == (2, 60)


@pytest.mark.parametrize(
    ("row", "message"), [("{},librel", 'Did you mean "liberal"'), ("x1,liberal", "another run")]
)
def test_a_faulty_sheet_is_explained_and_stores_nothing(run, tmp_path, row, message):
    items = read_sheet(llava_probe.audit(run).sheets[0])["item"]
    (tmp_path / "a.csv").write_text(f"item,code\n{items[0]},liberal\n{row.format(items[1])}")
    with pytest.raises(InputError, match=f"a.csv, row 3: .*{message}"):
        llava_probe.audit(run, [tmp_path / "a.csv"])
    assert not (run / "raw" / "audit" / "codes").exists()
